// The one function that writes manifests to real tables.
import { randomBytes, randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { create, toBinary, type MessageInitShape } from '@bufbuild/protobuf';
import { LanceError } from '../../contract/failures.js';
import { readJson, writeJson } from '../../storage/json.js';
import { collect } from '../../storage/store.js';
import type { TableWithBases } from '../bases.js';
import { TransactionSchema } from '../format/lance_pb.js';
import { encodeManifestFile } from '../format/manifest-file.js';
import { transactionPath, type Naming } from '../format/paths.js';
import { NO_TABLE, type Snapshot } from '../snapshot.js';
import { assertSupported } from '../support.js';
import { readLatest, readVersion } from '../versions.js';
import { assertSound, rehearse, seal } from './candidate.js';
import { discardFiles, Imports } from './imports.js';
import { findCommit, findKey, readLedger, recordCommit, type KeyDigest } from './ledger.js';
import { confirm, publish } from './publish.js';

/** After this long without winning, the attempt gives way to a retry. */
const CONTENTION_LIMIT_MS = 60_000;

export interface Change {
  /** The latest version with the change applied. */
  next: Snapshot;
  /** Declares all that `next` changes. Lance's own writers rebase on this and never compare manifests. */
  operation: NonNullable<MessageInitShape<typeof TransactionSchema>['operation']>;
  /** The job still has work to do after this, so its idempotency key is not recorded yet. */
  partial?: boolean;
}

export interface Rebased<Receipt> {
  /** Left out when there is nothing to commit. */
  change?: Change;
  /** JSON that says what the change does. A retry that finds the commit landed gets it back. */
  receipt: Receipt;
}

/** Derives a change from the latest version, by comparing it with what the work was based on. Runs on each try. */
export type Rebase<Receipt> = (latest: Snapshot, imports: Imports) => Rebased<Receipt> | Promise<Rebased<Receipt>>;

export interface CommitRequest<Receipt> {
  table: TableWithBases;
  /** Short, unique, and the same for every attempt at this commit. */
  id: string;
  /** A folder in the job's staging for this commit's notes. */
  folder: string;
  /** No attempt at this commit started from an earlier version. */
  pinnedVersion: number;
  /** Unless `checked`, finding it in the ledger stops the commit. */
  key?: KeyDigest & { checked: boolean };
  /** Goes into the transaction record. */
  properties: Record<string, string>;
  /** Throws if the job has ended, so that a zombie attempt commits nothing. */
  assertAlive(): Promise<void>;
  rebase: Rebase<Receipt>;
}

export type CommitOutcome<Receipt> =
  | { kind: 'committed'; version: number; receipt: Receipt; conflicts: number }
  | { kind: 'unchanged'; receipt: Receipt; conflicts: number }
  /** Another job with the same idempotency key made `version`. */
  | { kind: 'repeated'; version: number };

/** Written before each put, so that a later attempt knows what to look for, report and clean up. */
interface Note<Receipt> {
  files: string[];
  receipt: Receipt;
  conflicts: number;
}

/** Commits exactly once, however often it is called with the same request, also at the same time. */
export async function commit<Receipt>(request: CommitRequest<Receipt>): Promise<CommitOutcome<Receipt>> {
  const { table, id, folder } = request;
  const { store } = table;
  const attempt = randomBytes(6).toString('base64url');
  const imports = new Imports(store);
  const started = Date.now();
  await store.proveConditionalPut(folder);

  let [conflicts, mayHaveLanded] = [0, false];
  try {
    for (let first = true; ; first = false) {
      imports.startTry();
      const stored = await readLatest(table);
      const [base, naming] = [stored?.snapshot ?? NO_TABLE, stored?.naming ?? 'v2'];
      if (stored) assertSupported(base, store.uri);
      const earlier = await findEarlierOutcome(request, base, naming, attempt, first);
      if (earlier) return earlier;

      const { change, receipt } = await request.rebase(base, imports);
      if (!change) return { kind: 'unchanged', receipt, conflicts };
      const { candidate, bytes } = propose(request, base, change, attempt, imports);
      const { version } = candidate;
      const note: Note<Receipt> = { files: imports.paths, receipt, conflicts };
      await writeJson(store, `${folder}/${version}.${attempt}.json`, note);
      await imports.flush();
      await rehearse(table, base, candidate);

      await request.assertAlive();
      mayHaveLanded = true;
      const landed = await publish(table, { version, naming, commitId: id, files: note.files }, bytes);
      if (landed) imports.keep();
      mayHaveLanded = false;
      if (landed) {
        await discardOtherAttempts(request, attempt).catch(() => undefined);
        return { kind: 'committed', version, receipt, conflicts };
      }
      await backOff(++conflicts, started, store.uri);
    }
  } finally {
    // Files that stay by mistake cost space until a cleanup; files that go by mistake cost the table.
    if (!mayHaveLanded) await imports.discard().catch(() => undefined);
  }
}

function propose(
  { id, key, properties }: CommitRequest<unknown>,
  base: Snapshot,
  { next, operation, partial }: Change,
  attempt: string,
  imports: Imports,
): { candidate: Snapshot; bytes: Uint8Array } {
  const record = create(TransactionSchema, {
    readVersion: BigInt(base.version),
    uuid: randomUUID(),
    properties,
    operation,
  });
  const transaction = toBinary(TransactionSchema, record);
  const transactionFile = `${base.version}-${record.uuid}.txn`;
  imports.file(transactionPath(transactionFile), transaction);
  // A change may add keys, but the ledger always continues the table's own.
  const tableMetadata = {
    ...next.manifest.tableMetadata,
    ...recordCommit(base, id, attempt, partial ? undefined : key),
  };
  const candidate = seal(base, next, { transactionFile, tableMetadata });
  assertSound(base, candidate);
  return { candidate, bytes: encodeManifestFile(candidate, transaction) };
}

/** What another attempt at this commit, or another job with its key, has already done. */
async function findEarlierOutcome<Receipt>(
  request: CommitRequest<Receipt>,
  latest: Snapshot,
  naming: Naming,
  ownAttempt: string,
  firstTry: boolean,
): Promise<CommitOutcome<Receipt> | undefined> {
  const { table, id, folder, key, pinnedVersion } = request;
  const ledger = readLedger(latest);
  let landed = findCommit(ledger, id);
  // The entry may have been pushed out, or undone by a restore. The version that an attempt aimed at still tells.
  const recheck = !landed && (firstTry || ledger.commits.forgottenThrough > pinnedVersion);
  for (const { version, path } of recheck ? await notesOfOthers(request, ownAttempt) : []) {
    const aimedAt = await readVersion(table, { version, naming });
    if (!aimedAt && version <= ledger.commits.forgottenThrough) throw outOfReach(`version ${version}`);
    const entry = aimedAt && findCommit(readLedger(aimedAt.snapshot), id);
    if (!entry || !path.endsWith(`.${entry.attempt}.json`)) continue;
    const files = (await readJson<Note<Receipt>>(table.store, path))?.files ?? [];
    if (!(await confirm(table, { version, naming, commitId: id, files }))) continue;
    landed = entry;
    break;
  }
  if (landed) {
    const note = await readJson<Note<Receipt>>(table.store, `${folder}/${landed.version}.${landed.attempt}.json`);
    if (note) return { kind: 'committed', version: landed.version, receipt: note.receipt, conflicts: note.conflicts };
    throw new LanceError('JobLost', `This job has already committed version ${landed.version} and ended.`);
  }
  if (!key || key.checked) return undefined;
  const version = findKey(ledger, key);
  if (version !== undefined) return { kind: 'repeated', version };
  if (ledger.keys.forgottenThrough > pinnedVersion) throw outOfReach('a run with this idempotencyKey');
  return undefined;
}

/** Once this attempt has landed no other can, so what crashed attempts brought in is garbage. */
async function discardOtherAttempts(request: CommitRequest<unknown>, ownAttempt: string): Promise<void> {
  const { store } = request.table;
  for (const { path } of await notesOfOthers(request, ownAttempt)) {
    await discardFiles(store, (await readJson<Note<unknown>>(store, path))?.files ?? []);
  }
}

async function notesOfOthers(
  { table, folder }: CommitRequest<unknown>,
  ownAttempt: string,
): Promise<{ version: number; path: string }[]> {
  return (await collect(table.store.names(folder))).flatMap((name) => {
    const [, version, attempt] = /^(\d+)\.([\w-]+)\.json$/.exec(name) ?? [];
    return version && attempt !== ownAttempt ? { version: Number(version), path: `${folder}/${name}` } : [];
  });
}

/** The best moment to try again is right after the other writer's commit, so the first tries do not wait. */
async function backOff(conflicts: number, started: number, uri: string): Promise<void> {
  if (Date.now() - started > CONTENTION_LIMIT_MS && conflicts > 5) {
    throw new LanceError('Unavailable', `Other writers of ${uri} got in first ${conflicts} times in a row.`);
  }
  if (conflicts > 3) await setTimeout(Math.random() * Math.min(10 * conflicts, 250));
}

function outOfReach(what: string): LanceError {
  return new LanceError(
    'OutcomeUnknown',
    `The table's ledger no longer reaches back far enough to tell whether ${what} committed this work. Check the table before you run it again.`,
  );
}
