// The activities' half of the job driver: it takes any operation through its rounds.
import { activityInfo, cancellationSignal } from '@temporalio/activity';
import pLimit, { type LimitFunction } from 'p-limit';
import { isFull, LanceError } from '../../contract/failures.js';
import type { CommitStepRequest, JobRequest, PlanRequest, Step, TaskReport, TaskRequest } from '../../contract/job.js';
import { MB, type JobResult } from '../../contract/values.js';
import { findKey, readLedger } from '../../lance/commit/ledger.js';
import { sameData, sameDeletions } from '../../lance/format/fragment.js';
import { segmentId } from '../../lance/format/paths.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { assertSupported } from '../../lance/support.js';
import { readLatest, requireLatest } from '../../lance/versions.js';
import { publishJson, readJson } from '../../storage/json.js';
import { countTask } from '../metrics.js';
import { jobLost, Repeated, type Job } from './job.js';
import { blameDrop, withoutZombieTraces, type Jobs } from './jobs.js';
import { hasEnded, isCurrentAttempt } from './liveness.js';
import { sum, type Task } from './operation.js';
import { uniqueName, type RoundRecord, type TaskRecord } from './staging.js';

type TasksRecord = Extract<RoundRecord, { tasks: Task[] }>;

/** A round this small runs inside the activity that planned it: round trips would cost more than the work. */
const SHORT_CUT = { tasks: 2, rows: 200_000, bytes: 16 * MB };
const MOST_LABELS = 500;

export class Driver {
  /** Bounds the tasks that this worker runs at once, whatever its activity slots are. */
  readonly #slots: LimitFunction;

  constructor(
    readonly jobs: Jobs,
    maxConcurrentTasks: number,
  ) {
    this.#slots = pLimit(maxConcurrentTasks);
  }

