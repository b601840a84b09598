import type { Resolver } from '../../catalog/resolver.js';
import { LanceError } from '../../contract/failures.js';
import type { JobRef } from '../../contract/job.js';
import type { JobOptions } from '../../contract/values.js';
import type { TableWithBases } from '../../lance/bases.js';
import { commit, type Rebase } from '../../lance/commit/commit.js';
import type { KeyDigest } from '../../lance/commit/ledger.js';
import { wasReplaced, type StoredVersion } from '../../lance/versions.js';
import { digest, publishJson } from '../../storage/json.js';
import { countCommit } from '../metrics.js';
import { isCurrentAttempt } from './liveness.js';
import type { AnyOperation } from './operation.js';
import { Staging, type JobRecord, type Tally } from './staging.js';

/** Ends a job whose idempotency key another job has committed. */
export class Repeated extends Error {
  constructor(readonly version: number) {
    super('The idempotency key has been used.');
  }
}

/** A job as one activity attempt sees it. */
export class Job<Input extends JobOptions = JobOptions> {
  readonly staging: Staging;
  /** The round that is being planned or committed, and the version that it pins. */
  at = { round: 0, pinnedVersion: 0 };
  tally: Tally = { conflicts: 0 };

  /**
   * @param recorded Whether `record` is in staging. A job with nothing to do never writes anything.
   * @param startedFrom The version that this attempt makes the job's first plan from.
   */
  constructor(
    readonly ref: JobRef,
    readonly operation: AnyOperation,
    readonly input: Input,
    readonly table: TableWithBases,
    readonly resolver: Resolver,
    public record: JobRecord,
    public recorded: boolean,
    private readonly startedFrom?: StoredVersion,
  ) {
    this.staging = new Staging(ref.id);
  }

  get key(): KeyDigest | undefined {
    const { idempotencyKey } = this.input;
    if (idempotencyKey === undefined) return undefined;
    const identity = JSON.stringify([this.record.operation, this.operation.identity(this.input)], sortKeys);
    return { key: digest(idempotencyKey), input: digest(identity).slice(0, 11) };
  }

  /** The id in the ledger of this job's commits starts with this. */
  get commitPrefix(): string {
    return digest(this.ref.id).slice(0, 14);
  }

  /**
   * Commits a change exactly once, and returns its receipt.
   *
   * @param name Tells the commits of one round apart.
   */
  async commit<Receipt>(name: string, rebase: Rebase<Receipt>): Promise<Receipt> {
    await this.attach();
    const { round, pinnedVersion } = this.at;
    const started = performance.now();
    const outcome = await commit({
      table: this.table,
      id: `${this.commitPrefix}.${round}.${name}`,
      folder: this.staging.commit(round, name),
      pinnedVersion,
      // After the job's first commit, the key in the ledger may be its own.
      key: this.key && { ...this.key, checked: this.tally.versionAfter !== undefined },
      properties: { 'temporal-lance.operation': this.record.operation, 'temporal-lance.job': this.ref.id },
      assertAlive: () => this.assertCurrent(),
      rebase,
    });
    if (outcome.kind === 'repeated') throw new Repeated(outcome.version);
    this.countConflicts(outcome.conflicts);
    if (outcome.kind === 'committed') {
      this.tally = { ...this.tally, versionAfter: outcome.version };
      countCommit(this.record.operation, outcome.conflicts, performance.now() - started);
    }
    return outcome.receipt;
  }

  countConflicts(count: number): void {
    this.tally = { ...this.tally, conflicts: this.tally.conflicts + count };
  }

  /** Records the job in the table that it planned for. From then on, the record goes with that table if it is dropped. */
  async attach(): Promise<void> {
    if (this.recorded) return;
    await this.ensureRecorded();
    if (!this.startedFrom || !(await wasReplaced(this.table, this.startedFrom))) return;
    const message = `The table ${this.ref.uri} was dropped or replaced while job ${this.ref.id} made its plan.`;
    throw new LanceError(
      'JobLost',
      `${message} Nothing was committed. Run the job again if it is meant for a new one.`,
    );
  }

  /** Unlike `attach`, this leaves it to the caller to check that the table is still the one that it read. */
  async ensureRecorded(): Promise<void> {
    if (!this.recorded) this.record = await publishJson(this.table.store, this.staging.job, this.record);
    this.recorded = true;
  }

  /** Call it before each change to a table. An attempt that woke after its job had ended may have recorded it again. */
  async assertCurrent(): Promise<void> {
    await Promise.all([this.assertAttemptCounts(), this.assertAlive()]);
  }

  async assertAttemptCounts(): Promise<void> {
    if (!(await isCurrentAttempt()))
      throw new LanceError('JobLost', `This attempt at job ${this.ref.id} no longer counts.`);
  }

  async assertAlive(): Promise<void> {
    if (!(await this.table.store.head(this.staging.job))) throw jobLost(this.ref, this.table.store.local);
    // The table may be another job's declaration, which that job takes back if it fails.
    if (this.record.versionBefore === 0) await this.resolver.assertDeclared(this.ref.table, this.table);
  }
}

export function jobLost({ id, uri }: JobRef, local: boolean): LanceError {
  const unseen = local ? ', or this worker does not see the file system of the one that started it' : '';
  return new LanceError(
    'JobLost',
    `The staging of job ${id} is not in ${uri}: the job has ended, the table was dropped${unseen}.`,
  );
}

function sortKeys(_key: string, value: unknown): unknown {
  if (value === null || typeof value !== 'object' || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([left], [right]) => (left < right ? -1 : 1)));
}
