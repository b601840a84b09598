import type { Fragment } from '../../lance/format/lance_pb.js';
import { readIndices, type Indices } from '../../lance/indices.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { recipeLike } from '../indices/tasks.js';
import { isCheapBeside } from '../indices/upkeep.js';
import type { Job } from '../job/job.js';
import { sum, type Round } from '../job/operation.js';
import { fragmentTask } from '../job/runs.js';
import { planJoinings, staleJoinings, type Joining } from './align.js';
import { planGroups, withinBudget } from './groups.js';
import { mostOutputs, type RewriteTask } from './rewrite.js';
import { routeOf } from './routes.js';
import { fragmentSizes, type SizeOf } from './sizes.js';
import type { CompactInput, CompactState, CompactTask } from './state.js';

/** The next stage, always from the latest version. Going on until that finds nothing leaves a second run no work. */
export async function planCompaction(
  job: Job<CompactInput>,
  latest: Snapshot,
  before: CompactState,
): Promise<Round<CompactState, CompactTask> | { state: CompactState }> {
  const { table, input } = job;
  const [indices, sizeOf] = await Promise.all([readIndices(table, latest), fragmentSizes(table, latest)]);
  const firstForeignId = before.firstForeignId ?? latest.nextFragmentId;
  const { groups, heldBackBy } = remainingGroups(input, latest, indices, sizeOf, { ...before, firstForeignId });
  const stage = input.dryRun ? groups : groups.slice(0, input.groupsPerCommit);
  const counts = { ...before.counts, heldBackBy };
  const state = { ...before, firstForeignId, counts, swaps: undefined, lastStage: stage.length === groups.length };

  const routes = stage.map((group) => routeOf(latest, indices, group, { ...input, neverRemap: state.neverRemap }));
  const joinings: Joining[] = routes.flatMap(({ misaligned }, at) =>
    misaligned.map(({ index }) => ({ index, fragments: stage[at]! })),
  );
  joinings.push(...(await staleJoinings(table, latest, indices, stage)));
  if (stage.length === 0) joinings.push(...healings(indices, state));
  if (joinings.length > 0 && !input.dryRun) {
    const { swaps, tasks } = await planJoinings(table, latest, indices, joinings);
    return {
      activity: 'merging index segments',
      tasks,
      state: { ...state, swaps, toHeal: stage.length > 0 ? state.toHeal : [] },
    };
  }
  if (stage.length === 0) return { state };

  const tasks = stage.map((group, at): RewriteTask => {
    const orders = routes[at]!.rebuilt.map(({ index }) => ({
      index: index.name,
      fieldId: index.fieldIds[0]!,
      recipe: recipeLike(index)!,
    }));
    const remaps = routes[at]!.remapped.map(({ index }) => index.name);
    const segments = orders.length + remaps.length > 0 ? { orders, remaps, firstFragmentId: 0 } : undefined;
    return { ...fragmentTask('rewrite', group), bytes: sum(group, sizeOf), segments };
  });
  const fullText = routes.flatMap(({ rebuilt }) => rebuilt.filter(({ index }) => index.kind?.type === 'fts'));
  const toHeal = [...new Set([...state.toHeal, ...fullText.flatMap(({ segments }) => segments.map(({ id }) => id))])];
  return {
    activity: 'rewriting fragments',
    tasks: input.dryRun ? tasks : await withReservedIds(job, tasks),
    state: { ...state, toHeal },
    tolerant: true,
  };
}

function remainingGroups(
  input: CompactInput,
  latest: Snapshot,
  indices: Indices,
  sizeOf: SizeOf,
  state: CompactState & { firstForeignId: number },
): { groups: Fragment[][]; heldBackBy: string[] } {
  const failed = new Set(state.failures.flatMap(({ fragmentIds }) => fragmentIds));
  const own = new Set(state.outputIds);
  const mayPurge = ({ id }: Fragment): boolean => id < state.firstForeignId && !failed.has(id);
  const mayMerge = (fragment: Fragment): boolean =>
    mayPurge(fragment) || (own.has(fragment.id) && !failed.has(fragment.id));
  const { groups, heldBackBy } = planGroups(latest, indices.all, sizeOf, input, { mayMerge, mayPurge });
  const budget = {
    fragments: (input.maxFragments ?? Infinity) - state.counts.fragmentsRemoved,
    bytes: (input.maxBytes ?? Infinity) - state.counts.bytesRead,
  };
  return { groups: withinBudget(groups, sizeOf, budget), heldBackBy };
}

function healings({ all }: Indices, { toHeal, counts }: CompactState): Joining[] {
  return all.flatMap((index) =>
    index.segments
      .filter(({ id, rows }) => toHeal.includes(id) && rows > 0 && isCheapBeside(rows, counts.rowsRewritten))
      .map(({ fragments }) => ({ index, fragments })),
  );
}

/** A retry gets the ids that its first attempt reserved; tasks that no longer fit in them wait for the next stage. */
async function withReservedIds(job: Job, tasks: RewriteTask[]): Promise<RewriteTask[]> {
  const count = sum(tasks, (task) => (task.segments ? mostOutputs(task) : 0));
  if (count === 0) return tasks;
  const reserved = await job.commit('reserve', (latest) => {
    const [first, end] = [latest.nextFragmentId, latest.nextFragmentId + count];
    const next = latest.with({ manifest: { maxFragmentId: end - 1 } });
    return {
      change: { next, operation: { case: 'reserve', value: { count } }, partial: true },
      receipt: { first, end },
    };
  });
  let nextId = reserved.first;
  return tasks.flatMap((task) => {
    if (!task.segments) return task;
    const firstFragmentId = nextId;
    nextId += mostOutputs(task);
    return nextId <= reserved.end ? { ...task, segments: { ...task.segments, firstFragmentId } } : [];
  });
}
