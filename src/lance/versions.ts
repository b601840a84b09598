import { isDeepStrictEqual } from 'node:util';
import { LRUCache } from 'lru-cache';
import { LanceError } from '../contract/failures.js';
import { MB } from '../contract/values.js';
import { decodeInlineTransaction, decodeManifestFile } from './format/manifest-file.js';
import { manifestPath, parseManifestName, VERSIONS, type Naming } from './format/paths.js';
import { explainMissing } from './missing.js';
import type { Snapshot } from './snapshot.js';
import type { Table } from './table.js';

/** A version as it lies in the store. */
export interface StoredVersion {
  snapshot: Snapshot;
  naming: Naming;
  bytes: Uint8Array;
}

export interface VersionName {
  version: number;
  naming: Naming;
}

/** Decoded, a manifest takes about ten times its bytes. One that is larger than this is kept alone. */
const RECENT_BYTES = 16 * MB;

/**
 * The manifest last decoded for each table. It saves decoding, never a read: a table that is dropped and made again
 * has other content under the same names.
 */
const recent = new LRUCache<string, Omit<StoredVersion, 'naming'>>({
  max: 64,
  maxSize: RECENT_BYTES,
  sizeCalculation: ({ bytes }) => Math.min(bytes.length, RECENT_BYTES),
});

/** The label of the commit that made a version, if its manifest holds one. */
export function operationOf({ snapshot, bytes }: StoredVersion): string | undefined {
  return decodeInlineTransaction(bytes, `Version ${snapshot.version}`)?.operation.case;
}

/** `undefined` if the table has no version. */
export async function readLatest(table: Table): Promise<StoredVersion | undefined> {
  let missed: number | undefined;
  for (;;) {
    const name = await latestName(table);
    if (!name) return undefined;
    const stored = await readVersion(table, name);
    if (stored) return stored;
    // Otherwise a newer version came and cleanup took this one, between the listing and the read.
    if (name.version === missed) {
      throw new LanceError('DamagedTable', `Version ${missed} of ${table.store.uri} is listed but cannot be read.`);
    }
    missed = name.version;
  }
}

export async function requireLatest(table: Table): Promise<StoredVersion> {
  const latest = await readLatest(table);
  if (!latest) throw await explainMissing(table);
  return latest;
}

/** `undefined` if that version was never made or has been cleaned up. */
export async function readVersion(table: Table, name: VersionName): Promise<StoredVersion | undefined> {
  const path = manifestPath(name.version, name.naming);
  const bytes = await table.store.get(path);
  if (!bytes) return undefined;
  const snapshot = decodeVersion(table, path, bytes);
  if (snapshot.version !== name.version) {
    throw new LanceError('DamagedTable', `${table.store.uri}/${path} says that it is version ${snapshot.version}.`);
  }
  return { snapshot, naming: name.naming, bytes };
}

/**
 * Whether the table that had this version has gone, or another has taken its place. A table has no identity beyond its
 * versions, so one that has only later versions counts as the same, cleaned up.
 */
export async function wasReplaced(table: Table, { snapshot, naming }: Omit<StoredVersion, 'bytes'>): Promise<boolean> {
  const { version } = snapshot;
  const now = ((await readVersion(table, { version, naming })) ?? (await readLatest(table)))?.snapshot;
  return !now || (now.version <= version && !isSameCommit(now, snapshot));
}

export function isSameCommit(left: Snapshot, right: Snapshot): boolean {
  const mark = ({ manifest }: Snapshot): unknown => [manifest.version, manifest.timestamp, manifest.transactionFile];
  return isDeepStrictEqual(mark(left), mark(right));
}

/** Decodes a manifest file of this table, reusing what it shares with the one decoded before. */
export function decodeVersion({ store }: Table, path: string, bytes: Uint8Array): Snapshot {
  const nearby = recent.get(store.uri);
  if (nearby && Buffer.compare(nearby.bytes, bytes) === 0) return nearby.snapshot;
  const snapshot = decodeManifestFile(bytes, `${store.uri}/${path}`, nearby?.snapshot);
  recent.set(store.uri, { snapshot, bytes });
  return snapshot;
}

export async function latestName(table: Table): Promise<VersionName | undefined> {
  const managed = await table.managedVersions?.latest();
  if (managed) return { version: managed.version, naming: /\/\d{20}\.manifest/.test(managed.path) ? 'v2' : 'v1' };
  // A catalog has no versions of a table that was registered with it and not written since. Lance then lists them too.
  let latest: VersionName | undefined;
  for await (const name of versionNames(table)) {
    if (name.naming === 'v2' && !table.store.local) return name;
    if (!latest || name.version > latest.version) latest = name;
  }
  return latest;
}

/** The versions that are stored, in the order of the listing. */
export async function* versionNames({ store }: Table): AsyncIterable<VersionName> {
  let naming: Naming | undefined;
  for await (const file of store.names(VERSIONS)) {
    const name = parseManifestName(file);
    if (!name) continue;
    if (name.naming !== (naming ??= name.naming)) {
      throw new LanceError(
        'UnsupportedTable',
        `${store.uri} mixes V1 and V2 manifest names. Finish the migration with LanceDB's migrateManifestPathsV2().`,
      );
    }
    yield name;
  }
}
