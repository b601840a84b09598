// Puts a manifest, and finds out what became of it.
import { LanceError, unknownOutcome } from '../../contract/failures.js';
import { collect, isEmpty } from '../../storage/store.js';
import { dataPath, deletionPath, manifestPath, segmentFolder, VERSION_HINT } from '../format/paths.js';
import type { Snapshot } from '../snapshot.js';
import type { Table } from '../table.js';
import { latestName, operationOf, readLatest, readVersion, versionNames, type VersionName } from '../versions.js';
import { findCommit, readLedger } from './ledger.js';

/** A version that an attempt at a commit aims at. */
export interface Proposal extends VersionName {
  commitId: string;
  attempt: string;
  /** The files that the attempt brought into the table. */
  files: readonly string[];
}

/** Files that an attempt wrote before its last look at the table. */
export interface Traces {
  note: string;
  transaction: string;
}

/**
 * `true` if the manifest became that version, `false` if it surely did not and never will, or why it never can. Any
 * error that is thrown means that the outcome is not known, and a later attempt has to ask the ledger.
 */
export async function publish(
  table: Table,
  proposal: Proposal,
  bytes: Uint8Array,
  traces: Traces,
): Promise<boolean | LanceError> {
  const { store, managedVersions } = table;
  const { version } = proposal;
  const path = manifestPath(version, proposal.naming);
  let failure: unknown = new LanceError('Unavailable', `Version ${version} is being written.`);
  const put = managedVersions?.create(version, path, bytes) ?? store.putIfAbsent(path, bytes);
  const answer = await put.catch((error: unknown) => void (failure = error));
  if (answer instanceof LanceError) return answer;
  if (!answer) {
    // A put whose reply was lost looks like an error or, after the client's own retry, like a lost race.
    const there = await store.get(path).catch(unknownOutcome);
    // Over a network, an earlier try of the same put may still be on its way.
    if (!there && store.local && !managedVersions && failure instanceof LanceError && !failure.retryable)
      return failure;
    if (!there) throw failure;
    if (Buffer.compare(there, bytes) !== 0) return false;
  }
  const [confirmed, astray] = await Promise.all([
    confirm(table, proposal),
    isAstray(table, proposal, traces).catch(unknownOutcome),
  ]);
  if (!confirmed) return false;
  if (astray) {
    await store.delete([path]).catch(unknownOutcome);
    return new LanceError(
      'JobLost',
      `The table ${store.uri} was dropped or replaced just before the commit. Nothing was committed.`,
    );
  }
  // Lance probes upwards from this hint on file systems. It is only a hint, so a failure costs nothing.
  const hint = Buffer.from(JSON.stringify({ version }));
  if (store.local) await store.put(VERSION_HINT, hint).catch(() => undefined);
  return true;
}

/**
 * Whether a manifest that was put is part of the table's history. A put also succeeds, unseen, into a name that cleanup
 * has freed while newer versions exist; such a manifest is removed.
 */
export async function confirm(table: Table, proposal: Proposal): Promise<boolean> {
  if (await isInHistory(table, proposal).catch(unknownOutcome)) return true;
  // In a table that has taken the place of ours since the put, the name is that of a version of its own.
  const stored = await readVersion(table, proposal).catch(unknownOutcome);
  if (stored && buildsOn(stored.snapshot, proposal)) {
    await table.store.delete([manifestPath(proposal.version, proposal.naming)]);
  }
  return false;
}

/**
 * Whether the put came after the table was dropped or replaced, and made a latest version without files. The note alone
 * also goes when a job ends. A table's only version counts only if all its data is gone.
 */
async function isAstray(table: Table, proposal: Proposal, { note, transaction }: Traces): Promise<boolean> {
  const { store, managedVersions } = table;
  if (managedVersions || (await store.head(note)) || (await store.head(transaction))) return false;
  const [latest, names] = await Promise.all([readLatest(table), collect(versionNames(table))]);
  if (latest?.snapshot.version !== proposal.version || !buildsOn(latest.snapshot, proposal)) return false;
  if (names.length > 1) return true;
  const hasOwnData = latest.snapshot.fragments.some(({ files }) => files.some(({ baseId }) => baseId === undefined));
  return hasOwnData && isEmpty(store.names('data'));
}

async function isInHistory(table: Table, proposal: Proposal): Promise<boolean> {
  const { version, naming } = proposal;
  if ((await latestName(table))?.version === version) return true;
  const latest = await readLatest(table);
  if (!latest || latest.snapshot.version < version) throw new Error('the table does not list the version');
  if (buildsOn(latest.snapshot, proposal)) return true;
  if (findCommit(readLedger(latest.snapshot), proposal.commitId)) return false;
  // A restore takes the ledger back too, so ask the version that follows.
  const next = await readVersion(table, { version: version + 1, naming });
  if (next) return operationOf(next) === 'restore' || buildsOn(next.snapshot, proposal);
  if (readLedger(latest.snapshot).commits.forgottenThrough < version) return false;
  throw new Error('the ledger no longer reaches back to it');
}

/** The files are asked too, because a writer that replaces all table metadata drops the ledger. */
export function buildsOn(later: Snapshot, { commitId, attempt, files }: Proposal): boolean {
  if (findCommit(readLedger(later), commitId)?.attempt === attempt) return true;
  const ours = new Set(files);
  return (
    later.fragments.some(
      ({ id, files, deletions }) =>
        files.some((file) => ours.has(dataPath(file))) || (deletions && ours.has(deletionPath(id, deletions))),
    ) ||
    later.segments.some((segment) => segment.files.some(({ path }) => ours.has(`${segmentFolder(segment)}/${path}`)))
  );
}
