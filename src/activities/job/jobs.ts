import { LRUCache } from 'lru-cache';
import type { ResolveOptions, Resolver } from '../../catalog/resolver.js';
import { LanceError } from '../../contract/failures.js';
import type { JobRef, JobRequest, Settlement } from '../../contract/job.js';
import { parseInput, type JobOptions, type TableRef } from '../../contract/values.js';
import type { TableWithBases } from '../../lance/bases.js';
import { readLedger } from '../../lance/commit/ledger.js';
import { readNotes, settle } from '../../lance/commit/notes.js';
import { decodeManifestFile, encodeManifestFile } from '../../lance/format/manifest-file.js';
import { STAGING } from '../../lance/format/paths.js';
import { explainMissing, refuseDatabaseFolder } from '../../lance/missing.js';
import { NO_TABLE, type Snapshot } from '../../lance/snapshot.js';
import { assertSupported } from '../../lance/support.js';
import type { Table } from '../../lance/table.js';
import { readLatest } from '../../lance/versions.js';
import { publishJson, readJson } from '../../storage/json.js';
import { removeEmptyFolders, removeEmptyTable } from '../../storage/local-folders.js';
import { isEmpty } from '../../storage/store.js';
import { Job, jobLost } from './job.js';
import type { AnyOperation } from './operation.js';
import { Staging, uniqueName, type JobRecord, type RoundRecord } from './staging.js';

export type Operations = Partial<Record<JobRequest['operation'], AnyOperation>>;

export async function openTable(resolver: Resolver, ref: TableRef, options?: ResolveOptions): Promise<TableWithBases> {
  const table = await resolver.table(ref, options);
  return { ...table, openBase: (uri) => resolver.sibling(table, uri) };
}

/** Starts, finds and removes jobs in their tables' staging. One instance serves a worker. */
export class Jobs {
  /** Staging records never change, so a worker reads each once and not once a task. */
  readonly #cache = new LRUCache<string, Promise<unknown>>({ max: 48, ttl: 600_000, ttlAutopurge: true });

  constructor(
    readonly resolver: Resolver,
    readonly operations: Operations,
  ) {}

  /** Validates the input and pins the table. A retry finds the job that an earlier attempt recorded. */
  async start(request: JobRequest, workflow: JobRecord['workflow']): Promise<{ job: Job; latest: Snapshot }> {
    const { operation, input, target, creates } = this.#parse(request);
    const ifMissing = input.dryRun ? { mayBeMissing: true } : { declareFor: request.id };
    const table = await openTable(this.resolver, target, { fresh: true, ...(creates && ifMissing) });
    const [stored, earlier] = await Promise.all([
      readLatest(table),
      readJson<JobRecord>(table.store, new Staging(request.id).job),
    ]);
    if (stored) assertSupported(stored.snapshot, table.store.uri);
    else if (!creates) throw await explainMissing(table);
    else if ('uri' in target) await refuseDatabaseFolder(table);
    const latest = stored?.snapshot ?? NO_TABLE;
    const ref = { id: request.id, table: target, uri: table.store.uri };
    const record: JobRecord = earlier ?? { format: 1, ...request, versionBefore: latest.version, workflow };
    const job = new Job(ref, operation, input, table, this.resolver, record, earlier !== undefined, stored);
    if (!earlier && readLedger(latest).commits.entries.some(([id]) => id.startsWith(job.commitPrefix))) {
      await job.assertAlive();
    }
    return { job, latest };
  }

