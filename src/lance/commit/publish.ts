// Puts a manifest, and finds out what became of it.
import { LanceError, messageOf } from '../../contract/failures.js';
import { decodeInlineTransaction } from '../format/manifest-file.js';
import { manifestPath, VERSIONS } from '../format/paths.js';
import type { Table } from '../table.js';
import { latestName, readLatest, readVersion, type VersionName } from '../versions.js';
import { findCommit, readLedger } from './ledger.js';

/**
 * `true` if the manifest became that version, `false` if it surely did not and never will. Any error means that the
 * outcome is not known, and a later attempt has to ask the ledger.
 */
export async function publish(table: Table, name: VersionName, bytes: Uint8Array, commitId: string): Promise<boolean> {
  const { store, managedVersions } = table;
  const path = manifestPath(name.version, name.naming);
  let failure: { error: unknown } | undefined;
  const put = managedVersions?.create(name.version, path, bytes) ?? store.putIfAbsent(path, bytes);
  const created = await put.catch((error: unknown) => ((failure = { error }), false));
  if (!created) {
    // A put whose reply was lost looks like an error or, after the client's own retry, like a lost race.
    const there = await store.get(path).catch(unknownOutcome);
    if (!there) throw failure?.error ?? new LanceError('Unavailable', `Version ${name.version} is being written.`);
    if (Buffer.compare(there, bytes) !== 0) return false;
  }
  if (!(await isInHistory(table, name, commitId).catch(unknownOutcome))) {
    await store.delete([path]);
    return false;
  }
  // Lance probes upwards from this hint on file systems. It is only a hint, so a failure costs nothing.
  const hint = Buffer.from(JSON.stringify({ version: name.version }));
  if (store.local) await store.put(`${VERSIONS}/latest_version_hint.json`, hint).catch(() => undefined);
  return true;
}

/** A put also succeeds, unseen, into a name that cleanup has freed while newer versions exist. */
async function isInHistory(table: Table, name: VersionName, commitId: string): Promise<boolean> {
  if ((await latestName(table))?.version === name.version) return true;
  const latest = await readLatest(table);
  if (!latest || latest.snapshot.version < name.version) throw new Error('the table no longer lists the version');
  const { commits } = readLedger(latest.snapshot);
  const isOurs = (found?: { version: number }): boolean => found?.version === name.version;
  if (isOurs(findCommit(readLedger(latest.snapshot), commitId))) return true;
  // A restore takes the ledger back too, so ask the version that follows.
  const next = await readVersion(table, { ...name, version: name.version + 1 });
  if (!next) {
    if (commits.forgottenThrough < name.version) return false;
    throw new Error('the ledger no longer reaches back to it');
  }
  const restored = decodeInlineTransaction(next.bytes, 'The next version')?.operation.case === 'restore';
  return restored || isOurs(findCommit(readLedger(next.snapshot), commitId));
}

/** Whatever hides the outcome is worth a retry, even a refusal that otherwise is not. */
function unknownOutcome(cause: unknown): never {
  throw new LanceError('Unavailable', `The commit could not be confirmed: ${messageOf(cause)}`, { cause });
}
