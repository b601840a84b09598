// Decides what an index needs: new rows covered, small segments merged, stale or deferred ones rebuilt, or retraining.
import type { TableWithBases } from '../../lance/bases.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { storedCoverage, type Index, type Indices, type LiveSegment } from '../../lance/indices.js';
import { stepsNeededBy } from '../../lance/reuse.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { sum } from '../job/operation.js';
import { byId, smallestTier } from '../job/runs.js';
import type { Recipe } from './segment.js';
import { planSwap, type Swap } from './swap.js';
import { recipeLike, rowsPerSegment, segmentRuns } from './tasks.js';
import { partitionsFor, readPartitions, rowsToTrain, vectorSettings } from './vector.js';
import type { Settings } from './settings.js';

/** Every query that loads an index also loads the reuse index, so it is drained beyond either of these. */
const COSTLY_REUSE = { steps: 8, rows: 8_000_000 };
/** A model is outgrown when a fresh one would have this many times its partitions. */
const OUTGROWN = 4;
/** The share of a segment's fragments that may be gone before it is rebuilt whatever its size. */
const MOST_STALE_SHARE = 0.25;

export interface UpkeepOptions {
  segmentRows?: number;
  numIndicesToMerge?: number;
  drainReuseIndex: boolean;
}

export interface Upkeep {
  swap: Swap;
  /** The fragments of each new segment. */
  runs: Fragment[][];
  /** `settings` if the index is trained anew. */
  recipe: Recipe;
}

/** Whether re-indexing `rows` is small beside work on `workRows` that is done anyway. */
export function isCheapBeside(rows: number, workRows: number): boolean {
  return rows <= Math.max(4 * workRows, 65_536);
}

/** `undefined` if the index needs nothing. */
export async function planUpkeep(
  table: TableWithBases,
  latest: Snapshot,
  indices: Indices,
  index: Index,
  options: UpkeepOptions,
): Promise<Upkeep | undefined> {
  const segmentRows = rowsPerSegment(index.kind!.type, options.segmentRows);
  const uncovered = latest.fragments.filter(({ id }) => !index.segmentOf.has(id));
  const like = recipeLike(index);
  const settings = uncovered.length > 0 ? await settingsToRetrain(table, latest, index, like) : undefined;
  if (settings) {
    const { swap } = await planSwap(table, latest, indices, index, { uncovered: [], segments: index.segments });
    return { swap, runs: segmentRuns(latest.fragments, segmentRows), recipe: { settings } };
  }
  if (!like) return undefined;

  const segments = new Set([
    ...toMerge(index, uncovered, { ...options, segmentRows }),
    ...toDrain(latest, indices, index, options),
  ]);
  if (uncovered.length + segments.size === 0) return undefined;
  for (const live of toHeal(index, sum(uncovered, liveRows))) segments.add(live);
  const { swap, replaced } = await planSwap(table, latest, indices, index, { uncovered, segments: [...segments] });
  const fragments = byId([...uncovered, ...replaced.flatMap((live) => live.fragments)]);
  return { swap, runs: segmentRuns(fragments, segmentRows), recipe: like };
}

function toMerge(
  index: Index,
  uncovered: readonly Fragment[],
  { segmentRows, numIndicesToMerge }: UpkeepOptions & { segmentRows: number },
): LiveSegment[] {
  const live = index.segments.filter(({ fragments }) => fragments.length > 0);
  const newRows = { rows: sum(uncovered, liveRows) };
  const small = [...live, newRows].filter(({ rows }) => rows > 0 && rows <= segmentRows / 2);
  const chosen =
    numIndicesToMerge === undefined
      ? smallestTier(small, ({ rows }) => rows).filter((each): each is LiveSegment => each !== newRows)
      : live.slice(Math.max(live.length - numIndicesToMerge, 0));
  const merged = segmentRuns(byId([...uncovered, ...chosen.flatMap(({ fragments }) => fragments)]), segmentRows);
  return merged.length < chosen.length + segmentRuns(uncovered, segmentRows).length ? chosen : [];
}

function toDrain(latest: Snapshot, { reuseSteps }: Indices, index: Index, options: UpkeepOptions): LiveSegment[] {
  const rows = sum(
    reuseSteps.flatMap(({ groups }) => groups.flatMap(({ sources }) => sources)),
    (each) => each.physicalRows,
  );
  if (!options.drainReuseIndex && reuseSteps.length < COSTLY_REUSE.steps && rows < COSTLY_REUSE.rows) return [];
  return index.segments.filter(
    ({ segment, fragments }) =>
      fragments.length > 0 && stepsNeededBy(segment, storedCoverage(latest, segment), reuseSteps).length > 0,
  );
}

/** Lance masks the entries of a gone fragment by its id in the bitmap, so the id can only go with a rebuild. */
function toHeal(index: Index, newRows: number): LiveSegment[] {
  return index.segments.filter(({ coverage, fragments, rows }) => {
    const staleShare = 1 - fragments.length / coverage.size;
    return staleShare > MOST_STALE_SHARE || (staleShare > 0 && isCheapBeside(rows, newRows));
  });
}

/** Set for a vector index that was never trained and now can be, or whose table has far outgrown its model. */
async function settingsToRetrain(
  table: TableWithBases,
  latest: Snapshot,
  index: Index,
  like: Recipe | undefined,
): Promise<Settings | undefined> {
  if (!index.kind?.vector) return undefined;
  const rows = sum(latest.fragments, liveRows);
  const settings = vectorSettings(index.segments[0]!.segment);
  const model = index.segments.find(({ id }) => like && 'like' in like && id === like.like);
  if (!model) return rows >= rowsToTrain(settings) ? settings : undefined;
  const wanted = partitionsFor(settings, rows);
  const outgrown = wanted > OUTGROWN && wanted > OUTGROWN * (await readPartitions(table, latest, model.segment));
  return outgrown ? settings : undefined;
}