  async open(ref: JobRef, options: Pick<ResolveOptions, 'fresh'> = {}): Promise<Job> {
    const table = await openTable(this.resolver, ref.table, { ...options, pinnedUri: ref.uri });
    const { record, operation, input } = await this.#cached(ref, new Staging(ref.id).job, async (path) => {
      const record = await readJson<JobRecord>(table.store, path);
      if (!record) throw jobLost(ref, table.store.local);
      return { record, ...this.#parse(record) };
    });
    return new Job(ref, operation, input, table, this.resolver, record, true);
  }

  /** What became of the commits of a job whose attempts have all ended or timed out. */
  async settle(job: JobRef | JobRequest): Promise<Settlement> {
    const { table } = await this.#locate(job);
    const commits = await new Staging(job.id).commits(table.store);
    const notes = await Promise.all(commits.map((folder) => readNotes(table.store, folder)));
    const final = (await settle(table, notes.flat())).filter(({ note }) => !note.partial);
    const landed = final.find(({ fate }) => fate === 'landed')?.note.version;
    return { landed, open: final.some(({ fate }) => fate === 'open') };
  }

  /** Removes the job's staging. A request stands for a job that failed before the workflow learned its reference. */
  async remove(job: JobRef | JobRequest): Promise<void> {
    const { ref, creates, table } = await this.#locate(job);
    const { store } = table;
    const staging = new Staging(job.id);
    await store.delete([staging.job]);
    await store.deleteFolder(staging.folder);
    await removeEmptyFolders(store, [STAGING]);
    // Only a table without a version can be this job's declaration.
    if (creates && 'catalog' in ref && (await isEmpty(store.names('_versions'))))
      await this.resolver.undeclare(ref, job.id);
    // A create that failed leaves empty folders, and so does a job whose table was dropped under it.
    if (creates || 'catalog' in ref) await removeEmptyTable(store);
    for (const key of [...this.#cache.keys()]) if (key.includes(staging.folder)) this.#cache.delete(key);
  }

  async readRound(job: Job, round: number): Promise<RoundRecord> {
    return this.#cached(job.ref, roundKey(job, round, job.ref.plan), async () => {
      const record = await readJson<RoundRecord>(job.table.store, job.staging.round(round));
      if (!record) throw jobLost(job.ref, job.table.store.local);
      return record;
    });
  }

  /** Returns the record that counts, which is another attempt's if that came first. */
  async publishRound(job: Job, round: number, record: RoundRecord): Promise<RoundRecord> {
    const winner = await publishJson(job.table.store, job.staging.round(round), record);
    if (winner.tasks) {
      this.#cache.set(`${job.ref.uri}/${roundKey(job, round, winner.pinnedCopy)}`, Promise.resolve(winner));
    }
    return winner;
  }

  /** Returns the name of the copy. */
  async storePinned(job: Job, pinned: Snapshot): Promise<string> {
    const copy = uniqueName();
    await Promise.all([job.attach(), job.table.store.put(job.staging.pinned(copy), encodeManifestFile(pinned))]);
    this.#cache.set(`${job.ref.uri}/${job.staging.pinned(copy)}`, Promise.resolve(pinned));
    return copy;
  }

  readPinned(job: Job, copy: string): Promise<Snapshot> {
    return this.#cached(job.ref, job.staging.pinned(copy), async (path) => {
      const bytes = await job.table.store.get(path);
      if (!bytes) throw jobLost(job.ref, job.table.store.local);
      return decodeManifestFile(bytes, path);
    });
  }

  async #locate(job: JobRef | JobRequest): Promise<{ ref: TableRef; creates: boolean; table: Table }> {
    const { target: ref, creates } = 'uri' in job ? { target: job.table, creates: true } : this.#parse(job);
    return { ref, creates, table: await this.resolver.table(ref, { pinnedUri: 'uri' in job ? job.uri : undefined }) };
  }

  #parse(request: JobRequest): { operation: AnyOperation; input: JobOptions; target: TableRef; creates: boolean } {
    const operation = this.operations[request.operation];
    if (!operation) throw new LanceError('InvalidInput', `This worker has no operation "${request.operation}".`);
    const input = parseInput(operation.input, request.input, `input of ${request.operation}`);
    const target = operation.target?.(input) ?? input.table;
    return { operation, input, target, creates: operation.createsTable?.(input) ?? false };
  }

  #cached<T>({ uri }: JobRef, path: string, load: (path: string) => Promise<T>): Promise<T> {
    const key = `${uri}/${path}`;
    let loading = this.#cache.get(key) as Promise<T> | undefined;
    if (!loading) {
      this.#cache.set(key, (loading = load(path)));
      loading.catch(() => this.#cache.delete(key));
    }
    return loading;
  }
}

/** A round's record goes with a table that is dropped, and a retry on another worker writes a new one at its path. */
function roundKey({ staging }: Job, round: number, plan = ''): string {
  return `${staging.round(round)} ${plan}`;
}

/** An attempt that was frozen until after its job ended would leave its output behind for good. */
export async function withoutZombieTraces<T>(job: Job, work: () => Promise<T>): Promise<T> {
  const { store } = job.table;
  try {
    return await work();
  } catch (error) {
    throw await blameDrop(job, error);
  } finally {
    const ended = !(await store.head(job.staging.job).catch(() => true));
    if (ended) await store.deleteFolder(job.staging.folder).catch(() => undefined);
    if (ended) await removeEmptyFolders(store, [STAGING]);
  }
}

/** A table that is dropped under a job shows first as a missing file or version. Any other error is returned as it is. */
export async function blameDrop({ ref, table, staging, record, recorded }: Job, error: unknown): Promise<unknown> {
  if (!(error instanceof LanceError && ['DamagedTable', 'TableNotFound', 'Internal'].includes(error.type)))
    return error;
  const isGone = async (): Promise<boolean> =>
    (recorded && !(await table.store.head(staging.job))) ||
    (record.versionBefore > 0 && (await isEmpty(table.store.names('_versions'))));
  return (await isGone().catch(() => false)) ? jobLost(ref, table.store.local) : error;
}
