import type * as z from 'zod';
import { LanceError, listSome } from '../../contract/failures.js';
import { optimizeIndicesInput, type IndexReport, type OptimizeIndicesResult } from '../../contract/indices.js';
import { indicesOf, readIndices, type Index } from '../../lance/indices.js';
import { readReuseSteps } from '../../lance/reuse.js';
import type { Staged } from '../../lance/staged.js';
import type { Operation } from '../job/operation.js';
import { afterSetback } from '../job/setbacks.js';
import type { BuiltSegment } from './segment.js';
import { readySwaps, swapChange, type Swap } from './swap.js';
import { runSegmentTask, segmentTask, trainingTask, type SegmentTask } from './tasks.js';
import { planUpkeep } from './upkeep.js';

type Input = z.output<typeof optimizeIndicesInput>;

interface State {
  /** Missing until the first plan. */
  reports?: IndexReport[];
  /** The indices that are still to be done. */
  open: string[];
  /** Fresh models of the indices that are retrained. */
  models: [index: string, model: Staged][];
  swaps: Swap[];
  setbacks: number;
}

export const optimizeIndices: Operation<Input, State, SegmentTask, BuiltSegment, OptimizeIndicesResult> = {
  input: optimizeIndicesInput,
  identity: ({ indices, numIndicesToMerge }) => ({ indices, numIndicesToMerge }),
  initialState: () => ({ open: [], models: [], swaps: [], setbacks: 0 }),

  async plan({ table, input }, latest, before) {
    const indices = await readIndices(table, latest);
    const reports = withAfter(before.reports ?? chosenIndices(indices.all, input).map(reportOf), indices.all);
    const open = before.reports ? before.open : reports.map(({ name }) => name);
    const [swaps, training, building]: [Swap[], SegmentTask[], SegmentTask[]] = [[], [], []];
    for (const index of indices.all.filter(({ name, kind }) => kind && open.includes(name))) {
      const upkeep = await planUpkeep(table, latest, indices, index, input);
      if (!upkeep) continue;
      const { swap, runs } = upkeep;
      const order = { index: index.name, fieldId: index.fieldIds[0]!, recipe: upkeep.recipe };
      if (index.kind?.vector && 'settings' in order.recipe && runs.length > 1) {
        const model = before.models.find(([name]) => name === index.name)?.[1];
        if (model) order.recipe = { model };
        else training.push(trainingTask(index.name, order.fieldId, order.recipe.settings, runs.flat()));
      }
      swaps.push(swap);
      building.push(...runs.map((run) => segmentTask(order, run)));
    }
    const state = { ...before, reports, open: swaps.map(({ index }) => index), swaps };
    if (swaps.length === 0) return { state };
    if (training.length > 0 && !input.dryRun) return { activity: 'training models', tasks: training, state };
    // The longest first, so that no slot is left with a long task at the end.
    return { activity: 'building segments', tasks: building.sort((left, right) => right.rows - left.rows), state };
  },

  run: runSegmentTask,

  async commit(job, { state, tasks }) {
    if (tasks[0]?.task.trains) {
      const models = tasks.flatMap(({ output }): State['models'] => (output ? [[output.index, output.staged]] : []));
      const setbacks = models.length < tasks.length ? afterSetback(job, state.setbacks) : state.setbacks;
      return { state: { ...state, models: [...state.models, ...models], setbacks }, more: true };
    }
    const ready = readySwaps(
      state.swaps,
      tasks.map(({ task, output }) => ({ index: task.index, built: output })),
    );
    const { applied, reports } = await job.commit('index', async (latest, imports) => {
      const { change, applied } = await swapChange(job.table, latest, imports, ready);
      const after = change?.next ?? latest;
      const reports = withAfter(state.reports!, indicesOf(after, await readReuseSteps(job.table, after)));
      return {
        change: change && { ...change, partial: applied.length < state.swaps.length },
        receipt: { applied, reports },
      };
    });
    const open = state.open.filter((name) => !applied.includes(name));
    const setbacks = open.length > 0 ? afterSetback(job, state.setbacks) : 0;
    return { state: { ...state, reports, open, setbacks }, more: open.length > 0 };
  },

  result: ({ reports = [] }) => ({ indices: reports }),
};

function chosenIndices(all: Index[], { indices: names }: Input): Index[] {
  const unknown = names?.filter((wanted) => !all.some(({ name }) => name === wanted)) ?? [];
  if (unknown.length === 0) return all.filter(({ name }) => names?.includes(name) ?? true);
  const real =
    listSome(
      all.map(({ name }) => name),
      50,
    ) || 'none';
  throw new LanceError('InvalidInput', `The table has no index named ${listSome(unknown)}. Its indices are: ${real}.`);
}

function reportOf({ name, kind, segments, segmentOf }: Index): IndexReport {
  const type = segments[0]!.segment.details?.typeUrl ?? 'none recorded';
  return {
    name,
    segmentsBefore: segments.length,
    fragmentsBefore: segmentOf.size,
    segmentsAfter: 0,
    fragmentsAfter: 0,
    skipped: kind ? undefined : `unknown or legacy type (${type})`,
  };
}

function withAfter(reports: IndexReport[], all: Index[]): IndexReport[] {
  return reports.map((report) => {
    const index = all.find(({ name }) => name === report.name);
    return { ...report, segmentsAfter: index?.segments.length ?? 0, fragmentsAfter: index?.segmentOf.size ?? 0 };
  });
}
