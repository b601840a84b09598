import { isDeepStrictEqual } from 'node:util';
import type * as z from 'zod';
import { LanceError, listSome } from '../../contract/failures.js';
import { createIndexInput, type CreateIndexResult } from '../../contract/indices.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { readIndices, type Index, type Indices } from '../../lance/indices.js';
import { lastUpdateVersion } from '../../lance/row-ids.js';
import { findField } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import type { Staged } from '../../lance/staged.js';
import type { Job } from '../job/job.js';
import { sum, type Operation } from '../job/operation.js';
import { byId } from '../job/runs.js';
import { afterSetback } from '../job/setbacks.js';
import { describeRequested, differenceFrom } from './definition.js';
import { hasLostRows, stillMatching, type BuiltSegment, type Recipe } from './segment.js';
import { planSwap, swapChange, type Swap } from './swap.js';
import {
  recipeLike,
  rowsPerSegment,
  runSegmentTask,
  segmentRuns,
  segmentTask,
  trainingTask,
  type SegmentTask,
} from './tasks.js';
import { isVectorType } from './settings.js';
import { rowsToTrain, tooFewRows } from './vector.js';

type Input = z.output<typeof createIndexInput>;

interface State {
  /** The model that the segments of a new vector index share. */
  model?: Staged;
  /** Segments of earlier rounds. They wait, so that the index appears in one version. */
  waiting: BuiltSegment[];
  swap?: Swap;
  setbacks: number;
  counts: Pick<CreateIndexResult, 'segmentsBuilt' | 'fragmentsIndexed' | 'rowsIndexed'>;
}

export const createIndex: Operation<Input, State, SegmentTask, BuiltSegment, CreateIndexResult> = {
  input: createIndexInput,
  identity: (input) => [nameOf(input), input.column, input.type, input.options, input.fragmentIds, input.replace],
  initialState: () => ({ waiting: [], setbacks: 0, counts: { segmentsBuilt: 0, fragmentsIndexed: 0, rowsIndexed: 0 } }),

  async plan(job, latest, state) {
    const { input, table } = job;
    const [index, fieldId] = [nameOf(input), findField(latest, input.column).id];
    const settings = { type: input.type, options: input.options };
    const indices = await readIndices(table, latest);
    const existing = await indexToExtend(job, latest, indices, fieldId);
    const like = existing && recipeLike(existing);

    let fragments = requestedFragments(input, latest);
    let swap: Swap = { index, basis: input.replace || existing ? undefined : [], replaces: [] };
    if (existing && like) {
      const uncovered = fragments.filter(({ id }) => !existing.segmentOf.has(id));
      if (uncovered.length === 0) return { state };
      const planned = await planSwap(table, latest, indices, existing, { uncovered });
      [swap, fragments] = [planned.swap, byId([...uncovered, ...planned.replaced.flatMap((each) => each.fragments)])];
    }

    const wanted = new Set(fragments.map(({ id }) => id));
    const reusable = isDeepStrictEqual(state.swap?.basis, swap.basis) ? state.waiting : [];
    // Under a stable row id, the entry of a row that an update has moved answers for the fragment that it is in now.
    const hasMovedRows = fragments.some((fragment) => lastUpdateVersion(fragment) > 0);
    const waiting = (await stillMatching(table, reusable, latest)).filter(
      (built) => built.fragmentIds.every((id) => wanted.has(id)) && !(hasMovedRows && hasLostRows(built, latest)),
    );
    for (const id of waiting.flatMap(({ fragmentIds }) => fragmentIds)) wanted.delete(id);
    const runs = segmentRuns(latest.pick(wanted), rowsPerSegment(input.type, input.segmentRows));
    // An index on an empty table is one empty segment, which keeps its settings.
    if (runs.length + waiting.length === 0) runs.push([]);

    let recipe: Recipe = like ?? (state.model ? { model: state.model } : { settings });
    if ('settings' in recipe && isVectorType(input.type)) {
      const rows = sum(fragments, liveRows);
      if (rows < rowsToTrain(settings)) throw tooFewRows(settings, `there are ${rows} rows`);
      if (waiting.length > 0) recipe = { model: waiting[0]!.staged };
      else if (runs.length > 1 && !input.dryRun) {
        return { activity: 'training the model', tasks: [trainingTask(index, fieldId, settings, fragments)], state };
      }
    }
    const tasks = runs.map((run) => segmentTask({ index, fieldId, recipe }, run));
    return { activity: 'building segments', tasks, state: { ...state, swap, waiting } };
  },

  run: runSegmentTask,

  async commit(job, { state, tasks }) {
    const outputs = tasks.flatMap(({ output }) => output ?? []);
    if (tasks[0]?.task.trains && outputs[0]) return { state: { ...state, model: outputs[0].staged }, more: true };
    const trained = tasks[0]?.task.trains;
    const built = [...state.waiting, ...outputs];
    const counts =
      !trained && outputs.length === tasks.length
        ? await job.commit('index', async (latest, imports) => {
            const { change } = await swapChange(job.table, latest, imports, [{ ...state.swap!, built }]);
            const covered = latest.pick(built.flatMap(({ fragmentIds }) => fragmentIds));
            const receipt = {
              segmentsBuilt: built.length,
              fragmentsIndexed: covered.length,
              rowsIndexed: sum(covered, liveRows),
            };
            return { change, receipt: change ? receipt : null };
          })
        : null;
    if (counts) return { state: { ...state, waiting: [], counts }, more: false };
    return { state: { ...state, waiting: built, setbacks: afterSetback(job, state.setbacks) }, more: true };
  },

  result: ({ counts }, input) => ({ name: nameOf(input), ...counts }),
};

export function nameOf({ name, column }: Pick<Input, 'name' | 'column'>): string {
  return name ?? `${column.replaceAll('`', '')}_idx`;
}

/** The index of this name, if it is to be kept. Throws if it has other settings. */
async function indexToExtend(
  job: Job<Input>,
  latest: Snapshot,
  { all }: Indices,
  fieldId: number,
): Promise<Index | undefined> {
  const { table, input } = job;
  const settings = { type: input.type, options: input.options };
  const description = await describeRequested(table, latest, fieldId, settings);
  const existing = all.find(({ name }) => name === nameOf(input));
  if (!existing || input.replace) return undefined;
  const difference = await differenceFrom(table, latest, existing, { fieldId, settings, description });
  if (!difference) return existing;
  throw new LanceError(
    'InvalidInput',
    `The index "${existing.name}" exists and ${difference}. Set replace to rebuild it, or choose another name.`,
  );
}

function requestedFragments({ fragmentIds }: Input, latest: Snapshot): readonly Fragment[] {
  if (!fragmentIds) return latest.fragments;
  const unknown = fragmentIds.filter((id) => !latest.fragmentsById.has(id));
  if (unknown.length === 0) return byId(latest.pick(new Set(fragmentIds)));
  const known = listSome(latest.fragments.map(({ id }) => id));
  throw new LanceError(
    'InvalidInput',
    `fragmentIds: version ${latest.version} has no fragment ${listSome(unknown)}. Its fragments are: ${known}.`,
  );
}