  async plan({ firstRunId, ...request }: PlanRequest): Promise<Step> {
    const { job, latest } = await this.#start(request).catch((error: unknown) => {
      // A store that asks for a wait has been reached, and the retry honours the wait.
      const unreached = error instanceof LanceError && error.type === 'Unavailable' && !error.retryAfterMs;
      const { attempt, workflowExecution } = activityInfo();
      const isFirst = attempt === 1 && workflowExecution?.runId === firstRunId;
      throw unreached && isFirst ? new Unreached(error.type, error.message) : error;
    });
    try {
      return await this.#begin(job, latest);
    } catch (error) {
      throw await blameDrop(job, error);
    } finally {
      // An attempt that was frozen until after the job ended may have recorded it again.
      if (job.recorded) await this.#removeIfEnded(job).catch(() => undefined);
    }
  }

  /** Opens the table as `plan` does, and cannot commit. */
  async reach(request: JobRequest): Promise<void> {
    await this.#start(request);
  }

  async task({ job: ref, round, task }: TaskRequest): Promise<TaskReport> {
    const job = await this.jobs.open(ref);
    const record = await this.#tasksOf(job, round);
    await withoutZombieTraces(job, () => this.#runTask(job, round, record, task));
    const { rows, bytes } = record.tasks[task]!;
    return { rows, bytes };
  }

  async commit(request: CommitStepRequest): Promise<Step> {
    const job = await this.jobs.open(request.job, { fresh: true });
    return withoutZombieTraces(job, async () => {
      const record = await this.#tasksOf(job, request.round);
      const next = await this.#commitRound(job, record, request).catch(failAfterLastWork(job, record));
      return this.#advance(job, request.round + 1, next, false);
    });
  }

  #start(request: JobRequest): Promise<{ job: Job; latest: Snapshot }> {
    const { namespace, workflowExecution } = activityInfo();
    const { workflowId: id = '', runId = '' } = workflowExecution ?? {};
    return this.jobs.start(request, { namespace, id, runId });
  }

  async #begin(job: Job, latest: Snapshot): Promise<Step> {
    const earlier = job.recorded ? await readJson<RoundRecord>(job.table.store, job.staging.round(0)) : undefined;
    if (earlier) return this.#advance(job, 0, earlier, true);

    const state = job.operation.initialState(job.input);
    const repeatedVersion = job.key && findKey(readLedger(latest), job.key);
    if (repeatedVersion) return done(job, { state, tally: { conflicts: 0, repeatedVersion } }, true);
    if (job.input.dryRun) return dryRun(job, latest, state);
    let first: RoundRecord;
    try {
      first = await this.#planRound(job, 0, latest, state);
    } catch (error) {
      if (!isFull(error) || !job.table.store.local || !job.operation.withoutStaging) throw error;
      // The part of the staging that did fit has to go too.
      return { ...done(job, { state: await job.operation.withoutStaging(job), tally: job.tally }, true), job: job.ref };
    }
    return this.#advance(job, 0, first, true);
  }

  async #removeIfEnded({ ref, record: { workflow } }: Job): Promise<void> {
    if (!(await isCurrentAttempt()) && (await hasEnded(workflow.id, workflow.runId))) await this.jobs.remove(ref);
  }

  /** Runs small rounds on the spot, and returns the first that is not small, or the result. */
  async #advance(job: Job, firstRound: number, first: RoundRecord, planning: boolean): Promise<Step> {
    for (let [round, record] = [firstRound, first]; ; round++) {
      if (!record.tasks) return done(job, record, planning);
      const fail = failAfterLastWork(job, record);
      const ran = isSmall(record) && (await this.#runTasksHere(job, round, record).catch(fail));
      if (!ran) return handOver(job, round, record);
      cancellationSignal().throwIfAborted();
      record = await this.#commitRound(job, record, { round, failures: [] }).catch(fail);
    }
  }

  /** `false` if the tasks need the workflow's retries. */
  async #runTasksHere(job: Job, round: number, record: TasksRecord): Promise<boolean> {
    const outcomes = await Promise.allSettled(record.tasks.map((_, task) => this.#runTask(job, round, record, task)));
    const failed = outcomes.find((outcome) => outcome.status === 'rejected');
    if (failed && !record.tolerant) throw failed.reason;
    return !failed;
  }

  async #planRound(job: Job, round: number, latest: Snapshot, state: unknown): Promise<RoundRecord> {
    job.at = { round, pinnedVersion: latest.version };
    const planned = await job.operation.plan(job, latest, state).catch(endIfRepeated(job, state));
    if (!('tasks' in planned)) return this.#end(job, round, planned.state);
    const { pinned = latest, ...rest } = planned;
    const pinnedCopy = await this.jobs.storePinned(job, pinned);
    return this.jobs.publishRound(job, round, { ...rest, pinnedVersion: latest.version, pinnedCopy, tally: job.tally });
  }

  async #runTask(job: Job, round: number, record: TasksRecord, index: number): Promise<void> {
    const { table, staging, operation } = job;
    const [task, resultPath] = [record.tasks[index]!, staging.taskResult(round, index)];
    const [finished, pinned] = await Promise.all([
      table.store.head(resultPath),
      this.jobs.readPinned(job, record.pinnedCopy),
    ]);
    if (finished) return;
    const signal = cancellationSignal();
    const sharedFolder = staging.task(round, index);
    const newFolder = (): string => `${sharedFolder}/${uniqueName()}`;
    const result = await this.#slots(async (): Promise<TaskRecord> => {
      signal.throwIfAborted();
      const started = performance.now();
      try {
        const output = await operation.run(job, task, { pinned, state: record.state, newFolder, sharedFolder, signal });
        countTask(job.record.operation, task, performance.now() - started);
        return { output };
      } catch (error) {
        if (await wasOvertaken(job, pinned, task, error)) return {};
        throw error;
      }
    });
    await publishJson(table.store, resultPath, result);
  }

  async #commitRound(job: Job, record: TasksRecord, request: Omit<CommitStepRequest, 'job'>): Promise<RoundRecord> {
    const { round, failures, staged = [] } = request;
    const { table, staging, operation } = job;
    const failureOf = new Map(failures.map(({ task, message }) => [task, message]));
    const [earlier, pinned, tasks] = await Promise.all([
      readJson<RoundRecord>(table.store, staging.round(round + 1)),
      this.jobs.readPinned(job, record.pinnedCopy),
      pLimit(32).map(record.tasks, async (task, index) => {
        if (record.delegated) return { task };
        if (failureOf.has(index)) return { task, failure: failureOf.get(index) };
        const result = await readJson<TaskRecord>(table.store, staging.taskResult(round, index));
        if (!result) throw jobLost(job.ref, table.store.local);
        return { task, output: result.output };
      }),
    ]);
    if (earlier) return earlier;
    job.at = { round, pinnedVersion: record.pinnedVersion };
    job.tally = record.tally;
    const { state, more } = await operation
      .commit(job, { pinned, state: record.state, tasks, staged })
      .catch(endIfRepeated(job, record.state));
    if (!more) return this.#end(job, round + 1, state);
    const { snapshot: latest } = await requireLatest(table);
    assertSupported(latest, table.store.uri);
    return this.#planRound(job, round + 1, latest, state);
  }

  async #end(job: Job, round: number, state: unknown): Promise<RoundRecord> {
    const record = { state, tally: job.tally };
    // The work is done. A store that has just filled up or shut us out must not make it look failed.
    const unrecorded = (error: unknown): RoundRecord => {
      if (error instanceof LanceError && !error.retryable) return record;
      throw error;
    };
    return job.recorded ? this.jobs.publishRound(job, round, record).catch(unrecorded) : record;
  }

  async #tasksOf(job: Job, round: number): Promise<TasksRecord> {
    const record = await this.jobs.readRound(job, round);
    if (!record.tasks) throw new LanceError('JobLost', `Job ${job.ref.id} has no tasks in round ${round}.`);
    return record;
  }
}

