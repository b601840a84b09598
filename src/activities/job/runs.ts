import { fileBytes, liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { fragmentsLabel, sum, type Task } from './operation.js';

/**
 * Cuts items into as few contiguous runs as fit, of about equal size. An item that is too large is a run alone.
 *
 * @param load The item's share of each of a run's limits, where 1 is a full run.
 */
export function splitRuns<T>(items: readonly T[], load: (item: T) => number[]): T[][] {
  const loads = items.map(load);
  const startsFor = (capacity: number): number[] => {
    const starts: number[] = [];
    let totals: number[] = [];
    loads.forEach((shares, at) => {
      const fits = at > 0 && shares.every((share, limit) => totals[limit]! + share <= capacity + 1e-9);
      if (fits) shares.forEach((share, limit) => (totals[limit]! += share));
      else [totals, starts[starts.length]] = [[...shares], at];
    });
    return starts;
  };
  // Filling runs to the brim leaves a small last one. The least capacity that needs no more runs evens them out.
  let best = startsFor(1);
  for (let [low, high, step] = [0, 1, 0]; step < 10 && best.length > 1; step++) {
    const starts = startsFor((low + high) / 2);
    if (starts.length > best.length) low = (low + high) / 2;
    else [best, high] = [starts, (low + high) / 2];
  }
  return best.map((start, at) => items.slice(start, best[at + 1]));
}

const TIER_ITEMS = 4;

/**
 * The smallest items, as far as merging them pays: at least four, none larger than the others together. So a row is
 * rewritten only when its unit at least doubles. Of sizes 80, 20, 20, 20, 5 the last four merge; another 20 takes in
 * the 80.
 */
export function smallestTier<T>(items: readonly T[], size: (item: T) => number): T[] {
  const ascending = items.toSorted((left, right) => size(left) - size(right));
  let [count, total] = [0, 0];
  ascending.forEach((item, at) => {
    if (at + 1 >= TIER_ITEMS && size(item) <= total) count = at + 1;
    total += size(item);
  });
  const chosen = new Set(ascending.slice(0, count));
  return items.filter((item) => chosen.has(item));
}

/** The common part of a task that reads these fragments. */
export function fragmentTask(what: string, fragments: readonly Fragment[]): Task & { fragmentIds: number[] } {
  const fragmentIds = fragments.map(({ id }) => id);
  const label = fragments.length > 0 ? `${what} ${fragmentsLabel(fragmentIds)}` : `${what} no fragments`;
  return { label, fragmentIds, rows: sum(fragments, liveRows), bytes: sum(fragments, fileBytes) };
}

export function byId(fragments: Iterable<Fragment>): Fragment[] {
  return [...fragments].sort((left, right) => left.id - right.id);
}
