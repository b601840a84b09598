// A segment's bitmap does not filter its entries. When rows change in place, Lance only takes their fragment out of the
// bitmap; once another segment covers that fragment, the old entries answer again. So whoever covers a fragment has to
// replace the segments that may still hold entries for its rows.
import { LRUCache } from 'lru-cache';
import type { TableWithBases } from '../../lance/bases.js';
import { liveRows, sameFields } from '../../lance/format/fragment.js';
import type { Fragment, ReuseHistory_Step, Segment } from '../../lance/format/lance_pb.js';
import { segmentId } from '../../lance/format/paths.js';
import { isRanked, storedCoverage, type Index, type Indices, type LiveSegment } from '../../lance/indices.js';
import { translateCoverage } from '../../lance/reuse.js';
import { firstCreationVersion, lastUpdateVersion } from '../../lance/row-ids.js';
import { withDescendants } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { operationOf, readVersion, versionNames, type StoredVersion, type VersionName } from '../../lance/versions.js';
import { collect } from '../../storage/store.js';
import { sum } from '../job/operation.js';

/** The indices of one plan mostly ask for the same versions. */
const histories = new WeakMap<Indices, History>();

/**
 * The segments that may hold old entries for rows of `uncovered`, or entries that are masked only while some fragment is
 * not covered. It errs towards naming too many.
 */
export async function segmentsWithStaleEntries(
  table: TableWithBases,
  latest: Snapshot,
  indices: Indices,
  index: Index,
  uncovered: readonly Fragment[],
): Promise<LiveSegment[]> {
  if (uncovered.length === 0) return [];
  // With stable row ids a row keeps its id wherever it goes, and so its entries follow it.
  const followsRows = latest.stableRowIds && index.kind?.holdsRowIds === true;
  const updatedAt = uncovered.reduce((last, each) => Math.max(last, followsRows ? lastUpdateVersion(each) : 0), 0);
  // The reuse index leads old entries into a compacted fragment, covered or not.
  const ids = new Set(uncovered.map(({ id }) => id));
  const movedAt = indices.reuseSteps.findLast(({ groups }) =>
    groups.some(({ outputs }) => outputs.some(({ id }) => ids.has(id))),
  );
  const fieldIds = withDescendants(latest, index.fieldIds);
  const history = histories.get(indices) ?? new History(table, await collect(versionNames(table)), latest);
  histories.set(indices, history);
  const stale: LiveSegment[] = [];
  const shedding = new Map<string, boolean>();
  for (const live of index.segments) {
    const { segment } = live;
    const led = movedAt !== undefined && segment.tableVersion <= movedAt.tableVersion;
    if (
      led ||
      segment.tableVersion < updatedAt ||
      (await mayHaveHeld(history, latest, segment, uncovered, { fieldIds, followsRows })) ||
      (isRanked(index.kind) && (await hasShedRows(history, latest, segment, indices.reuseSteps, shedding)))
    ) {
      stale.push(live);
    }
  }
  return stale;
}

/**
 * Only history tells: a replaced file leaves no trace in its fragment, `update_columns` stamps no row, and Lance extends
 * segments beyond the version that they name.
 */
async function mayHaveHeld(
  history: History,
  listedIn: Snapshot,
  segment: Segment,
  uncovered: readonly Fragment[],
  index: { fieldIds: number[]; followsRows: boolean },
): Promise<boolean> {
  const first = await history.firstWith(segment, listedIn);
  const listed = first.segments.find((each) => segmentId(each) === segmentId(segment))!;
  const coveredAtFirst = new Set(storedCoverage(first, listed));
  if (uncovered.some(({ id }) => coveredAtFirst.has(id))) return true;

  const before = await history.read(first.version - 1);
  const operation = before && (await history.operationOf(first.version));
  // A restore brings a segment back without its past.
  if (operation === 'restore') return true;

  // A segment that came with a compaction is a remapped one, and holds what that did.
  const sources = before?.fragments.filter(({ id }) => !first.fragmentsById.has(id)) ?? [];
  if (before && sources.length > 0) {
    if (operation !== 'rewrite') return true;
    const older = uncovered.filter(({ id }) => before.fragmentsById.has(id));
    const hasOutput = uncovered.some(({ id }) => first.fragmentsById.has(id) && !before.fragmentsById.has(id));
    for (const origin of replacedIn(first, before, segment)) {
      // Lance also remaps the entries of sources that had left the bitmap.
      const covered = new Set(storedCoverage(before, origin));
      const suspects = hasOutput ? [...older, ...sources.filter(({ id }) => !covered.has(id))] : older;
      if (suspects.length > 0 && (await mayHaveHeld(history, before, origin, suspects, index))) return true;
    }
    return false;
  }

  const { fieldIds, followsRows } = index;
  const builtOn = await history.read(Number(segment.tableVersion));
  return uncovered.some((fragment) => {
    const [then, atFirst] = [builtOn, first].map((snapshot) => snapshot?.fragmentsById.get(fragment.id));
    if (!atFirst) return followsRows && firstCreationVersion(fragment) <= first.version;
    // It may have left the bitmap during the build, or in a version that is gone. A restore brings back updated rows
    // with their old stamps.
    if (then) return !sameFields(then, atFirst, fieldIds);
    return !builtOn || !before || (followsRows && lastUpdateVersion(fragment) > 0);
  });
}

