// Plans and commits the replacement of some segments of an index by new ones.
import type { TableWithBases } from '../../lance/bases.js';
import type { Change } from '../../lance/commit/commit.js';
import type { Imports } from '../../lance/commit/imports.js';
import type { Fragment, Segment } from '../../lance/format/lance_pb.js';
import { readIndices, storedCoverage, type Index, type Indices, type LiveSegment } from '../../lance/indices.js';
import { REUSE_INDEX, stepsNeededBy } from '../../lance/reuse.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { stillMatching, type BuiltSegment } from './segment.js';
import { segmentsWithStaleEntries } from './stale.js';

export interface Swap {
  index: string;
  /** The index's segments when the swap was planned. Missing if the new ones replace whatever has the name. */
  basis?: string[];
  /** The segments to drop. The new ones cover all that these did. */
  replaces: string[];
}

export interface ReadySwap extends Swap {
  built: BuiltSegment[];
  /** A segment that no longer matches the table is left out, and does not hold back the others. */
  piecemeal?: true;
}

/**
 * What it takes to cover `uncovered` and to rebuild `segments`: those and any with stale entries are replaced, and all
 * their fragments are indexed anew.
 */
export async function planSwap(
  table: TableWithBases,
  latest: Snapshot,
  indices: Indices,
  index: Index,
  wanted: { uncovered: readonly Fragment[]; segments?: readonly LiveSegment[] },
): Promise<{ swap: Swap; replaced: LiveSegment[] }> {
  const stale = await segmentsWithStaleEntries(table, latest, indices, index, wanted.uncovered);
  const replaced = [...new Set([...(wanted.segments ?? []), ...stale])];
  const swap = { index: index.name, basis: index.segments.map(({ id }) => id), replaces: replaced.map(({ id }) => id) };
  return { swap, replaced };
}

/** The swaps whose tasks all finished, with their segments. */
export function readySwaps(
  swaps: readonly Swap[],
  tasks: readonly { index: string; built?: BuiltSegment }[],
): ReadySwap[] {
  return swaps.flatMap((swap) => {
    const built = tasks.filter(({ index }) => index === swap.index).map((task) => task.built);
    return built.every((each) => each !== undefined) ? { ...swap, built } : [];
  });
}

/**
 * One version with each swap that still holds. It also drops those indices' segments that cover nothing any more, and
 * the reuse index once no segment needs it.
 */
export async function swapChange(
  table: TableWithBases,
  latest: Snapshot,
  imports: Imports,
  swaps: readonly ReadySwap[],
): Promise<{ change?: Change; applied: string[]; segmentsAdded: number }> {
  const { all, reuseSteps } = await readIndices(table, latest);
  const [added, removed, applied]: [Segment[], Segment[], string[]] = [[], [], []];
  for (const swap of swaps) {
    const index = all.find(({ name }) => name === swap.index);
    const built = await stillMatching(table, swap.built, latest);
    if ((built.length < swap.built.length && !swap.piecemeal) || !holds({ ...swap, built }, index)) continue;
    const current = index?.segments ?? [];
    const going = current.filter(
      ({ id, fragments }) => !swap.basis || swap.replaces.includes(id) || fragments.length === 0,
    );
    // An index without a segment would lose its definition.
    if (built.length === 0 && going.length === current.length) going.pop();
    const inOrder = built.toSorted((left, right) => left.fragmentIds[0]! - right.fragmentIds[0]!);
    added.push(...inOrder.map(({ staged }) => imports.segment(staged)));
    removed.push(...going.map(({ segment }) => segment));
    applied.push(swap.index);
  }
  if (added.length + removed.length === 0) return { applied, segmentsAdded: 0 };

  const staying = all
    .flatMap(({ segments }) => segments.map(({ segment }) => segment))
    .filter((each) => !removed.includes(each));
  // It is never shortened: Lance fails a compaction for good that meets a new reuse entry beside other index changes.
  const needsReuse = (each: Segment) => stepsNeededBy(each, storedCoverage(latest, each), reuseSteps).length > 0;
  if (reuseSteps.length > 0 && !staying.some(needsReuse)) {
    removed.push(latest.segments.find(({ name }) => name === REUSE_INDEX)!);
  }
  const next = latest.with({ segments: [...latest.segments.filter((each) => !removed.includes(each)), ...added] });
  const change: Change = { next, operation: { case: 'createIndex', value: { added, removed } } };
  return { change, applied, segmentsAdded: added.length };
}

function holds({ basis, replaces, built }: ReadySwap, index: Index | undefined): boolean {
  if (!basis) return true;
  const current = index?.segments ?? [];
  const covering = new Set(built.flatMap(({ fragmentIds }) => fragmentIds));
  // Lance's own commits drop segments that cover nothing, but always leave an index one.
  const sameIndex = current.every(({ id }) => basis.includes(id)) && current.length > 0 === basis.length > 0;
  return (
    sameIndex &&
    current.every(({ id, fragments }) =>
      fragments.every((fragment) => covering.has(fragment.id) === replaces.includes(id)),
    )
  );
}
