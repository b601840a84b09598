// What would lose files if a hold were released.
import { manifestPath } from '../../lance/format/paths.js';
import { branchManifests, readBranches, readTags, TREE } from '../../lance/refs.js';
import type { Snapshot } from '../../lance/snapshot.js';
import type { Table } from '../../lance/table.js';
import { readLatest } from '../../lance/versions.js';
import { isUnder, parseLocation } from '../../storage/location.js';
import type { Store } from '../../storage/store.js';
import { forEachManifest } from '../cleanup/holders.js';
import { readStagedJobs } from '../cleanup/staged-jobs.js';
import { basesInUse } from './copies.js';
import { URI_KEY, type Hold } from './holds.js';

/** Each in words, as seen from the clone. */
export async function dependentsOf(clone: Table, source: Store, holds: readonly Hold[]): Promise<string[]> {
  return [...(await readersOf(clone, source)), ...(await restingOn(source, holds))];
}

/** The parts of a clone that read files of the source. Jobs that write plan again when they miss a file. */
async function readersOf(clone: Table, source: Store): Promise<string[]> {
  // A job that makes the clone has committed by the time that it ends, so the jobs are read first.
  const jobs = await readStagedJobs(clone.store, Date.now());
  const latest = await readLatest(clone);
  if (!latest) {
    return jobs.some(({ operation, confirmed }) => confirmed && operation === 'clone')
      ? ['the job that is making it']
      : [];
  }
  const [tags, branches] = await Promise.all([readTags(clone.store), readBranches(clone.store)]);
  const inBranches = await branchManifests(clone.store, branches);
  const parts: [string, string[]][] = [
    ['its latest version', [manifestPath(latest.snapshot.version, latest.naming)]],
    ...tags.flatMap(({ name, branch, version }): typeof parts =>
      branch ? [] : [[`its tag ${name}`, [manifestPath(version, latest.naming)]]],
    ),
    ...branches.map(({ name, metadata }): [string, string[]] => [
      metadata[URI_KEY] ? `its clone ${metadata[URI_KEY]}` : `its branch ${name}`,
      inBranches.filter((path) => path.startsWith(`${TREE}/${name}/`)),
    ]),
    ['a running scan of it', jobs.flatMap(({ operation, pins }) => (operation === 'scan' ? pins : []))],
  ];
  const readers = new Set<string>();
  for (const [part, paths] of parts) {
    await forEachManifest(clone, paths, (snapshot) => readsFrom(snapshot, source) && readers.add(part));
  }
  return [...readers];
}

/** A hold is a branch, so users can tag it, start a branch from it, or name one whose folder lies in the hold's. */
async function restingOn(source: Store, holds: readonly Hold[]): Promise<string[]> {
  const [tags, branches] = await Promise.all([readTags(source), readBranches(source)]);
  const isHold = (branch?: string | null): boolean => holds.some(({ name }) => name === branch);
  return [
    ...tags.filter(({ branch }) => isHold(branch)).map(({ name }) => `the source's tag ${name}`),
    ...branches
      .filter(({ name, parentBranch }) => isHold(parentBranch) || (name.includes('/') && isHold(name.split('/')[0])))
      .map(({ name }) => `the source's branch ${name}`),
  ];
}

/** A hold also keeps what the source borrows, through the source's own hold. Those tables' bases have lower ids. */
function readsFrom(snapshot: Snapshot, source: Store): boolean {
  const bases = snapshot.manifest.bases.map((base) => ({ ...base, uri: parseLocation(base.uri).uri }));
  const sourceId = Math.max(...bases.filter(({ uri }) => uri === source.uri).map(({ id }) => id));
  const roots = [source, ...bases.filter(({ id, isTableRoot }) => isTableRoot && id < sourceId)];
  const used = basesInUse(snapshot);
  return bases.some(({ id, uri }) => used.has(id) && roots.some((root) => isUnder(uri, root.uri)));
}
