// What keeps versions and files beyond their age: tags, branches (a clone's hold is one) and running jobs.
import { basename } from 'node:path';
import pLimit from 'p-limit';
import { VERSIONS } from '../../lance/format/paths.js';
import { branchManifests, readBranches, readTags } from '../../lance/refs.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { assertFilesKnown } from '../../lance/support.js';
import type { Table } from '../../lance/table.js';
import { decodeVersion } from '../../lance/versions.js';
import { collect, type Store } from '../../storage/store.js';
import { Listed, setAsidePath, versionsSetAside } from './files.js';
import { readStagedJobs, type StagedJob } from './staged-jobs.js';

const PARALLEL_READS = 8;

/** The versions of the table's own history that a tag names or a branch starts from. */
export async function referencedVersions(store: Store): Promise<{ all: Set<number>; tagged: number[] }> {
  const [tags, branches] = await Promise.all([readTags(store), readBranches(store)]);
  const tagged = tags.flatMap(({ branch, version }) => (branch ? [] : version));
  const forked = branches.flatMap(({ parentBranch, parentVersion }) => (parentBranch ? [] : parentVersion));
  return { all: new Set([...tagged, ...forked]), tagged };
}

export interface Holders {
  /** Versions that have to stay. */
  versions: Set<number>;
  tagged: number[];
  /** What the running jobs' pinned versions list. */
  pinned: Listed;
  jobs: StagedJob[];
}

/** @param ownId The job that asks, whose own pins do not count. */
export async function readHolders(table: Table, nowMs: number, ownId?: string): Promise<Holders> {
  const [{ all: versions, tagged }, jobs] = await Promise.all([
    referencedVersions(table.store),
    readStagedJobs(table.store, nowMs, ownId),
  ]);
  for (const version of jobs.flatMap(({ witnesses }) => witnesses)) versions.add(version);
  const pinned = new Listed();
  const pins = jobs.flatMap((job) => job.pins);
  await forEachManifest(table, pins, (snapshot) => {
    versions.add(snapshot.version);
    pinned.add(snapshot);
  });
  return { versions, tagged, pinned, jobs };
}

/** What is needed from outside the table's history: by jobs, branches, detached versions and held ones set aside. */
export async function neededOutsideHistory(table: Table, { pinned, versions }: Holders): Promise<Listed> {
  const { store } = table;
  const detached = (await collect(store.names(VERSIONS))).filter((name) => /^d\d+\.manifest$/.test(name));
  const setAside = (await versionsSetAside(store)).filter((version) => versions.has(version)).map(setAsidePath);
  const paths = [
    ...setAside,
    ...detached.map((name) => `${VERSIONS}/${name}`),
    ...(await branchManifests(store, await readBranches(store))),
  ];
  const needed = new Listed([...pinned.names, ...setAside.map((path) => basename(path))]);
  await forEachManifest(table, paths, (snapshot) => needed.add(snapshot));
  return needed;
}

/** Passes over manifests that have gone since they were listed, and throws for any that it cannot understand. */
export async function forEachManifest(
  table: Table,
  paths: readonly string[],
  visit: (snapshot: Snapshot, file: { path: string; size: number }) => unknown,
): Promise<void> {
  const limit = pLimit(PARALLEL_READS);
  await limit
    .map(paths, async (path) => {
      const bytes = await table.store.get(path);
      if (!bytes) return;
      const snapshot = decodeVersion(table, path, bytes);
      assertFilesKnown(snapshot, `${table.store.uri}/${path}`);
      visit(snapshot, { path, size: bytes.length });
    })
    .finally(() => limit.clearQueue());
}
