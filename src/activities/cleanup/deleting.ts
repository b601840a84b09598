// The steps of a cleanup that delete. Each looks again at what is needed, since the survey may be old.
import { dirname } from 'node:path/posix';
import pLimit from 'p-limit';
import type { CleanupResult } from '../../contract/cleanup.js';
import type { JobResult } from '../../contract/values.js';
import { manifestPath, VERSION_HINT, type Naming } from '../../lance/format/paths.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { assertFilesKnown } from '../../lance/support.js';
import type { Table } from '../../lance/table.js';
import { requireLatest, versionNames } from '../../lance/versions.js';
import { removeEmptyFolders } from '../../storage/local-folders.js';
import { collect, type Store } from '../../storage/store.js';
import type { Job } from '../job/job.js';
import { sum } from '../job/operation.js';
import { Staging } from '../job/staging.js';
import { Listed } from './files.js';
import { forEachManifest, neededOutsideHistory, readHolders, referencedVersions } from './holders.js';
import type { Garbage, Retention } from './survey.js';

/** How many objects go between two looks at what is needed. */
export const OBJECTS_AT_ONCE = 1000;

export type Counts = Omit<CleanupResult, keyof JobResult>;

export function total(parts: readonly Partial<Counts>[]): Counts {
  const counts = { versionsRemoved: 0, filesRemoved: 0, stagingRemoved: 0, bytesFreed: 0, versionsHeld: 0 };
  for (const key of Object.keys(counts) as (keyof Counts)[]) counts[key] = sum(parts, (part) => part[key] ?? 0);
  return counts;
}

/** Spares what is listed by the versions that stayed or were made since the survey, and by all holders as they are now. */
export async function stillUnneeded(
  { table, ref }: Job,
  latest: Snapshot,
  { files, kept: surveyed }: Garbage,
  { nowMs, naming }: Retention,
): Promise<Garbage['files']> {
  const holders = await readHolders(table, nowMs, ref.id);
  const needed = (await neededOutsideHistory(table, holders)).add(latest);
  const stored = (await collect(versionNames(table))).map(({ version }) => version);
  const others = new Set([...stored, ...holders.versions]);
  for (const version of surveyed) others.delete(version);
  const paths = [...others].map((version) => manifestPath(version, naming));
  await forEachManifest(table, paths, (snapshot) => needed.add(snapshot));
  return files.filter(({ path }) => !needed.covers(path));
}

/** Lance checks that a version exists and then tags it. One that was tagged between the two looks here is put back. */
export async function deleteVersions(
  job: Job,
  versions: Garbage['versions'],
  naming: Naming,
): Promise<Partial<Counts>> {
  const { store } = job.table;
  const manifests = await pLimit(16).map(versions, async ({ version, size }) => {
    const path = manifestPath(version, naming);
    return { version, size, path, bytes: await store.get(path) };
  });
  const before = (await referencedVersions(store)).all;
  const doomed = manifests.filter(({ version }) => !before.has(version));
  await job.assertCurrent();
  await dropHintBelow(store, doomed);
  let after: Set<number>;
  try {
    await store.delete(doomed.map(({ path }) => path));
  } finally {
    after = (await referencedVersions(store)).all;
    for (const { version, path, bytes } of doomed)
      if (bytes && after.has(version)) await store.putIfAbsent(path, bytes);
  }
  const gone = doomed.filter(({ version }) => !after.has(version));
  return { versionsRemoved: gone.length, bytesFreed: sum(gone, ({ size }) => size) };
}

/**
 * On a file system, a Lance writer that is not behind the hint asks only for the version after its own. If that is gone,
 * it commits under the freed name and its write is lost. Without a hint it lists the versions.
 */
export async function dropHintBelow(store: Store, going: Garbage['versions']): Promise<void> {
  const bytes = store.local && (await store.get(VERSION_HINT));
  const hinted = Number(bytes ? /\d+/.exec(new TextDecoder().decode(bytes))?.[0] : undefined);
  if (going.some(({ version }) => version > hinted)) await store.delete([VERSION_HINT]);
}

/** A restore that had read its version before that went may land late, so each task asks the latest version again. */
export async function deleteFiles(table: Table, files: Garbage['files']): Promise<Partial<Counts>> {
  const { store } = table;
  const { snapshot } = await requireLatest(table);
  assertFilesKnown(snapshot, store.uri);
  const needed = new Listed().add(snapshot);
  const doomed = files.filter(({ path }) => !needed.covers(path));
  await store.delete(doomed.map(({ path }) => path));
  const folders = new Set(doomed.map(({ path }) => dirname(path)).filter((folder) => folder.includes('/')));
  await removeEmptyFolders(store, [...folders].sort().reverse());
  return { filesRemoved: doomed.length, bytesFreed: sum(doomed, ({ size }) => size) };
}

export async function deleteStaging(
  { store }: Table,
  { id, size }: Garbage['deadJobs'][number],
): Promise<Partial<Counts>> {
  const staging = new Staging(id);
  // Without its record, a zombie of the job commits nothing.
  await store.delete([staging.job]);
  await store.deleteFolder(staging.folder);
  return { stagingRemoved: 1, bytesFreed: size };
}