/**
 * Whether history shows that rows have left the segment without a trace in its bitmap by which Lance would mask them.
 * Also when those rows are gone, their entries take the places of real rows in ranked answers.
 */
async function hasShedRows(
  history: History,
  listedIn: Snapshot,
  segment: Segment,
  reuseSteps: readonly ReuseHistory_Step[],
  known: Map<string, boolean>,
): Promise<boolean> {
  const coverageIn = ({ segments }: Snapshot): Set<number> => {
    const listed = segments.find((each) => segmentId(each) === segmentId(segment))!;
    return translateCoverage(storedCoverage(listedIn, listed), reuseSteps);
  };
  const first = await history.firstWith(segment, listedIn);
  const [then, now] = [coverageIn(first), coverageIn(listedIn)];
  if (listedIn.stableRowIds) {
    const fragments = listedIn.pick(now);
    // Any deletion or gone fragment makes Lance mask all other row ids.
    const masked = fragments.length < now.size || fragments.some(({ deletions }) => deletions);
    return !masked && sum(fragments, liveRows) < sum(first.pick(then), liveRows);
  }
  if ([...then].some((id) => !now.has(id))) return true;

  const before = (await history.operationOf(first.version)) === 'rewrite' && (await history.read(first.version - 1));
  if (!before) return false;
  for (const origin of replacedIn(first, before, segment)) {
    const id = segmentId(origin);
    if (!known.has(id)) known.set(id, await hasShedRows(history, before, origin, reuseSteps, known));
    if (known.get(id)) return true;
  }
  return false;
}

/** The segments of this one's index that `version` no longer lists. */
function replacedIn(version: Snapshot, before: Snapshot, { name }: Segment): Segment[] {
  const remaining = new Set(version.segments.map(segmentId));
  return before.segments.filter((each) => each.name === name && !remaining.has(segmentId(each)));
}

/** The versions up to `latest` that cleanup has left. */
class History {
  readonly #names: Map<number, VersionName>;
  readonly #recent = new LRUCache<number, StoredVersion>({ max: 16 });
  readonly #operations = new Map<number, string | undefined>();

  constructor(
    readonly table: TableWithBases,
    names: VersionName[],
    latest: Snapshot,
  ) {
    const known = names.filter(({ version }) => version <= latest.version);
    this.#names = new Map(
      known.sort((left, right) => left.version - right.version).map((name) => [name.version, name]),
    );
  }

  async read(version: number): Promise<Snapshot | undefined> {
    return (await this.#stored(version))?.snapshot;
  }

  async operationOf(version: number): Promise<string | undefined> {
    if (!this.#operations.has(version)) {
      const stored = await this.#stored(version);
      this.#operations.set(version, stored && operationOf(stored));
    }
    return this.#operations.get(version);
  }

  /** The first that lists the segment. That is mostly just after the one that it names, so the search starts there. */
  async firstWith(segment: Segment, listedIn: Snapshot): Promise<Snapshot> {
    const versions = [...this.#names.keys()].filter(
      (version) => version > segment.tableVersion && version < listedIn.version,
    );
    let [first, low, high] = [listedIn, 0, versions.length];
    while (low < high) {
      const probe = Math.min(2 * low, (low + high) >> 1);
      const snapshot = await this.read(versions[probe]!);
      if (snapshot?.segments.some((each) => segmentId(each) === segmentId(segment))) [first, high] = [snapshot, probe];
      else low = probe + 1;
    }
    return first;
  }

  async #stored(version: number): Promise<StoredVersion | undefined> {
    const name = this.#names.get(version);
    if (name && !this.#recent.has(version)) this.#recent.set(version, await readVersion(this.table, name));
    return this.#recent.get(version);
  }
}
