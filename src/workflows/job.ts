// The workflow's half of the job driver. It holds a job reference and counters, and nothing that grows with the table.
import {
  ActivityFailure,
  ApplicationFailure,
  CancellationScope,
  CancelledFailure,
  continueAsNew,
  isCancellation,
  log,
  patched,
  uuid4,
  workflowInfo,
} from '@temporalio/workflow';
import type {
  DoneStep,
  JobRef,
  JobRequest,
  RoundStep,
  Settlement,
  Step,
  TaskFailure,
  TaskReport,
} from '../contract/job.js';
import type { JobProgress } from '../contract/names.js';
import { callsFor, canRunHere, failureOf, type Calls } from './calls.js';
import { Progress } from './progress.js';

/** The most failures that a tolerant round passes on. With more, the cause is not a few bad fragments. */
const MOST_FAILURES = 100;

/** Failures of `lance.settle` that say that the input names no table that a job could have committed to. */
const NO_SUCH_TABLE = ['InvalidInput', 'TableNotFound', 'JobLost'];

/** What a run hands to the next through continue-as-new. */
export interface Resume {
  step: RoundStep;
  nextTask: number;
  failures: TaskFailure[];
  progress: JobProgress;
  startedMs: number;
}

/** Runs a job as the whole of a workflow. */
export async function runJob<Result>(
  operation: JobRequest['operation'],
  input: unknown,
  resume?: Resume,
): Promise<Result> {
  const job = new JobRun(input, new Progress(resume?.progress).publish(), resume);
  const outcome = await job.start(operation, resume);
  // The input is in staging by now, so only what the workflow itself reads is carried over.
  if ('step' in outcome) return continueAsNew(job.calls.settings, outcome);
  return job.finish<Result>(outcome);
}

export interface RunOptions {
  /** Stop with a {@link Resume} when the history has grown long. */
  yieldToNewRun?: boolean;
  /** Receipts for the first commit. */
  staged?: string[];
  /** Runs a task in place of `lance.task`. */
  runTask?: (step: RoundStep, task: number) => Promise<TaskReport>;
}

/** One job, driven from a workflow: ours, or a user's through a step. */
export class JobRun {
  readonly calls: Calls;
  readonly #startedMs: number;
  #nextTask: number;
  #failures: TaskFailure[];
  /** What `lance.finish` needs, once there may be something to remove. */
  #leftovers: JobRef | JobRequest | undefined;

  constructor(
    readonly input: unknown,
    readonly progress = new Progress(),
    resume?: Resume,
  ) {
    this.calls = callsFor(input);
    this.#startedMs = resume?.startedMs ?? Date.now();
    this.#nextTask = resume?.nextTask ?? 0;
    this.#failures = resume?.failures ?? [];
    this.#leftovers = resume?.step.job;
  }

  /** Runs the job from its start or from `resume`, until it is done or the history has grown long. */
  start(operation: JobRequest['operation'], resume?: Resume): Promise<DoneStep | Resume> {
    return this.guard(async () => this.runToEnd(resume?.step ?? (await this.plan(operation)), { yieldToNewRun: true }));
  }

  async plan(operation: JobRequest['operation']): Promise<Step> {
    const request = { id: uuid4(), operation, input: this.input };
    this.#leftovers = request;
    // A small job commits inside this activity.
    const settle = (error: unknown): Promise<never> => this.#settle(error, request);
    const step = await this.calls
      .plan({ ...request, firstRunId: workflowInfo().runId })
      .catch(async (error: unknown) => {
        if (!isUnreached(error) || !patched('wait-for-the-store')) return settle(error);
        // This one cannot commit, so a job that ends while it waits is known to have changed nothing.
        await this.calls.reach(request);
        return this.calls.plan(request).catch(settle);
      });
    this.#leftovers = step.job;
    return step;
  }

