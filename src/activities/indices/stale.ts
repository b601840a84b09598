// A segment's bitmap does not filter its entries. When rows change in place, Lance only takes their fragment out of the
// bitmap; once another segment covers that fragment, the old entries answer again. So whoever covers a fragment has to
// replace the segments that may still hold entries for its rows.
import type { TableWithBases } from '../../lance/bases.js';
import { sameFields } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { segmentId, type Naming } from '../../lance/format/paths.js';
import { storedCoverage, type Index, type Indices, type LiveSegment } from '../../lance/indices.js';
import { lastUpdateVersion } from '../../lance/row-ids.js';
import { withDescendants } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { readVersion, versionNames, type VersionName } from '../../lance/versions.js';
import { collect } from '../../storage/store.js';

/** The segments that may hold old entries for rows of `uncovered`. It errs towards naming too many. */
export async function segmentsWithStaleEntries(
  table: TableWithBases,
  latest: Snapshot,
  { reuseSteps }: Indices,
  index: Index,
  uncovered: readonly Fragment[],
): Promise<LiveSegment[]> {
  if (uncovered.length === 0) return [];
  // With stable row ids an updated row keeps its id wherever it goes, and Lance stamps each update.
  const updatedAt = uncovered.reduce((last, fragment) => Math.max(last, lastUpdateVersion(fragment)), 0);
  if (latest.stableRowIds && index.kind?.holdsRowIds) {
    return index.segments.filter(({ segment }) => segment.tableVersion < updatedAt);
  }

  // The reuse index leads old entries into a compacted fragment, covered or not.
  const ids = new Set(uncovered.map(({ id }) => id));
  const movedAt = reuseSteps.findLast(({ groups }) =>
    groups.some(({ outputs }) => outputs.some(({ id }) => ids.has(id))),
  );
  const fieldIds = withDescendants(latest, index.fieldIds);
  const history = new History(table);
  const stale: LiveSegment[] = [];
  for (const live of index.segments) {
    const led = movedAt !== undefined && live.segment.tableVersion <= movedAt.tableVersion;
    if (led || (await mayHaveLost(history, latest, live, uncovered, fieldIds))) stale.push(live);
  }
  return stale;
}

async function mayHaveLost(
  history: History,
  latest: Snapshot,
  live: LiveSegment,
  uncovered: readonly Fragment[],
  fieldIds: number[],
): Promise<boolean> {
  const builtOn = await history.read(Number(live.segment.tableVersion));
  const highest = [...live.coverage].reduce((most, id) => Math.max(most, id), -1);
  const suspect = uncovered.some((fragment) => {
    const then = builtOn?.fragmentsById.get(fragment.id);
    if (then) return !sameFields(then, fragment, fieldIds);
    // Lance can extend a segment beyond the version that it names, so the fragment itself has to tell.
    const rewritten = fragment.files.slice(1).some((file) => file.fieldIds.some((id) => fieldIds.includes(id)));
    return rewritten || fragment.id < highest;
  });
  if (!suspect) return false;
  const first = await history.firstWith(live.id);
  const born = first?.segments.find((segment) => segmentId(segment) === live.id);
  if (!first || !born) return true;
  // It has lost nothing if its bitmap is the one that it was committed with. A commit can drop what changed during the
  // build, but such a fragment was in the version that it was built on.
  const changedDuringBuild =
    !builtOn || uncovered.some(({ id }) => id < builtOn.nextFragmentId && changed(builtOn, latest, id, fieldIds));
  return changedDuringBuild || storedCoverage(first, born).join() !== storedCoverage(latest, live.segment).join();
}

function changed(before: Snapshot, after: Snapshot, fragmentId: number, fieldIds: number[]): boolean {
  const then = before.fragmentsById.get(fragmentId);
  return then !== undefined && !sameFields(then, after.fragmentsById.get(fragmentId)!, fieldIds);
}

/** The versions that cleanup has left. */
class History {
  #names: Promise<VersionName[]> | undefined;

  constructor(readonly table: TableWithBases) {}

  async read(version: number): Promise<Snapshot | undefined> {
    const read = async (naming: Naming) => (await readVersion(this.table, { version, naming }))?.snapshot;
    return (await read('v2')) ?? read('v1');
  }

  /** The version that added the segment, if that and the one before it are still there. */
  async firstWith(id: string): Promise<Snapshot | undefined> {
    const versions = (await (this.#names ??= collect(versionNames(this.table)))).map(({ version }) => version);
    versions.sort((left, right) => left - right);
    let [low, high] = [0, versions.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      const listed = (await this.read(versions[middle]!))?.segments.some((segment) => segmentId(segment) === id);
      [low, high] = listed ? [low, middle] : [middle + 1, high];
    }
    return versions[low - 1] === versions[low]! - 1 ? this.read(versions[low]!) : undefined;
  }
}
