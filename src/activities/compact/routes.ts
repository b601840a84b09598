// How each index gets through the rewrite of a group of fragments.
import type { CompactOptions } from '../../contract/compact.js';
import { MAX_FRAGMENT_ROWS } from '../../contract/write.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { storedCoverage, type Index, type Indices, type LiveSegment } from '../../lance/indices.js';
import { stepsNeededBy } from '../../lance/reuse.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { isCheapBeside } from '../indices/upkeep.js';
import { sum } from '../job/operation.js';
import { isRemappable } from './remap.js';

/** About how many rows are remapped in the time that one is indexed, at the least. */
const REMAP_ADVANTAGE = 10;
const MOST_DEAD_SHARE = 0.1;

export interface RouteOptions extends CompactOptions {
  neverRemap?: boolean;
}

/** How an index lies on a group. */
export interface Overlap {
  index: Index;
  segments: LiveSegment[];
  /** More than one segment, or a segment and no segment, cover the group. */
  crossing: boolean;
}

export interface Route {
  /** Indices whose one segment follows the rows: by their stable ids, or through the fragment reuse index. */
  carried: Overlap[];
  /** Indices whose one segment gets the new row addresses. */
  remapped: Overlap[];
  /** Indices that get a new segment over the rewritten rows. */
  rebuilt: Overlap[];
  /** Indices that can be carried only once a single segment covers the group. */
  misaligned: Overlap[];
}

/** The reuse index applies to every index of a table, so all of them have to read right through it. */
export function canCarry(snapshot: Snapshot, all: readonly Index[], index: Index, options: CompactOptions): boolean {
  if (snapshot.stableRowIds) return index.kind?.holdsRowIds === true;
  return options.deferIndexRemap && all.every(({ kind }) => kind?.readsThroughReuse);
}

export function overlaps(all: readonly Index[], group: readonly Fragment[]): Overlap[] {
  return all.flatMap((index) => {
    const covering = new Set(group.map(({ id }) => index.segmentOf.get(id)));
    const segments = [...covering].filter((segment) => segment !== undefined);
    return segments.length > 0 ? { index, segments, crossing: covering.size > 1 } : [];
  });
}

export function routeOf(
  snapshot: Snapshot,
  indices: Indices,
  group: readonly Fragment[],
  options: RouteOptions,
): Route {
  const { all } = indices;
  const touched = overlaps(all, group);
  const ids = new Set(group.map(({ id }) => id));
  // Segments that end with their fragments are replaced in one build, where merging first would leave a reuse step too.
  const endHere =
    !snapshot.stableRowIds &&
    touched.some(({ crossing }) => crossing) &&
    touched.every(({ segments }) => segments.every(({ fragments }) => fragments.every(({ id }) => ids.has(id))));
  const carriable = endHere ? [] : touched.filter(({ index }) => canCarry(snapshot, all, index, options));
  const others = touched.filter((overlap) => !carriable.includes(overlap));
  const remapped = others.filter(
    ({ crossing, segments: [live] }) =>
      !crossing && !options.neverRemap && canRemap(snapshot, indices, live!) && paysToRemap(live!, group),
  );
  return {
    carried: carriable.filter(({ crossing }) => !crossing),
    misaligned: carriable.filter(({ crossing }) => crossing),
    remapped,
    rebuilt: others.filter((overlap) => !remapped.includes(overlap)),
  };
}

/** The files of a segment that reads through the reuse index hold addresses from before that. */
export function canRemap(snapshot: Snapshot, { reuseSteps }: Indices, { segment }: LiveSegment): boolean {
  return (
    !snapshot.stableRowIds &&
    isRemappable(segment) &&
    stepsNeededBy(segment, storedCoverage(snapshot, segment), reuseSteps).length === 0
  );
}

/** A remap passes over the whole segment, and keeps the entries of deleted rows, which a build drops. */
function paysToRemap(live: LiveSegment, group: readonly Fragment[]): boolean {
  const rows = sum(group, liveRows);
  const deleted = sum(group, ({ physicalRows }) => physicalRows) - rows;
  const clean = deleted === 0 || (deleted <= MOST_DEAD_SHARE * rows && !isCheapBeside(rows, 0));
  return clean && rows <= MAX_FRAGMENT_ROWS && isCheapBeside(live.rows, REMAP_ADVANTAGE * rows);
}
