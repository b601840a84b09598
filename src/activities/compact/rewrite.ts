import { LanceError } from '../../contract/failures.js';
import { MAX_FRAGMENT_ROWS } from '../../contract/write.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { assertReadsBack } from '../../lance/read-back.js';
import { stageFragments, type Staged } from '../../lance/staged.js';
import { viewRoot, writeView, type View, type ViewSpec } from '../../lance/view.js';
import type { Store } from '../../storage/store.js';
import { buildSegment, type BuiltSegment, type SegmentOrder } from '../indices/segment.js';
import type { Job } from '../job/job.js';
import { sum, type Task, type TaskContext } from '../job/operation.js';
import { joinPages } from './join.js';

export interface RewriteTask extends Task {
  fragmentIds: number[];
  /**
   * The segments to build over the output, and the indices that the commit remaps. Both hold row addresses, so the
   * output's ids are reserved up front.
   */
  segments?: { orders: SegmentOrder[]; remaps: string[]; firstFragmentId: number };
}

export interface Rewritten {
  /** The live rows of the sources, in order. */
  fragments: Staged[];
  segments: BuiltSegment[];
}

export async function rewrite({ table }: Job, task: RewriteTask, context: TaskContext<unknown>): Promise<Rewritten> {
  const { pinned: snapshot, newFolder, signal } = context;
  const sources = snapshot.pick(task.fragmentIds);
  const storeOf = (folder: string): Store => table.store.child(viewRoot(folder));
  let folder = newFolder();
  const joined = await joinPages(table, snapshot, sources, storeOf(folder));
  const made = joined
    ? [joined]
    : await encodeAgain({ table, snapshot, fragments: sources }, (folder = newFolder()), task);
  const outputs = made.map((fragment, at) => ({ ...fragment, id: (task.segments?.firstFragmentId ?? 0) + at }));
  const whole = outputs.every(
    ({ files, deletions }) => !deletions && files.every(({ baseId }) => baseId === undefined),
  );
  if (!whole || sum(outputs, liveRows) !== sum(sources, liveRows) || outputs.length > mostOutputs(task)) {
    throw new LanceError('DamagedTable', 'LanceDB did not rewrite exactly the live rows of these fragments.');
  }
  const store = storeOf(folder);
  await assertReadsBack(store, snapshot, outputs);
  const fragments = await stageFragments({ store }, folder, snapshot, outputs);

  const shown = { table, snapshot, guests: [{ root: store.uri, fragments: outputs }] };
  const segments: BuiltSegment[] = [];
  for (const order of task.segments?.orders ?? []) {
    signal.throwIfAborted();
    segments.push(await buildSegment(shown, newFolder(), order));
  }
  return { fragments, segments };
}

export function mostOutputs({ rows }: Task): number {
  return Math.ceil(rows / MAX_FRAGMENT_ROWS);
}

function encodeAgain(spec: ViewSpec, folder: string, { bytes }: Task): Promise<readonly Fragment[]> {
  const optimize = async (view: View) => {
    await view.lance.optimize();
    return (await view.latest()).fragments;
  };
  return writeView(spec, folder, optimize, bytes);
}
