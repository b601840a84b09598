import { msToNumber } from '@temporalio/common/time';
import {
  ActivityFailure,
  ApplicationFailure,
  CancelledFailure,
  ChildWorkflowFailure,
  isCancellation,
  patched,
  scheduleActivity,
  scheduleLocalActivity,
  type ActivityOptions,
} from '@temporalio/workflow';
import type {
  CommitStepRequest,
  JobRef,
  JobRequest,
  PlanRequest,
  RoundStep,
  Settlement,
  Step,
  TaskReport,
} from '../contract/job.js';
import { codeSpan } from '../contract/markdown.js';
import { DEFAULT_HEARTBEAT_TIMEOUT, NO_LOCAL_ACTIVITIES } from '../contract/names.js';

/** The job activities, each with its timeouts and retries. */
export interface Calls {
  /** The part of the input that the workflow itself reads. */
  settings: { heartbeatTimeout: number };
  options: ActivityOptions;
  plan: (request: PlanRequest) => Promise<Step>;
  reach: (request: JobRequest) => Promise<void>;
  task: (step: RoundStep, task: number) => Promise<TaskReport>;
  commit: (request: CommitStepRequest) => Promise<Step>;
  settle: (job: JobRef | JobRequest) => Promise<Settlement>;
  finish: (job: JobRef | JobRequest) => Promise<void>;
  /** As a local activity, which saves a round trip. */
  finishHere: (job: JobRef | JobRequest) => Promise<void>;
}

export function callsFor(input: unknown): Calls {
  const heartbeatTimeout = heartbeatTimeoutOf(input);
  // Activities mark failures that a retry cannot mend. The rest are tried for about ten minutes.
  const options: ActivityOptions = {
    startToCloseTimeout: '24h',
    heartbeatTimeout,
    cancellationType: 'WAIT_CANCELLATION_COMPLETED',
    retry: { initialInterval: '200ms', maximumInterval: '30s', maximumAttempts: 25 },
  };
  // The overall limit keeps a store that asks for long waits from holding up a cancellation.
  const finishing = {
    retry: { initialInterval: '200ms', maximumAttempts: 4 },
    scheduleToCloseTimeout: '5m',
    summary: 'Remove staging',
  } as const;
  return {
    settings: { heartbeatTimeout },
    options,
    plan: (request) => scheduleActivity('lance.plan', [request], { ...options, summary: 'Pin and plan' }),
    reach: (request) => scheduleActivity('lance.reach', [request], { ...options, summary: 'Wait for the store' }),
    task: ({ job, round, labels, taskQueue }, task) =>
      scheduleActivity('lance.task', [{ job, round, task }], {
        ...options,
        taskQueue,
        summary: plainSummary(labels[task] ?? `task ${task + 1}`),
      }),
    commit: (request) => scheduleActivity('lance.commit', [request], { ...options, summary: 'Commit' }),
    settle: (job) =>
      scheduleActivity('lance.settle', [job], { ...options, ...finishing, summary: 'Check the outcome' }),
    finish: (job) => scheduleActivity('lance.finish', [job], { ...options, ...finishing }),
    finishHere: (job) => scheduleLocalActivity('lance.finish', [job], { startToCloseTimeout: '1m', ...finishing }),
  };
}

export function canRunHere(): boolean {
  return !patched(NO_LOCAL_ACTIVITIES);
}

/** The failure that users should see: the cause itself, not the activity or child that carried it. */
export function failureOf(error: unknown): unknown {
  if (!(error instanceof ActivityFailure || error instanceof ChildWorkflowFailure) || isCancellation(error))
    return error;
  // The activity would have been tried again, had the job not been cancelled.
  if (error.retryState === 'CANCEL_REQUESTED') return new CancelledFailure('The job was cancelled');
  if (error.cause instanceof ApplicationFailure) return error.cause;
  return ApplicationFailure.create({
    type: 'Unavailable',
    message: error.cause?.message ?? error.message,
    cause: error,
  });
}

/** Some views of the UI render Markdown and others do not, so only text that needs it becomes a code span. */
function plainSummary(label: string): string {
  return /^[a-z\d]+([ ,:_.-]+[a-z\d]+)*$/i.test(label) && !/ _|_ |www\./.test(label) ? label : codeSpan(label);
}

/** The input is not validated yet. The first activity reports a wrong value; until then the default serves. */
function heartbeatTimeoutOf(input: unknown): number {
  try {
    const milliseconds = msToNumber((input as { heartbeatTimeout: number }).heartbeatTimeout);
    if (milliseconds >= 1000 && milliseconds <= msToNumber('1d')) return milliseconds;
  } catch {
    // The default follows.
  }
  return msToNumber(DEFAULT_HEARTBEAT_TIMEOUT);
}
