import { LanceError } from '../../contract/failures.js';
import { MAX_FRAGMENT_ROWS } from '../../contract/write.js';
import { liveRows } from '../../lance/format/fragment.js';
import { stageFragments, type Staged } from '../../lance/staged.js';
import { writeView } from '../../lance/view.js';
import { buildSegment, type BuiltSegment, type SegmentOrder } from '../indices/segment.js';
import type { Job } from '../job/job.js';
import { sum, type Task, type TaskContext } from '../job/operation.js';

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
  const folder = newFolder();
  const { root, outputs, fragments } = await writeView(
    { table, snapshot, fragments: sources },
    folder,
    async (view) => {
      await view.lance.optimize();
      const made = await view.latest();
      const outputs = made.fragments.map((fragment, at) => ({
        ...fragment,
        id: (task.segments?.firstFragmentId ?? 0) + at,
      }));
      const whole = outputs.every(
        ({ files, deletions }) => !deletions && files.every(({ baseId }) => baseId === undefined),
      );
      if (!whole || sum(outputs, liveRows) !== sum(sources, liveRows) || outputs.length > mostOutputs(task)) {
        throw new LanceError('DamagedTable', 'LanceDB did not rewrite exactly the live rows of these fragments.');
      }
      return { root: view.store.uri, outputs, fragments: await stageFragments(view, folder, made, outputs) };
    },
  );

  const segments: BuiltSegment[] = [];
  for (const order of task.segments?.orders ?? []) {
    signal.throwIfAborted();
    segments.push(await buildSegment({ table, snapshot, guests: [{ root, fragments: outputs }] }, newFolder(), order));
  }
  return { fragments, segments };
}

export function mostOutputs({ rows }: Task): number {
  return Math.ceil(rows / MAX_FRAGMENT_ROWS);
}
