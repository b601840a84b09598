import { LanceError } from '../../contract/failures.js';
import { DEFAULT_SEGMENT_ROWS } from '../../contract/indices.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import type { Index } from '../../lance/indices.js';
import type { Job } from '../job/job.js';
import { sum, type Task, type TaskContext } from '../job/operation.js';
import { fragmentTask, splitRuns } from '../job/runs.js';
import { buildSegment, type BuiltSegment, type Recipe, type SegmentOrder } from './segment.js';
import { partitionsFor, trainingSample } from './vector.js';
import { isVectorType, type Settings } from './settings.js';

export interface SegmentTask extends Task, SegmentOrder {
  fragmentIds: number[];
  /** It builds on a sample, and only its model is used. */
  trains?: true;
}

export function rowsPerSegment(type: string, given: number | undefined): number {
  return given ?? DEFAULT_SEGMENT_ROWS[isVectorType(type) ? 'vector' : 'scalar'];
}

export function segmentRuns(fragments: readonly Fragment[], segmentRows: number): Fragment[][] {
  return splitRuns(fragments, (fragment) => [liveRows(fragment) / segmentRows]);
}

export function segmentTask(order: SegmentOrder, fragments: readonly Fragment[]): SegmentTask {
  return { ...fragmentTask(`index ${order.index}:`, fragments), ...order };
}

/** Trains one model for all the segments over `fragments`. */
export function trainingTask(
  index: string,
  fieldId: number,
  settings: Settings,
  fragments: readonly Fragment[],
): SegmentTask {
  const options = { ...settings.options, numPartitions: partitionsFor(settings, sum(fragments, liveRows)) };
  const recipe = { settings: { ...settings, options } };
  return { ...fragmentTask(`train ${index}:`, fragments), index, fieldId, recipe, trains: true };
}

/** New segments follow the largest, whose model has seen the most. `undefined` for a vector index not yet trained. */
export function recipeLike({ segments, kind }: Index): Recipe | undefined {
  const trained = segments.filter(
    ({ segment, coverage }) => !kind?.vector || segment.files.length > 0 || coverage.size > 0,
  );
  const largest = trained.toSorted((left, right) => left.rows - right.rows).at(-1);
  return largest && { like: largest.id };
}

export async function runSegmentTask(
  { table }: Job,
  task: SegmentTask,
  { pinned, newFolder }: TaskContext<unknown>,
): Promise<BuiltSegment> {
  const fragments = pinned.pick(task.fragmentIds);
  const whole = { table, snapshot: pinned, fragments };
  if (!task.trains || !('settings' in task.recipe)) return buildSegment(whole, newFolder(), task);
  const sample = await trainingSample(table, pinned, fragments, task.recipe.settings);
  // A column that is mostly null can leave the sample with too few vectors.
  return buildSegment({ ...whole, ...sample }, newFolder(), task).catch((error: unknown) => {
    if (error instanceof LanceError && error.type === 'InvalidInput' && sample.hidden)
      return buildSegment(whole, newFolder(), task);
    throw error;
  });
}
