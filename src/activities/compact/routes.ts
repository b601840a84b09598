// How each index gets through the rewrite of a group of fragments.
import type { CompactOptions } from '../../contract/compact.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import type { Index, LiveSegment } from '../../lance/indices.js';
import type { Snapshot } from '../../lance/snapshot.js';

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
  all: readonly Index[],
  group: readonly Fragment[],
  options: CompactOptions,
): Route {
  const touched = overlaps(all, group);
  const ids = new Set(group.map(({ id }) => id));
  // Segments that end with their fragments are replaced in one build, where merging first would leave a reuse step too.
  const endHere =
    !snapshot.stableRowIds &&
    touched.some(({ crossing }) => crossing) &&
    touched.every(({ segments }) => segments.every(({ fragments }) => fragments.every(({ id }) => ids.has(id))));
  const carriable = endHere ? [] : touched.filter(({ index }) => canCarry(snapshot, all, index, options));
  return {
    carried: carriable.filter(({ crossing }) => !crossing),
    misaligned: carriable.filter(({ crossing }) => crossing),
    rebuilt: touched.filter((overlap) => !carriable.includes(overlap)),
  };
}
