// Takes fragments through the steps that end in their column files.
import pLimit from 'p-limit';
import { keepsDeletions } from '../../lance/deletions.js';
import { encodeBitmap } from '../../lance/format/bitmap.js';
import { decodeFragment, encodeFragment, sameDeletions, sameFields } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import type { Snapshot } from '../../lance/snapshot.js';
import type { Round, Task } from '../job/operation.js';
import { fragmentTask, splitRuns } from '../job/runs.js';
import { assertWritable, selectRows, writePatches, type Context } from './files.js';
import { callFunction, callTasks, savedPatches, type CallTask } from './function.js';
import { joinPatches } from './join.js';
import { addSqlColumns, isPlainSql, sqlPatches } from './sql.js';
import type { MergeJob, State, Work } from './state.js';
import { idsOf } from './target.js';

const TASK = { rows: 1_048_576, fragments: 100 };

export type FillTask = (Task & { kind: 'select' | 'write'; fragmentIds: number[] }) | (CallTask & { kind: 'call' });

/** What a task adds to the work on each of its fragments. */
export type FillOutput = [fragmentId: number, step: Omit<Work, 'basis'>][];

/** The next step of the fragments that are under way, if any are. */
export function planStep(job: MergeJob, latest: Snapshot, state: State): Round<State, FillTask> | undefined {
  const open = latest.fragments.filter(({ id }) => state.work[id] && !state.work[id].written);
  if (open.length === 0) return undefined;
  const inRuns = (kind: 'select' | 'write', activity: string, fragments: Fragment[]) => {
    const runs = splitRuns(fragments, ({ physicalRows }) => [physicalRows / TASK.rows, 1 / TASK.fragments]);
    // Only some columns are read.
    const tasks = runs.map((run) => fragmentTask(kind, run)).map((task) => ({ ...task, kind, bytes: 8 * task.rows }));
    return { activity, tasks, state };
  };
  const uncalled = state.call ? open.filter(({ id }) => !state.work[id]!.saved) : [];
  if (uncalled.length === 0) return inRuns('write', 'writing columns', open);
  const unselected = state.target!.filter ? uncalled.filter(({ id }) => !state.work[id]!.selected) : [];
  if (unselected.length > 0) return inRuns('select', 'selecting rows', unselected);
  const tasks = callTasks(job, state, uncalled).map((task) => ({ ...task, kind: 'call' as const }));
  return {
    activity: `calling ${job.input.function}`,
    tasks,
    state,
    handOver: true,
    taskQueue: job.input.functionTaskQueue,
  };
}

export async function runStep(job: MergeJob, task: FillTask, context: Context): Promise<FillOutput> {
  if (task.kind === 'call') {
    return [...(await callFunction(job, context, task))].map(([id, saved]) => [id, { saved: [saved] }]);
  }
  const { pinned, state } = context;
  const fragments = pinned.pick(task.fragmentIds);
  if (task.kind === 'select') {
    const selected = await selectRows(job, pinned, fragments, state.target!.filter);
    return fragments.map(({ id }) => {
      const offsets = selected.get(id);
      return [
        id,
        offsets ? { selected: Buffer.from(encodeBitmap(offsets)).toString('base64') } : { written: { rows: 0 } },
      ];
    });
  }
  const patches = state.call ? savedPatches : state.join ? joinPatches : sqlPatches;
  const written = isPlainSql(job, state.target!)
    ? await addSqlColumns(job, context, fragments)
    : await writePatches(job, context, fragments, patches(job, context, fragments));
  return [...written].map(([id, each]) => [id, { written: each }]);
}

/** The fragments of a task that was overtaken start again. */
export function afterStep(state: State, tasks: readonly { task: FillTask; output?: FillOutput }[]): State {
  const work = { ...state.work };
  for (const [id, step] of tasks.flatMap(({ output }) => output ?? [])) {
    work[id] = { ...work[id]!, ...step, saved: step.saved && [...(work[id]!.saved ?? []), ...step.saved] };
  }
  for (const id of tasks.flatMap(({ task, output }) => (output ? [] : task.fragmentIds!))) delete work[id];
  return { ...state, work };
}

export function untouched(latest: Snapshot, { work }: State): Fragment[] {
  return latest.fragments.filter(({ id }) => !work[id]);
}

/** Begins work on each fragment that has none. */
export function takeUp(job: MergeJob, latest: Snapshot, state: State): State {
  const work = { ...state.work };
  for (const fragment of untouched(latest, state)) {
    if (!isPlainSql(job, state.target!)) assertWritable(fragment);
    work[fragment.id] = { basis: basisOf(fragment) };
  }
  const { version, nextFragmentId } = latest;
  return { ...state, work, takenUp: { ...state.takenUp, version, nextFragmentId } };
}

/**
 * Keeps the work on fragments that have at most lost rows, or changed in columns that the job does not read.
 *
 * @param checked A version for which that is known already.
 */
export async function stillValid(job: MergeJob, latest: Snapshot, state: State, checked?: Snapshot): Promise<State> {
  const reads = idsOf(state.target!.reads);
  const worked = latest.fragments.filter(({ id }) => state.work[id]);
  const kept = await pLimit(32).map(worked, async (now): Promise<[number, Work][]> => {
    const work = state.work[now.id]!;
    if (checked?.fragmentsById.get(now.id) === now) return [[now.id, work]];
    const before = decodeFragment(Buffer.from(work.basis, 'base64'));
    if (!sameFields(before, now, reads) || !(await keepsDeletions(job.table, latest, before, now))) return [];
    return [[now.id, sameDeletions(before, now) ? work : { ...work, basis: basisOf(now) }]];
  });
  return { ...state, work: Object.fromEntries(kept.flat()) };
}

function basisOf(fragment: Fragment): string {
  const record = { ...fragment, rowIds: undefined, createdAt: undefined, updatedAt: undefined };
  return Buffer.from(encodeFragment(record)).toString('base64');
}
