// Index work that a compaction does in rounds of its own.
import type { TableWithBases } from '../../lance/bases.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { isRanked, type Index, type Indices, type LiveSegment } from '../../lance/indices.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { segmentsWithStaleEntries } from '../indices/stale.js';
import { planSwap, type Swap } from '../indices/swap.js';
import { recipeLike, segmentTask, type SegmentTask } from '../indices/tasks.js';
import { byId } from '../job/runs.js';

/** Fragments that are to end up in one new segment of an index. */
export interface Joining {
  index: Index;
  fragments: readonly Fragment[];
}

/**
 * The groups to index before they are rewritten, because a segment may hold old entries for a fragment that left its
 * bitmap. Once that fragment is gone, nothing masks them, and they take the places of real rows in ranked answers.
 */
export async function staleJoinings(
  table: TableWithBases,
  latest: Snapshot,
  indices: Indices,
  groups: readonly Fragment[][],
): Promise<Joining[]> {
  if (latest.stableRowIds) return [];
  const joinings: Joining[] = [];
  for (const index of indices.all.filter(({ kind }) => isRanked(kind))) {
    if (!recipeLike(index)) continue;
    const isUncovered = ({ id }: Fragment): boolean => !index.segmentOf.has(id);
    const stale = await segmentsWithStaleEntries(table, latest, indices, index, groups.flat().filter(isUncovered));
    if (stale.length === 0) continue;
    joinings.push(...groups.filter((group) => group.some(isUncovered)).map((fragments) => ({ index, fragments })));
  }
  return joinings;
}

/** Rebuilds each segment that holds some of the fragments, so that one segment holds all of them. */
export async function planJoinings(
  table: TableWithBases,
  latest: Snapshot,
  indices: Indices,
  joinings: readonly Joining[],
): Promise<{ swaps: Swap[]; tasks: SegmentTask[] }> {
  const [swaps, tasks]: [Swap[], SegmentTask[]] = [[], []];
  for (const index of new Set(joinings.map((joining) => joining.index))) {
    // Joinings that share a segment become one.
    let runs: Set<Fragment>[] = [];
    const segments = new Set<LiveSegment>();
    for (const { fragments } of joinings.filter((joining) => joining.index === index)) {
      const touched = [...new Set(fragments.flatMap(({ id }) => index.segmentOf.get(id) ?? []))];
      const all = [...fragments, ...touched.flatMap((live) => live.fragments)];
      const sharing = runs.filter((run) => all.some((fragment) => run.has(fragment)));
      runs = [
        ...runs.filter((run) => !sharing.includes(run)),
        new Set([...all, ...sharing.flatMap((run) => [...run])]),
      ];
      for (const live of touched) segments.add(live);
    }
    const uncovered = runs.flatMap((run) => [...run]).filter(({ id }) => !index.segmentOf.has(id));
    const { swap, replaced } = await planSwap(table, latest, indices, index, { uncovered, segments: [...segments] });
    const stale = replaced.filter((live) => !segments.has(live) && live.fragments.length > 0);
    const order = { index: index.name, fieldId: index.fieldIds[0]!, recipe: recipeLike(index)! };
    swaps.push(swap);
    tasks.push(...[...runs.map(byId), ...stale.map((live) => live.fragments)].map((run) => segmentTask(order, run)));
  }
  return { swaps, tasks };
}