/** The workflow does the retrying, so that it knows that no attempt has come near a commit. */
class Unreached extends LanceError {
  override get retryable(): boolean {
    return false;
  }
}

function isSmall({ tasks, handOver, delegated, taskQueue }: TasksRecord): boolean {
  return (
    !handOver &&
    !delegated &&
    taskQueue === undefined &&
    tasks.length <= SHORT_CUT.tasks &&
    sum(tasks, ({ rows }) => rows) <= SHORT_CUT.rows &&
    sum(tasks, ({ bytes }) => bytes) <= SHORT_CUT.bytes
  );
}

function handOver(job: Job, round: number, record: TasksRecord): Step {
  const { activity, tasks, tolerant = false, taskQueue, tally } = record;
  const labels = tasks.slice(0, MOST_LABELS).map(({ label }) => label.slice(0, 120));
  const settings = { tolerant, taskQueue, concurrency: job.input.concurrency, conflicts: tally.conflicts };
  const ref = { ...job.ref, plan: record.pinnedCopy };
  return { kind: 'round', job: ref, round, activity, tasks: tasks.length, labels, ...settings };
}

function done(job: Job, { state, tally }: RoundRecord, quick: boolean, plan?: JobResult['plan']): Step {
  const { versionBefore } = job.record;
  const { versionAfter, repeatedVersion, conflicts } = tally;
  const common: Omit<JobResult, 'durationMs'> = {
    changed: versionAfter !== undefined,
    versionBefore,
    versionAfter: repeatedVersion ?? versionAfter ?? versionBefore,
    conflicts,
    repeated: repeatedVersion === undefined ? undefined : true,
    plan,
  };
  const result = { ...common, ...job.operation.result(state, job.input) };
  return { kind: 'done', result, job: job.recorded ? job.ref : undefined, quick };
}

async function dryRun(job: Job, latest: Snapshot, initial: unknown): Promise<Step> {
  const planned = await job.operation.plan(job, latest, initial);
  const tasks = 'tasks' in planned ? planned.tasks : [];
  return done(job, { state: planned.state, tally: job.tally }, true, {
    tasks: tasks.length,
    rows: sum(tasks, ({ rows }) => rows),
    bytes: sum(tasks, ({ bytes }) => bytes),
    labels: tasks.slice(0, MOST_LABELS).map(({ label }) => label),
  });
}

function endIfRepeated(job: Job, state: unknown): (error: unknown) => { state: unknown; more: false } {
  return (error) => {
    if (!(error instanceof Repeated)) throw error;
    job.tally = { ...job.tally, repeatedVersion: error.version };
    return { state, more: false };
  };
}

function failAfterLastWork(job: Job, { state }: TasksRecord): (error: unknown) => Promise<never> {
  return async (error) => {
    if (isFull(error)) await job.operation.whenFull?.(job, state);
    throw error;
  };
}

/** Whether a task missed a file because another writer replaced what it reads and a cleanup followed. */
async function wasOvertaken(job: Job, pinned: Snapshot, task: Task, error: unknown): Promise<boolean> {
  // Without the files of the segment that it is to follow, LanceDB builds nothing and reports no error.
  const missedFile =
    error instanceof LanceError && ['DamagedTable', 'Internal', 'UnsupportedTable'].includes(error.type);
  if (!missedFile || !task.fragmentIds) return false;
  const latest = (await readLatest(job.table))?.snapshot;
  if (!latest) return false;
  const segments = new Set(latest.segments.map(segmentId));
  return (
    pinned.segments.some((segment) => !segments.has(segmentId(segment))) ||
    pinned.pick(task.fragmentIds).some((before) => {
      const now = latest.fragmentsById.get(before.id);
      return !now || !sameData(before, now) || !sameDeletions(before, now);
    })
  );
}
