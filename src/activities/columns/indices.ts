// Indices on a column whose values change. Each segment that holds old values is built anew on the staged files, and
// swapped in the same version as the values: no version answers from old values, and no row leaves its index.
import { create } from '@bufbuild/protobuf';
import { LanceError } from '../../contract/failures.js';
import type { Imports } from '../../lance/commit/imports.js';
import { BasePathSchema, type Segment } from '../../lance/format/lance_pb.js';
import { segmentId } from '../../lance/format/paths.js';
import { readIndices, type Index, type Indices, type LiveSegment } from '../../lance/indices.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { stagedFragment } from '../../lance/staged.js';
import type { BuiltSegment } from '../indices/segment.js';
import { planSwap, swapChange, type ReadySwap, type Swap } from '../indices/swap.js';
import { runSegmentTask, segmentTask, type SegmentTask } from '../indices/tasks.js';
import { readPartitions, vectorSettings } from '../indices/vector.js';
import type { Round } from '../job/operation.js';
import { columnsChange } from './change.js';
import type { Context } from './files.js';
import type { MergeJob, State } from './state.js';
import { idsOf, type Target } from './target.js';

export type IndexTask = SegmentTask & { kind: 'index'; retrains: boolean };

/** The indices on the columns that change. One that could not be built anew is refused. */
export async function indicesOn({ table }: MergeJob, latest: Snapshot, target: Target): Promise<Indices> {
  const changing = target.existing ? idsOf(target.fields) : [];
  const isOn = ({ fieldIds }: Pick<Segment, 'fieldIds'>) => fieldIds.some((id) => changing.includes(id));
  if (!latest.segments.some(isOn)) return { all: [], reuseSteps: [] };
  const { all, reuseSteps } = await readIndices(table, latest);
  const unknown = all.filter(isOn).find(({ kind }) => !kind);
  if (!unknown) return { all: all.filter(isOn), reuseSteps };
  throw new LanceError(
    'UnsupportedTable',
    `The index "${unknown.name}" is of a type that cannot be rebuilt here, and would keep the old values. Drop it first.`,
  );
}

export async function planSegments(job: MergeJob, latest: Snapshot, state: State): Promise<Round<State, IndexTask>> {
  const indices = await indicesOn(job, latest, state.target!);
  const changed = latest.fragments.filter(({ id }) => state.work[id]?.written?.file);
  const [swaps, tasks]: [Swap[], IndexTask[]] = [[], []];
  for (const index of indices.all) {
    const segments = outdated(index, state);
    if (segments.length === 0) continue;
    // Other segments may hold entries for these rows that are harmless only while the values stay the same.
    const { swap, replaced } = await planSwap(job.table, latest, indices, index, { uncovered: changed, segments });
    swaps.push(swap);
    for (const { id, fragments, rows } of replaced.filter((live) => live.fragments.length > 0)) {
      const fresh = fragments.reduce((total, each) => total + (state.work[each.id]?.written?.rows ?? 0), 0);
      const order = { index: index.name, fieldId: index.fieldIds[0]!, recipe: { like: id } };
      tasks.push({ ...segmentTask(order, fragments), kind: 'index', retrains: index.kind!.vector && 2 * fresh > rows });
    }
  }
  return {
    activity: 'building segments',
    tasks,
    state: { ...state, swaps },
    pinned: withStagedFiles(job, latest, state),
  };
}

/** Vectors that are mostly new may come from another embedding, which the old model would serve badly. */
export async function rebuildSegment(job: MergeJob, task: IndexTask, context: Context): Promise<BuiltSegment> {
  const { pinned } = context;
  const { recipe } = task;
  const old = task.retrains && pinned.segments.find((each) => 'like' in recipe && segmentId(each) === recipe.like);
  if (!old) return runSegmentTask(job, task, context);
  const { type, options } = vectorSettings(old);
  const settings = { type, options: { ...options, numPartitions: await readPartitions(job.table, pinned, old) } };
  return runSegmentTask(job, { ...task, recipe: { settings } }, context).catch((error: unknown) => {
    const tooFewRows = error instanceof LanceError && error.type !== 'Unavailable';
    if (tooFewRows) return runSegmentTask(job, task, context);
    throw error;
  });
}

/** The segments that `next` must have, or `undefined` if some are still to be built. */
export async function segmentsFor(
  job: MergeJob,
  next: Snapshot,
  imports: Imports,
  state: State,
): Promise<Segment[] | undefined> {
  const swaps: ReadySwap[] = [];
  for (const index of (await indicesOn(job, next, state.target!)).all) {
    const segments = outdated(index, state);
    if (segments.length === 0) continue;
    const swap = state.swaps.find((each) => each.index === index.name);
    if (!swap || !('built' in swap) || !segments.every(({ id }) => swap.replaces.includes(id))) return undefined;
    swaps.push(swap);
  }
  if (swaps.length === 0) return next.segments;
  const { change, applied } = await swapChange(job.table, next, imports, swaps);
  return applied.length === swaps.length ? change!.next.segments : undefined;
}

function outdated({ segments }: Index, { work }: State): LiveSegment[] {
  return segments.filter(({ fragments }) => fragments.some(({ id }) => work[id]?.written?.file));
}

/** The version to come, with its new files still in staging. */
function withStagedFiles({ table }: MergeJob, latest: Snapshot, state: State): Snapshot {
  const bases = [...latest.manifest.bases];
  const baseIds = new Map<string, number>();
  const { next } = columnsChange(latest, state, (staged) => {
    if (!baseIds.has(staged.root)) {
      const id = Math.max(0, ...bases.map((base) => base.id + 1));
      bases.push(create(BasePathSchema, { id, isTableRoot: true, uri: table.store.child(staged.root).uri }));
      baseIds.set(staged.root, id);
    }
    return { ...stagedFragment(staged).files[0]!, baseId: baseIds.get(staged.root) };
  });
  return next.with({ manifest: { bases } });
}
