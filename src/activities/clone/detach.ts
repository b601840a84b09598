// Gives a clone its own copy of every file, and then releases its holds.
import pLimit from 'p-limit';
import type * as z from 'zod';
import { detachCloneInput, type DetachCloneResult } from '../../contract/clone.js';
import { MB, type JobResult } from '../../contract/values.js';
import type { Rebased } from '../../lance/commit/commit.js';
import type { Imports } from '../../lance/commit/imports.js';
import { readDeletions } from '../../lance/deletions.js';
import { encodeFragment, fileBytes, sameData } from '../../lance/format/fragment.js';
import { segmentId } from '../../lance/format/paths.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { stagedFragment, stagedSegment, type Staged } from '../../lance/staged.js';
import type { Job } from '../job/job.js';
import { sum, type Operation, type Task } from '../job/operation.js';
import { fragmentTask, splitRuns } from '../job/runs.js';
import { afterSetback } from '../job/setbacks.js';
import { borrows, copyFragment, copySegment, isBorrowed } from './copies.js';
import { dependentsOf } from './dependents.js';
import { holdsOf, releaseHold } from './holds.js';

const TASK = { bytes: 512 * MB, fragments: 256 };

type Input = z.output<typeof detachCloneInput>;
type Counts = Omit<DetachCloneResult, keyof JobResult>;
type CopyTask = Task & { fragmentIds: number[]; segment?: string };

interface State {
  counts: Counts;
  setbacks: number;
  /** The holds that the last round is to release. A retry could not count those that its forerunner released. */
  holds?: number;
}

export const detachClone: Operation<Input, State, CopyTask, Staged[], DetachCloneResult> = {
  input: detachCloneInput,
  identity: () => null,
  initialState: () => ({ counts: { bytesCopied: 0, holdsReleased: 0, holdKeptFor: [] }, setbacks: 0 }),

  async plan(job, latest, state) {
    const borrowed = latest.fragments.filter((fragment) => borrows(latest, fragment));
    const runs = splitRuns(borrowed, (fragment) => [fileBytes(fragment) / TASK.bytes, 1 / TASK.fragments]);
    const tasks: CopyTask[] = runs.map((run) => fragmentTask('copy', run));
    for (const segment of latest.segments.filter((each) => isBorrowed(latest, each))) {
      const bytes = sum(segment.files, ({ size }) => Number(size));
      tasks.push({
        label: `copy a segment of ${segment.name}`,
        rows: 0,
        bytes,
        fragmentIds: [],
        segment: segmentId(segment),
      });
    }
    if (tasks.length > 0) return { activity: 'copying files', tasks, state };
    if (job.input.dryRun) return { state };
    const holds = sum(await holdsOf(job.table, latest), ({ holds }) => holds.length);
    return holds > 0 ? { activity: 'releasing holds', tasks: [], state: { ...state, holds } } : { state };
  },

  async run({ table }, task, { pinned, newFolder, signal }) {
    const folder = newFolder();
    const segment = pinned.segments.find((each) => segmentId(each) === task.segment);
    if (segment) return [await copySegment(table, pinned, segment, folder)];
    const copies: Staged[] = [];
    for (const fragment of pinned.pick(task.fragmentIds)) {
      signal.throwIfAborted();
      copies.push(await copyFragment(table, pinned, fragment, folder));
    }
    return copies;
  },

  async commit(job, { state, pinned, tasks }) {
    if (state.holds) {
      const { kept, holdKeptFor } = await releaseHolds(job, pinned);
      const counts = { ...state.counts, holdsReleased: Math.max(0, state.holds - kept), holdKeptFor };
      return { state: { ...state, counts }, more: false };
    }
    const copies = (ofSegments: boolean): Staged[] =>
      tasks.flatMap(({ task, output = [] }) => ((task.segment !== undefined) === ofSegments ? output : []));
    const [fragments, segments] = [copies(false), copies(true)];
    // No transaction can declare new data files and new segments at once.
    const sizes = [
      ...(await job.commit('files', (latest, imports) => withOwnFiles(job, pinned, latest, imports, fragments))),
      ...(await job.commit('indices', (latest, imports) => withOwnSegments(latest, imports, segments))),
    ];
    const counts = { ...state.counts, bytesCopied: state.counts.bytesCopied + sum(sizes, (size) => size) };
    const complete = sizes.length === sum(tasks, ({ task }) => task.fragmentIds.length || 1);
    return { state: { counts, setbacks: complete ? 0 : afterSetback(job, state.setbacks) }, more: true };
  },

  result: ({ counts }) => ({ ...counts, ...(counts.holdsReleased > 0 && { changed: true }) }),
};

/** The receipt is the size of each copy that was used. A merge makes Lance's writers give up stale fragment records. */
async function withOwnFiles(
  { table }: Job,
  pinned: Snapshot,
  latest: Snapshot,
  imports: Imports,
  copies: Staged[],
): Promise<Rebased<number[]>> {
  const copyOf = new Map(copies.map((staged) => [stagedFragment(staged).id, staged]));
  const receipt: number[] = [];
  const fragments = await pLimit(16).map(latest.fragments, async (fragment) => {
    const staged = copyOf.get(fragment.id);
    if (!staged || !borrows(latest, fragment) || !sameData(fragment, pinned.fragmentsById.get(fragment.id)!)) {
      return fragment;
    }
    receipt.push(staged.bytes);
    const own = imports.fragment(staged).files.values();
    const moved = {
      ...fragment,
      files: fragment.files.map((file) => (isBorrowed(pinned, file) ? own.next().value! : file)),
    };
    if (!isBorrowed(latest, fragment.deletions)) return moved;
    return imports.deletions(moved, await readDeletions(table, latest, fragment), latest.version);
  });
  if (receipt.length === 0) return { receipt };
  const { fields, schemaMetadata } = latest.manifest;
  const value = { fragments: fragments.map(encodeFragment), fields, schemaMetadata, preservesNullability: true };
  return { change: { next: latest.with({ fragments }), operation: { case: 'merge', value }, partial: true }, receipt };
}

/** Each entry keeps its place and its present coverage, which other writers may have narrowed. */
function withOwnSegments(latest: Snapshot, imports: Imports, copies: Staged[]): Rebased<number[]> {
  const copyOf = new Map(copies.map((staged) => [segmentId(stagedSegment(staged)), staged]));
  const receipt: number[] = [];
  const segments = latest.segments.map((segment) => {
    const staged = copyOf.get(segmentId(segment));
    if (!staged) return segment;
    receipt.push(staged.bytes);
    const { uuid, files } = imports.segment(staged);
    return { ...segment, uuid, files, baseId: undefined };
  });
  if (receipt.length === 0) return { receipt };
  const added = segments.filter((segment, at) => segment !== latest.segments[at]);
  const removed = latest.segments.filter((segment, at) => segment !== segments[at]);
  const operation = { case: 'createIndex', value: { added, removed } } as const;
  return { change: { next: latest.with({ segments }), operation, partial: true }, receipt };
}

async function releaseHolds(job: Job, pinned: Snapshot): Promise<{ kept: number; holdKeptFor: string[] }> {
  const outcome = { kept: 0, holdKeptFor: [] as string[] };
  for (const { source, holds } of await holdsOf(job.table, pinned)) {
    await job.assertCurrent();
    const dependents = await dependentsOf(job.table, source, holds);
    outcome.holdKeptFor.push(...dependents.slice(0, 100));
    if (dependents.length > 0) outcome.kept += holds.length;
    else for (const hold of holds) await releaseHold(source, hold);
  }
  return outcome;
}
