// Finds what a cleanup may delete. Nothing here changes the table.
import { basename, join } from 'node:path';
import type { CleanupOptions } from '../../contract/cleanup.js';
import { LanceError } from '../../contract/failures.js';
import { manifestPath, STAGING, VERSIONS, type Naming } from '../../lance/format/paths.js';
import type { Snapshot } from '../../lance/snapshot.js';
import type { Table } from '../../lance/table.js';
import { isSameCommit, readVersion, versionNames } from '../../lance/versions.js';
import { realPath } from '../../storage/location.js';
import { collect } from '../../storage/store.js';
import { sum } from '../job/operation.js';
import { FILE_FOLDERS, isLanceFile, Listed, setAsidePath, versionsSetAside } from './files.js';
import { forEachManifest, neededOutsideHistory, readHolders } from './holders.js';

/** A file that no version ever listed may belong to a write in flight. Lance waits as long. */
const ORPHAN_AGE_MS = 7 * 86_400_000;
/** How far a worker's clock may be ahead of the store's before the store's counts. */
export const CLOCK_TOLERANCE_MS = 300_000;

/** Which versions may go. It is JSON, so that tasks can share it. */
export interface Retention {
  nowMs: number;
  /** Versions made after this stay. */
  cutoffMs: number;
  /** This version and later ones stay. */
  keepFrom: number;
  held: number[];
  /** Those of `held` that have a tag. */
  tagged: number[];
  naming: Naming;
}

/** What some of the table's manifests say. */
export interface Reading {
  expired: { version: number; size: number }[];
  kept: number[];
  versionsHeld: number;
  /** When the oldest version that is young or tagged was made, and the newest of the others. */
  oldestKeptMs: number;
  newestOldMs: number;
  /** Names that kept versions list, and further names that expired ones do. */
  needed: string[];
  superseded: string[];
}

export interface Garbage extends Pick<Reading, 'kept' | 'versionsHeld'> {
  versions: Reading['expired'];
  files: { path: string; size: number }[];
  deadJobs: { id: string; size: number }[];
}

/** The versions that are stored, oldest first, and the rule for them. */
export async function listHistory(
  table: Table,
  latest: Snapshot,
  { olderThan, keepVersions }: CleanupOptions,
  nowMs: number,
  ownId?: string,
): Promise<{ versions: number[]; retention: Retention; hasDeadJobs: boolean }> {
  const [names, holders] = await Promise.all([collect(versionNames(table)), readHolders(table, nowMs, ownId)]);
  const versions = names.map(({ version }) => version).sort((left, right) => left - right);
  if ((versions.at(-1) ?? 0) < latest.version) {
    throw new LanceError('Unavailable', `The listing of ${table.store.uri} lacks version ${latest.version}.`);
  }
  const keepFrom = Math.min(versions.at(-keepVersions) ?? 0, latest.version);
  const retention = {
    nowMs,
    cutoffMs: nowMs - olderThan,
    keepFrom,
    held: [...holders.versions],
    tagged: holders.tagged,
  };
  return {
    versions,
    retention: { ...retention, naming: names[0]!.naming },
    hasDeadJobs: holders.jobs.some(({ dead }) => dead),
  };
}

export async function readVersions(table: Table, versions: readonly number[], retention: Retention): Promise<Reading> {
  const { nowMs, cutoffMs, keepFrom, naming } = retention;
  const [held, needed, superseded] = [new Set(retention.held), new Listed(), new Listed()];
  const reading = {
    expired: [] as Reading['expired'],
    kept: [] as number[],
    versionsHeld: 0,
    oldestKeptMs: nowMs,
    newestOldMs: 0,
  };
  const tagged = new Set(retention.tagged);
  const paths = versions.map((version) => manifestPath(version, naming));
  await forEachManifest(table, paths, (snapshot, { path, size }) => {
    const { version, madeMs } = snapshot;
    if (path !== manifestPath(version, naming)) {
      throw new LanceError('DamagedTable', `${table.store.uri}/${path} says that it is version ${version}.`);
    }

    const isOld = version < keepFrom && madeMs <= cutoffMs;
    if (isOld && !tagged.has(version)) reading.newestOldMs = Math.max(reading.newestOldMs, madeMs);
    else reading.oldestKeptMs = Math.min(reading.oldestKeptMs, madeMs);
    if (isOld && !held.has(version)) {
      reading.expired.push({ version, size });
      superseded.add(snapshot);
    } else {
      reading.kept.push(version);
      reading.versionsHeld += Number(isOld);
      needed.add(snapshot);
    }
  });
  return { ...reading, needed: needed.names, superseded: superseded.names };
}