  async runToEnd(first: Step, options: RunOptions): Promise<DoneStep | Resume> {
    let step = first;
    while (step.kind === 'round') {
      const { job, round } = step;
      this.progress.startRound(step, this.#nextTask);
      await this.#runTasks(step, options);
      // A new run would not know of the cancellation.
      throwIfCancelled();
      if (this.#nextTask < step.tasks) {
        const [nextTask, failures, startedMs] = [this.#nextTask, this.#failures, this.#startedMs];
        return { step, nextTask, failures, progress: this.progress.current, startedMs };
      }
      this.progress.enter('committing');
      const request = { job, round, failures: this.#failures, staged: step === first ? options.staged : undefined };
      // A commit that has begun is seen through, so that the workflow's outcome says what happened to the table.
      step = await CancellationScope.nonCancellable(() => this.calls.commit(request)).catch((error: unknown) =>
        this.#settle(error, job),
      );
      [this.#nextTask, this.#failures] = [0, []];
    }
    return step;
  }

  async finish<Result>({ result, quick }: DoneStep): Promise<Result> {
    await this.removeStaging(quick);
    return { ...result, durationMs: Date.now() - this.#startedMs } as Result;
  }

  /** If `work` fails or is cancelled, removes the staging and throws the cause. */
  async guard<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      if (typeOf(error) === 'OutcomeUnknown') this.#leftovers = undefined;
      await this.removeStaging(false);
      throw failureOf(error);
    }
  }

  /** Staging that stays costs space until a cleanup, which is no reason to fail or to hide a failure. */
  async removeStaging(quick: boolean): Promise<void> {
    const leftovers = this.#leftovers;
    if (!leftovers) return;
    this.#leftovers = undefined;
    this.progress.enter('finishing');
    const finish = quick && canRunHere() ? this.calls.finishHere : this.calls.finish;
    await CancellationScope.nonCancellable(() => finish(leftovers)).catch((error: unknown) => {
      if ('uri' in leftovers) log.warn('The staging of a Lance job was not removed', { job: leftovers.id, error });
    });
  }

  /** An activity that can commit may have done so unseen, unless its only attempt said why it failed. */
  async #settle(error: unknown, job: JobRef | JobRequest): Promise<never> {
    if (!(error instanceof ActivityFailure)) throw error;
    const { cause } = error;
    const firstAttempt = cause instanceof ApplicationFailure && cause.nonRetryable && !cause.details?.length;
    if (firstAttempt || typeOf(error) === 'OutcomeUnknown') throw error;
    const { landed, open } = await CancellationScope.nonCancellable(() => this.calls.settle(job)).catch(
      (refusal: unknown): Settlement => ({ open: !NO_SUCH_TABLE.includes(typeOf(refusal)) }),
    );
    const reason = isCancellation(failureOf(error)) ? 'It was cancelled.' : `The last error: ${cause?.message}`;
    if (landed !== undefined) {
      const message = `The job committed version ${landed} and then could not report its result. Do not run it again. ${reason}`;
      throw ApplicationFailure.nonRetryable(message, 'PartlyFailed');
    }
    if (!open) throw error;
    throw ApplicationFailure.nonRetryable(
      `The job may or may not have committed. Check the table, or run the job again with the same idempotencyKey. ${reason}`,
      'OutcomeUnknown',
    );
  }

  /** Returns only when no task is in flight, so that nothing writes into staging that is being removed. */
  async #runTasks(step: RoundStep, { yieldToNewRun, runTask = this.calls.task }: RunOptions): Promise<void> {
    const errors: unknown[] = [];
    const shouldYield = (): boolean => yieldToNewRun === true && workflowInfo().continueAsNewSuggested;
    const scope = new CancellationScope();
    const lane = async (): Promise<void> => {
      while (this.#nextTask < step.tasks && errors.length === 0 && !shouldYield()) {
        const task = this.#nextTask++;
        try {
          throwIfCancelled();
          this.progress.taskDone(await runTask(step, task));
        } catch (error) {
          if (step.tolerant && isOwnFault(error) && this.#failures.length < MOST_FAILURES) {
            this.#failures.push({ task, message: (failureOf(error) as Error).message.slice(0, 500) });
          } else {
            errors.push(error);
            scope.cancel();
          }
        }
      }
    };
    await scope.run(() => Promise.all(Array.from({ length: Math.min(step.concurrency, step.tasks) }, lane)));
    if (errors.length > 0) throw errors[0];
  }
}

export function throwIfCancelled(): void {
  if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('The job was cancelled');
}

function isUnreached(error: unknown): boolean {
  const cause = error instanceof ActivityFailure && error.cause;
  return cause instanceof ApplicationFailure && cause.type === 'Unavailable' && cause.nonRetryable === true;
}

/** Whether the failure is about this task alone, and not about the job or its store. */
function isOwnFault(error: unknown): boolean {
  const general = ['JobLost', 'PermissionDenied', 'StorageFull', 'UnsupportedTable'];
  return !isCancellation(failureOf(error)) && !general.includes(typeOf(error));
}

function typeOf(error: unknown): string {
  const failure = failureOf(error);
  return (failure instanceof ApplicationFailure && failure.type) || '';
}
