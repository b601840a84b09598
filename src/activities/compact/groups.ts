// Chooses which fragments are rewritten together. It reads nothing but its arguments.
import type { CompactOptions } from '../../contract/compact.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import type { Index } from '../../lance/indices.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { isCheapBeside } from '../indices/upkeep.js';
import { sum } from '../job/operation.js';
import { byId, smallestTier, splitRuns } from '../job/runs.js';
import { isRemappable } from './remap.js';
import { canCarry, overlaps } from './routes.js';
import type { SizeOf } from './sizes.js';

/** Lance opens all of a group's files at once. More fragments than this take a second pass. */
const MOST_GROUP_FRAGMENTS = 2048;

export interface Grouping {
  groups: Fragment[][];
  /** Indices of an unknown type that cover fragments which would otherwise be rewritten. */
  heldBackBy: string[];
}

export interface Scope {
  /** Fragments that may be merged with others. Defaults to all. */
  mayMerge?: (fragment: Fragment) => boolean;
  /** Fragments that may be rewritten for their deletions alone. Defaults to all. */
  mayPurge?: (fragment: Fragment) => boolean;
}

export function planGroups(
  snapshot: Snapshot,
  indices: readonly Index[],
  sizeOf: SizeOf,
  options: CompactOptions,
  { mayMerge = () => true, mayPurge = () => true }: Scope = {},
): Grouping {
  const load = (fragments: readonly Fragment[]): number[] => [
    sum(fragments, liveRows) / options.targetRows,
    sum(fragments, sizeOf) / options.targetBytes,
    fragments.length / MOST_GROUP_FRAGMENTS,
  ];
  const isSmall = (fragments: readonly Fragment[]): boolean => Math.max(...load(fragments)) <= 0.5;
  // Lance makes the same comparison, in single precision, before it rewrites a lone fragment.
  const needsPurge = (fragment: Fragment): boolean =>
    Math.fround((fragment.deletions?.count ?? 0) / fragment.physicalRows) > Math.fround(options.deletionThreshold) &&
    mayPurge(fragment);

  const small = snapshot.fragments.filter((fragment) => isSmall([fragment]) && mayMerge(fragment));
  const merging = new Set(options.tiered ? smallestTier(small, liveRows) : small);
  const wanted = snapshot.fragments.filter((fragment) => merging.has(fragment) || needsPurge(fragment));
  const worthwhile = (group: Fragment[]): boolean => group.length > 1 || group.some(needsPurge);
  const unknown = worthwhile(wanted)
    ? overlaps(
        indices.filter(({ kind }) => !kind),
        wanted,
      ).map(({ index }) => index)
    : [];
  const candidates = wanted.filter(({ id }) => !unknown.some(({ segmentOf }) => segmentOf.has(id)));

  // Within one segment of each index, rows are rewritten without being indexed again.
  const carried = indices.filter((index) => canCarry(snapshot, indices, index, options));
  const following = indices.filter(
    (index) => carried.includes(index) || index.segments.some(({ segment }) => isRemappable(segment)),
  );
  const bySegments = new Map<string, Fragment[]>();
  for (const fragment of candidates) {
    const key = following.map(({ segmentOf }) => segmentOf.get(fragment.id)?.id).join();
    if (!bySegments.get(key)?.push(fragment)) bySegments.set(key, [fragment]);
  }
  const runs = [...bySegments.values()].flatMap((fragments) => splitRuns(fragments, (fragment) => load([fragment])));

  // What would still be small is joined across segments, unless that means re-indexing far more than it rewrites.
  const leftovers = runs.filter(isSmall);
  const leftoverRows = sum(leftovers.flat(), liveRows);
  const joinable = new Set(
    leftovers.filter((run) =>
      overlaps(carried, run).every(({ segments }) => isCheapBeside(segments[0]!.rows, leftoverRows)),
    ),
  );
  const joined = splitRuns([...joinable].sort(byFirstId), load).map((parts) => byId(parts.flat()));
  const groups = [...runs.filter((run) => !joinable.has(run)), ...joined].filter(worthwhile).sort(byFirstId);
  return { groups, heldBackBy: unknown.map(({ name }) => name) };
}

/** The first groups that fit, the last one cut short. */
export function withinBudget(
  groups: Fragment[][],
  sizeOf: SizeOf,
  budget: { fragments: number; bytes: number },
): Fragment[][] {
  let { fragments, bytes } = budget;
  return groups.flatMap((group) => {
    let [count, size] = [0, 0];
    while (count < Math.min(group.length, fragments) && size + sizeOf(group[count]!) <= bytes)
      size += sizeOf(group[count++]!);
    if (count < Math.min(group.length, 2)) return [];
    [fragments, bytes] = [fragments - count, bytes - size];
    return [group.slice(0, count)];
  });
}

function byFirstId([left]: Fragment[], [right]: Fragment[]): number {
  return left!.id - right!.id;
}
