// The one function that writes manifests to real tables.
import { randomBytes, randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { create, toBinary, type MessageInitShape } from '@bufbuild/protobuf';
import { LanceError } from '../../contract/failures.js';
import type { TableWithBases } from '../bases.js';
import { TransactionSchema } from '../format/lance_pb.js';
import { encodeManifestFile } from '../format/manifest-file.js';
import { manifestPath, transactionPath } from '../format/paths.js';
import { NO_TABLE, type Snapshot } from '../snapshot.js';
import { assertSupported } from '../support.js';
import { latestName, readLatest } from '../versions.js';
import { assertSound, rehearse, seal } from './candidate.js';
import { allOf, Imports } from './imports.js';
import { findCommit, findKey, outOfReach, readLedger, recordCommit, type KeyDigest } from './ledger.js';
import { fateOf, notePath, readNotes, settle, writeNote, type Note } from './notes.js';
import { publish } from './publish.js';

/** After this long without winning, the attempt gives way to a retry. */
const CONTENTION_LIMIT_MS = 60_000;
/** The lost races from which another writer counts as steady. */
const CONTENDED_FROM = 3;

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
  /** Throws if the job has ended or another attempt has taken over, so that a zombie commits nothing. */
  assertAlive(): Promise<void>;
  rebase: Rebase<Receipt>;
}

export type CommitOutcome<Receipt> =
  | { kind: 'committed'; version: number; receipt: Receipt; conflicts: number }
  | { kind: 'unchanged'; receipt: Receipt; conflicts: number }
  /** Another job with the same idempotency key made `version`. */
  | { kind: 'repeated'; version: number };

/** Commits exactly once, however often it is called with the same request, also at the same time. */
export async function commit<Receipt>(request: CommitRequest<Receipt>): Promise<CommitOutcome<Receipt>> {
  const { table, id, folder } = request;
  const { store } = table;
  const attempt = randomBytes(6).toString('base64url');
  const imports = new Imports(store);
  const started = Date.now();
  await store.proveConditionalPut(folder);

  let [conflicts, mayHaveLanded] = [0, false];
  let others: Note<Receipt>[] = [];
  let note: Note<Receipt> | undefined;
  const end = async (outcome: CommitOutcome<Receipt>): Promise<CommitOutcome<Receipt>> => {
    if (others.length > 0) await discardOthers(request, attempt).catch(() => undefined);
    return outcome;
  };
  try {
    for (;;) {
      imports.startTry();
      const stored = await readLatest(table);
      const [base, naming] = [stored?.snapshot ?? NO_TABLE, stored?.naming ?? 'v2'];
      others = await readNotes<Receipt>(store, folder, attempt);
      const earlier = await findEarlierOutcome(request, base, others);
      if (earlier) return await end(earlier);
      if (stored) assertSupported(base, store.uri);

      const { change, receipt } = await request.rebase(base, imports);
      if (!change) return await end({ kind: 'unchanged', receipt, conflicts });
      const { candidate, bytes } = propose(request, base, change, attempt, imports);
      const { version } = candidate;
      const { partial = false } = change;
      note = { version, naming, commitId: id, attempt, files: imports.paths, partial, receipt, conflicts };
      const noted = writeNote(store, folder, note);
      // Every moment from the read to the put lets another writer in, so under contention all that can overlaps. A crash
      // may then leave a small file that no note names, for cleanup to find.
      const flushed = conflicts < CONTENDED_FROM ? noted.then(() => imports.flush()) : imports.flush();
      const opensFiles = candidate.segments !== base.segments;
      await allOf([
        flushed,
        Promise.all([noted, conflicts < CONTENDED_FROM && flushed]).then(() => request.assertAlive()),
        Promise.resolve(opensFiles && flushed).then(() => rehearse(table, base, candidate)),
        noted,
      ]);

      const traces = { note: notePath(folder, note), transaction: transactionPath(candidate.manifest.transactionFile) };
      mayHaveLanded = true;
      const landed = await publish(table, note, bytes, traces);
      if (landed === true) imports.keep();
      mayHaveLanded = false;
      if (landed instanceof LanceError) throw landed;
      if (landed) return await end({ kind: 'committed', version, receipt, conflicts });
      if (++conflicts >= CONTENDED_FROM) await imports.checkAhead().then(() => awaitGap(table, conflicts, started));
    }
  } catch (error) {
    if (note && !mayHaveLanded) await store.delete([notePath(folder, note)]).catch(() => undefined);
    throw error;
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
  { table, id, key, pinnedVersion }: CommitRequest<Receipt>,
  latest: Snapshot,
  others: Note<Receipt>[],
): Promise<CommitOutcome<Receipt> | undefined> {
  for (const note of others) {
    const { version, receipt, conflicts } = note;
    if ((await fateOf(table, note)) === 'landed') return { kind: 'committed', version, receipt, conflicts };
  }
  const ledger = readLedger(latest);
  const landed = findCommit(ledger, id);
  if (landed) throw new LanceError('JobLost', `This job has already committed version ${landed.version} and ended.`);
  if (!key || key.checked) return undefined;
  const version = findKey(ledger, key);
  if (version !== undefined) return { kind: 'repeated', version };
  if (ledger.keys.forgottenThrough > pinnedVersion) throw outOfReach('a run with this idempotencyKey');
  return undefined;
}

/** An attempt that is still alive after it has read the notes knows that their writers will not try again. */
async function discardOthers(request: CommitRequest<unknown>, ownAttempt: string): Promise<void> {
  const notes = await readNotes(request.table.store, request.folder, ownAttempt);
  await request.assertAlive();
  await settle(request.table, notes);
}

/** The best moment to try again is right after another writer's commit. The wait is random, to spread out equals. */
async function awaitGap(table: TableWithBases, conflicts: number, started: number): Promise<void> {
  if (Date.now() - started > CONTENTION_LIMIT_MS && conflicts > 5) {
    throw new LanceError(
      'Unavailable',
      `Other writers of ${table.store.uri} got in first ${conflicts} times in a row.`,
    );
  }
  const until = performance.now() + Math.random() * Math.min(20 * conflicts, 150);
  const latest = await latestName(table);
  const next = latest && manifestPath(latest.version + 1, latest.naming);
  while (next && performance.now() < until && !(await table.store.head(next))) await setTimeout(1);
}
