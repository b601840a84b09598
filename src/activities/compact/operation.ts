import { compactInput, type CompactResult } from '../../contract/compact.js';
import { LanceError } from '../../contract/failures.js';
import { segmentId } from '../../lance/format/paths.js';
import type { BuiltSegment } from '../indices/segment.js';
import { readySwaps, swapChange, type ReadySwap, type Swap } from '../indices/swap.js';
import { runSegmentTask } from '../indices/tasks.js';
import type { Job } from '../job/job.js';
import { sum, type FinishedRound, type Operation } from '../job/operation.js';
import { afterSetback } from '../job/setbacks.js';
import { Rewrites, type RewrittenGroup } from './change.js';
import { planCompaction } from './plan.js';
import { rewrite, type Rewritten } from './rewrite.js';
import type { CompactInput, CompactState, CompactTask } from './state.js';

type Output = Rewritten | BuiltSegment;
type Finished = FinishedRound<CompactState, CompactTask, Output>;

export const compact: Operation<CompactInput, CompactState, CompactTask, Output, CompactResult> = {
  input: compactInput,
  identity: ({ targetRows, targetBytes }) => ({ targetRows, targetBytes }),
  initialState: () => ({
    outputIds: [],
    failures: [],
    toHeal: [],
    lastStage: false,
    setbacks: 0,
    counts: {
      fragmentsRemoved: 0,
      fragmentsAdded: 0,
      rowsRewritten: 0,
      bytesRead: 0,
      bytesWritten: 0,
      segmentsBuilt: 0,
      heldBackBy: [],
    },
  }),
  plan: planCompaction,
  run: (job, task, context) => ('recipe' in task ? runSegmentTask(job, task, context) : rewrite(job, task, context)),

  async commit(job, round) {
    const { swaps } = round.state;
    return { state: await (swaps ? commitSegments(job, round, swaps) : commitRewrites(job, round)), more: true };
  },

  result({ counts, failures }) {
    if (failures.length === 0) return counts;
    const named = failures.slice(0, 5).map(({ label, message }) => `${label}: ${message}`);
    throw new LanceError(
      'PartlyFailed',
      `${failures.length} of the groups failed; the others were committed (${counts.fragmentsRemoved} fragments into ${counts.fragmentsAdded}). Could not ${named.join('; ')}`,
    );
  },
};

async function commitSegments(job: Job, { state, tasks }: Finished, swaps: Swap[]): Promise<CompactState> {
  const outputs = tasks.flatMap(({ task, output }) =>
    'recipe' in task ? { index: task.index, built: output as BuiltSegment | undefined } : [],
  );
  const { applied, built } = await commitSwaps(job, readySwaps(swaps, outputs), true);
  const setbacks = applied < swaps.length ? afterSetback(job, state.setbacks) : state.setbacks;
  return { ...state, setbacks, counts: { ...state.counts, segmentsBuilt: state.counts.segmentsBuilt + built } };
}

async function commitRewrites(job: Job<CompactInput>, { state, tasks, pinned }: Finished): Promise<CompactState> {
  const failed = tasks.flatMap(({ task: { label, fragmentIds }, failure }) =>
    failure ? { label, fragmentIds, message: failure } : [],
  );
  const failures = [...state.failures, ...failed];
  const groups = tasks.filter((each): each is RewrittenGroup => each.output !== undefined);
  const rewrites = new Rewrites(job, pinned, groups);
  const complete = (landed: number): boolean => state.lastStage && failures.length === 0 && landed === tasks.length;
  const buildsSegments = groups.some(({ output }) => output.segments.length > 0);
  const { landed, neverRemap } = await job.commit('rewrite', async (latest, imports) => {
    const { change, ...receipt } = await rewrites.rebase(latest, imports);
    return { change: change && { ...change, partial: buildsSegments || !complete(receipt.landed.length) }, receipt };
  });

  // No transaction can declare new data and new segments at once, so the segments follow in a version of their own.
  const done = landed.map(({ at }) => groups[at]!);
  const segments = done.flatMap(({ output }) => output.segments);
  const swaps = [...new Set(segments.map(({ index }) => index))].map((index): ReadySwap => ({
    index,
    basis: pinned.segments.filter(({ name }) => name === index).map(segmentId),
    replaces: [],
    built: segments.filter((built) => built.index === index),
    piecemeal: true,
  }));
  const { built } = swaps.length > 0 ? await commitSwaps(job, swaps, !complete(landed.length)) : { built: 0 };

  const overtaken = landed.length + failed.length < tasks.length;
  const outputIds = landed.flatMap((group) => group.outputIds);
  const { counts } = state;
  return {
    ...state,
    failures,
    neverRemap: state.neverRemap ?? neverRemap,
    outputIds: [...state.outputIds, ...outputIds],
    setbacks: overtaken ? afterSetback(job, landed.length > 0 ? 0 : state.setbacks) : 0,
    counts: {
      ...counts,
      fragmentsRemoved: counts.fragmentsRemoved + sum(done, ({ task }) => task.fragmentIds.length),
      fragmentsAdded: counts.fragmentsAdded + outputIds.length,
      rowsRewritten: counts.rowsRewritten + sum(done, ({ task }) => task.rows),
      bytesRead: counts.bytesRead + sum(done, ({ task }) => task.bytes),
      bytesWritten:
        counts.bytesWritten +
        sum(
          done.flatMap(({ output }) => output.fragments),
          ({ bytes }) => bytes,
        ),
      segmentsBuilt: counts.segmentsBuilt + built,
    },
  };
}

function commitSwaps(job: Job, swaps: ReadySwap[], partial: boolean): Promise<{ applied: number; built: number }> {
  return job.commit('index', async (latest, imports) => {
    const { change, applied, segmentsAdded } = await swapChange(job.table, latest, imports, swaps);
    return { change: change && { ...change, partial }, receipt: { applied: applied.length, built: segmentsAdded } };
  });
}
