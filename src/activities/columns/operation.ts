// Merges columns. The rounds are: learn the columns; for a join, copy and hash the source; fill the fragments; rebuild
// the segments that hold old values; commit. Filling and rebuilding repeat for what other writers change meanwhile.
import { mergeColumnsInput, type MergeColumnsResult } from '../../contract/columns.js';
import type { Snapshot } from '../../lance/snapshot.js';
import type { BuiltSegment } from '../indices/segment.js';
import { readySwaps } from '../indices/swap.js';
import { sum, type Operation, type Round, type Task } from '../job/operation.js';
import { afterSetback } from '../job/setbacks.js';
import type { SourceSplit } from '../sources/index.js';
import { commitColumns } from './commit.js';
import { afterStep, planStep, runStep, stillValid, takeUp, untouched, type FillOutput, type FillTask } from './fill.js';
import { describeFunction } from './function.js';
import { indicesOn, planSegments, rebuildSegment, type IndexTask } from './indices.js';
import { copySplit, hashPartition, planJoin, type SplitCopy } from './join.js';
import type { KeyTable } from './keys.js';
import { sqlTarget } from './sql.js';
import type { MergeJob, State } from './state.js';
import { assertTargetHolds } from './target.js';

type MergeTask =
  | FillTask
  | IndexTask
  | (Task & ({ kind: 'describe' } | { kind: 'copy'; split: SourceSplit } | { kind: 'hash'; partition: number }));

const NOTHING = { rowsWritten: 0, fragmentsWritten: 0, bytesWritten: 0, rowsSkipped: 0 };

export const mergeColumns: Operation<MergeJob['input'], State, MergeTask, unknown, MergeColumnsResult> = {
  input: mergeColumnsInput,
  identity: ({ columns, sources, on, function: name, ifExists, filter }) => ({
    columns,
    sources,
    on,
    name,
    ifExists,
    filter,
  }),
  initialState: () => ({ work: {}, takenUp: { version: 0, nextFragmentId: 0, times: 0 }, swaps: [], setbacks: 0 }),

  async plan(job, latest, state) {
    const { input } = job;
    if (state.target) return planOnward(job, latest, state);
    if (input.columns) return planOnward(job, latest, { ...state, target: await sqlTarget(job, latest) });
    if (input.functionTaskQueue) {
      const tasks = [{ kind: 'describe' as const, label: `describe ${input.function}`, rows: 0, bytes: 0 }];
      return { activity: `asking for ${input.function}`, tasks, state, taskQueue: input.functionTaskQueue };
    }
    if (input.function) return planOnward(job, latest, { ...state, ...(await describeFunction(job, latest)) });
    const { target, join, splits } = await planJoin(job, latest);
    const tasks = splits.map((split) => ({
      rows: split.rows,
      bytes: split.bytes,
      kind: 'copy' as const,
      label: `copy ${split.label}`,
      split,
    }));
    const next = { ...state, target, join };
    return tasks.length > 0 ? { activity: 'copying the source', tasks, state: next } : planOnward(job, latest, next);
  },

  run(job, task, context) {
    if (task.kind === 'describe') return describeFunction(job, context.pinned);
    if (task.kind === 'copy') return copySplit(job, context, task.split);
    if (task.kind === 'hash') return hashPartition(job, context, task.partition);
    return task.kind === 'index' ? rebuildSegment(job, task, context) : runStep(job, task, context);
  },

  async commit(job, { state: before, tasks }) {
    const outputs = tasks.map(({ output }) => output);
    const kind = tasks[0]?.task.kind;
    const goOn = (changes: Partial<State>) => ({ state: { ...before, ...changes }, more: true });
    if (kind === 'describe') return goOn(outputs[0] as Partial<State>);
    if (kind === 'copy') return goOn({ join: { ...before.join!, copies: outputs as SplitCopy[] } });
    if (kind === 'hash') return goOn({ join: { ...before.join!, tables: outputs as KeyTable[] } });

    let state: State;
    if (kind === 'index') {
      const built = tasks.map(({ task, output }) => ({
        index: (task as IndexTask).index,
        built: output as BuiltSegment,
      }));
      state = { ...before, swaps: readySwaps(before.swaps, built) };
    } else {
      state = afterStep(before, tasks as { task: FillTask; output?: FillOutput }[]);
    }
    if (outputs.includes(undefined)) state = { ...state, setbacks: afterSetback(job, state.setbacks) };
    if (Object.values(state.work).every(({ written }) => written)) state = await commitColumns(job, state);
    return { state, more: !state.counts };
  },

  result: ({ counts, target }) => counts ?? { ...NOTHING, columns: target?.names ?? [] },
};

async function planOnward(job: MergeJob, latest: Snapshot, before: State): Promise<Round<State, MergeTask>> {
  const { target, join } = before;
  assertTargetHolds(target!, latest);
  await indicesOn(job, latest, target!);
  if (join && !join.tables) {
    const rows = sum(join.copies ?? [], ({ keys }) => keys.ends.at(-1)!) / join.partitions;
    const tasks = Array.from({ length: join.partitions }, (_, partition) => {
      return { kind: 'hash' as const, label: `hash keys, part ${partition + 1}`, rows, bytes: 20 * rows, partition };
    });
    return { activity: 'hashing keys', tasks, state: before };
  }
  let state = await stillValid(job, latest, { ...before, wantsSegments: false });
  if (before.wantsSegments) return planSegments(job, latest, state);
  // What is under way is finished before more is taken up, or a steady appender would keep the job at its first step.
  const underWay = planStep(job, latest, state);
  if (underWay) return underWay;
  if (untouched(latest, state).length > 0) {
    state = takeUp(job, latest, { ...state, takenUp: { ...state.takenUp, times: state.takenUp.times + 1 } });
  }
  return planStep(job, latest, state) ?? { activity: 'committing', tasks: [], state };
}
