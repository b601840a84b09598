// Resolves a version number, a tag or a time to one stored version.
import { LanceError, listSome } from '../contract/failures.js';
import { collect } from '../storage/store.js';
import { readTags } from './refs.js';
import type { Snapshot } from './snapshot.js';
import type { Table } from './table.js';
import { latestName, readVersion, versionNames } from './versions.js';

/** The version that at most one of these names, or else `latest`. `asOf` is in milliseconds since 1970. */
export async function findVersion(
  table: Table,
  latest: Snapshot,
  wanted: { version?: number; tag?: string; asOf?: number },
): Promise<Snapshot> {
  if (wanted.asOf !== undefined) return versionAsOf(table, latest, wanted.asOf);
  const version = wanted.tag === undefined ? wanted.version : await taggedVersion(table, wanted.tag);
  if (version === undefined || version === latest.version) return latest;
  const name = version < latest.version ? await latestName(table) : undefined;
  const stored = name && (await readVersion(table, { ...name, version }));
  if (stored) return stored.snapshot;
  const why = version > latest.version ? `its latest is ${latest.version}` : 'it has been cleaned up';
  throw new LanceError('InvalidInput', `${table.store.uri} has no version ${version}: ${why}.`);
}

async function taggedVersion({ store }: Table, tag: string): Promise<number> {
  const tags = await readTags(store);
  const found = tags.find(({ name }) => name === tag);
  if (!found) {
    const names = listSome(tags.map(({ name }) => name)) || 'none';
    throw new LanceError('InvalidInput', `${store.uri} has no tag "${tag}". Its tags are: ${names}.`);
  }
  const { version, branch } = found;
  if (!branch) return version;
  throw new LanceError('InvalidInput', `The tag "${tag}" is on the branch "${branch}". Use a tag of the main branch.`);
}

async function versionAsOf(table: Table, latest: Snapshot, time: number): Promise<Snapshot> {
  if (latest.madeMs <= time) return latest;
  const names = (await collect(versionNames(table))).filter(({ version }) => version <= latest.version);
  names.sort((left, right) => left.version - right.version);
  let [low, high, found] = [0, names.length - 1, undefined as Snapshot | undefined];
  while (low < high) {
    const middle = (low + high) >> 1;
    const snapshot = (await readVersion(table, names[middle]!))?.snapshot;
    if (snapshot && snapshot.madeMs > time) high = middle;
    else [low, found] = [middle + 1, snapshot];
  }
  // Across a gap, the version that was current then may be one that is gone.
  if (found && names[low]?.version === found.version + 1) return found;
  throw new LanceError(
    'InvalidInput',
    `${table.store.uri} has no version as of ${new Date(time).toISOString()}: it did not exist yet, or its versions of that time have been cleaned up.`,
  );
}