/** Compares the stored files with what all the manifests say. */
export async function findGarbage(
  table: Table,
  latest: Snapshot,
  readings: readonly Reading[],
  nowMs: number,
  ownId?: string,
): Promise<Garbage> {
  const holders = await readHolders(table, nowMs, ownId);
  const outside = await neededOutsideHistory(table, holders);
  const needed = new Listed([outside.names, ...readings.map((each) => each.needed)].flat()).add(latest);
  const setAside = (await versionsSetAside(table.store)).map(setAsidePath);
  const superseded = new Listed(
    [setAside.map((path) => basename(path)), ...readings.map((each) => each.superseded)].flat(),
  );
  await forEachManifest(table, setAside, (snapshot) => superseded.add(snapshot));
  // As in Lance, orphaned metadata also has to predate the kept history, unless a tag reaches back past old versions.
  const oldestKeptMs = Math.min(...readings.map((each) => each.oldestKeptMs));
  const hasGap = readings.some(({ newestOldMs }) => newestOldMs > oldestKeptMs);
  const orphanedBeforeMs = Math.min(nowMs - ORPHAN_AGE_MS, hasGap ? Infinity : oldestKeptMs);

  const files: Garbage['files'] = [];
  const search = async (folder: string): Promise<void> => {
    const beforeMs = folder === '_indices' || folder === 'data' ? nowMs - ORPHAN_AGE_MS : orphanedBeforeMs;
    for await (const { path, size, modifiedMs } of table.store.walk(folder)) {
      if (!isLanceFile(path) || needed.covers(path)) continue;
      if (superseded.covers(path) || modifiedMs < beforeMs) files.push({ path, size });
    }
  };
  await Promise.all([...FILE_FOLDERS, VERSIONS].map(search));
  return {
    versions: readings.flatMap(({ expired }) => expired).sort((left, right) => left.version - right.version),
    files,
    deadJobs: holders.jobs.flatMap(({ id, dead, bytes }) => (dead ? { id, size: bytes } : [])),
    kept: readings.flatMap(({ kept }) => kept),
    versionsHeld: sum(readings, ({ versionsHeld }) => versionsHeld),
  };
}

/** The whole search in one process. */
export async function survey(
  table: Table,
  latest: Snapshot,
  { versions, retention }: { versions: number[]; retention: Retention },
  ownId?: string,
): Promise<Garbage> {
  return findGarbage(table, latest, [await readVersions(table, versions, retention)], retention.nowMs, ownId);
}

export function bytesOf({ versions, files, deadJobs }: Garbage): number {
  return sum([...versions, ...files, ...deadJobs], ({ size }) => size);
}

/**
 * A table that is dropped and made again has the same version numbers, so a survey counts only while its latest version
 * is stored. If another cleanup took that, the retry surveys anew.
 */
export async function assertStillSurveyed(table: Table, latest: Snapshot, naming: Naming): Promise<void> {
  const stored = await readVersion(table, { version: latest.version, naming });
  if (stored && isSameCommit(stored.snapshot, latest)) return;
  throw new LanceError(
    'Unavailable',
    `Version ${latest.version} of ${table.store.uri} was removed or replaced while the cleanup read the table.`,
  );
}

/** Refuses a table whose files others may need in ways that cannot be seen from here. */
export function assertCleanable({ store }: Table, { manifest }: Snapshot): void {
  if (manifest.branch !== undefined) {
    throw new LanceError(
      'UnsupportedTable',
      `${store.uri} is the branch "${manifest.branch}" of a table. Clean up branches with Lance's own tools.`,
    );
  }
  for (const folder of store.local ? [...FILE_FOLDERS, VERSIONS, STAGING] : []) {
    const path = join(store.uri, folder);
    if (realPath(path) === path) continue;
    throw new LanceError(
      'UnsupportedTable',
      `${path} is a link to ${realPath(path)}, and cleanup deletes nothing outside a table's root. Move the folder into the table.`,
    );
  }
}
