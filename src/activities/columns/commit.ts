// Commits the column files, after catching up with what other writers did meanwhile.
import { cancellationSignal } from '@temporalio/activity';
import pLimit from 'p-limit';
import { LanceError } from '../../contract/failures.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { tableNotFound } from '../../lance/missing.js';
import { latestName, operationOf, readVersion } from '../../lance/versions.js';
import { sum } from '../job/operation.js';
import { afterSetback } from '../job/setbacks.js';
import { uniqueName } from '../job/staging.js';
import { columnsChange } from './change.js';
import { afterStep, planStep, runStep, stillValid, takeUp, untouched } from './fill.js';
import { BATCHES_PER_TASK } from './function.js';
import { segmentsFor } from './indices.js';
import type { Counts, MergeJob, State } from './state.js';
import { assertTargetHolds } from './target.js';

/** What the commit fills by itself, and for how long it keeps doing so. More takes a round. */
const CATCH_UP = { rows: 250_000, fragments: 200, milliseconds: 5000 };
/** A job that is still behind after this many rounds is slower than the appenders, and would never end. */
const MOST_CHASES = 4;
/** Labels of versions that move or change no row. */
const KEEP_ROWS_IN_PLACE: unknown[] = ['append', 'delete', 'createIndex', 'reserve'];

/** Without `counts` in the state that it returns, another round is needed. */
export async function commitColumns(job: MergeJob, ready: State): Promise<State> {
  const deadline = Date.now() + CATCH_UP.milliseconds;
  let [state, checked] = [ready, undefined as Snapshot | undefined];
  /** The last version in which the fragments without work were known to hold only appended rows. */
  let leftIn: Snapshot | undefined;
  const mayLeave = async (latest: Snapshot, left: Fragment[]): Promise<boolean> => {
    const { times, version, nextFragmentId } = state.takenUp;
    if (times < MOST_CHASES || left[0]!.id < nextFragmentId) return false;
    // Reading the versions in between takes time in which the appender gets in first again.
    const onlyGrew = leftIn?.fragments.every((fragment) => latest.fragmentsById.get(fragment.id) === fragment);
    if (!onlyGrew && !(await rowsStayed(job, Math.max(leftIn?.version ?? 0, version), latest.version))) return false;
    leftIn = latest;
    return true;
  };

  // The job commits once, whichever round gets there. Under one id, a zombie of an earlier round cannot add a second.
  job.at = { round: 0, pinnedVersion: job.record.versionBefore };
  const counts = await job.commit<Counts | undefined>('columns', async (latest, imports) => {
    if (latest.version === 0) throw tableNotFound(job.table);
    assertTargetHolds(state.target!, latest);
    [state, checked] = [await stillValid(job, latest, state, checked), latest];
    const behind = untouched(latest, state);
    if (behind.length > 0 && !(await mayLeave(latest, behind))) {
      const caughtUp = Date.now() < deadline && isCheap(job, state, behind) && (await catchUp(job, latest, state));
      if (!caughtUp) {
        state = { ...state, setbacks: afterSetback(job, state.setbacks) };
        return { receipt: undefined };
      }
      state = caughtUp;
    }
    const receipt = countsOf(latest, state);
    if (state.target!.existing && receipt.fragmentsWritten === 0) return { receipt };
    const change = columnsChange(latest, state, (staged) => imports.fragment(staged).files[0]!);
    const segments = await segmentsFor(job, change.next, imports, state);
    if (segments) return { change: { ...change, next: change.next.with({ segments }) }, receipt };
    const setbacks = state.swaps.length > 0 ? afterSetback(job, state.setbacks) : state.setbacks;
    state = { ...state, wantsSegments: true, setbacks };
    return { receipt: undefined };
  });
  return counts ? { ...state, work: {}, counts } : state;
}

function isCheap({ input }: MergeJob, { call }: State, fragments: Fragment[]): boolean {
  const rows = call ? BATCHES_PER_TASK * call.batchRows : CATCH_UP.rows;
  return !input.functionTaskQueue && fragments.length <= CATCH_UP.fragments && sum(fragments, liveRows) <= rows;
}

/** `undefined` if a step failed in a way that a round's retries may mend. */
async function catchUp(job: MergeJob, latest: Snapshot, before: State): Promise<State | undefined> {
  const newFolder = () => `${job.staging.folder}/catch-up-${uniqueName()}`;
  let state = takeUp(job, latest, before);
  try {
    for (let step; (step = planStep(job, latest, state));) {
      const finished = [];
      for (const task of step.tasks) {
        const context = { pinned: latest, state, newFolder, sharedFolder: newFolder(), signal: cancellationSignal() };
        finished.push({ task, output: await runStep(job, task, context) });
      }
      state = afterStep(state, finished);
    }
    return state;
  } catch (error) {
    if (error instanceof LanceError && (error.retryable || error.type === 'DamagedTable')) return undefined;
    throw error;
  }
}

/** Whether the fragments that came after version `from` hold only appended rows. */
async function rowsStayed({ table }: MergeJob, from: number, to: number): Promise<boolean> {
  const { naming } = (await latestName(table))!;
  const versions = Array.from({ length: to - from }, (_, at) => from + 1 + at);
  const labels = await pLimit(16).map(versions, async (version) => {
    const stored = await readVersion(table, { version, naming });
    return stored && operationOf(stored);
  });
  return labels.every((label) => KEEP_ROWS_IN_PLACE.includes(label));
}

function countsOf(latest: Snapshot, state: State): Counts {
  const written = Object.values(state.work).map((work) => work.written!);
  const files = written.flatMap(({ file }) => file ?? []);
  return {
    columns: state.target!.names,
    rowsWritten: sum(written, ({ rows }) => rows),
    fragmentsWritten: files.length,
    bytesWritten: sum(files, ({ bytes }) => bytes),
    rowsSkipped: sum(untouched(latest, state), liveRows),
  };
}
