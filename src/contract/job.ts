// What passes between the workflow driver and the job activities. It stays small at any table size.
import type { OperationName } from './names.js';
import type { TableRef } from './values.js';

export interface JobRequest {
  id: string;
  /** An operation, or a step that only users' workflows start. */
  operation: OperationName | 'stagedWrite' | 'scan';
  /** Not validated yet: schedules and the UI bypass the client. */
  input: unknown;
}

export interface PlanRequest extends JobRequest {
  /**
   * The run that asks. Its first attempt is the first at the job, and is not retried if it cannot reach the table.
   * After a reset, attempts count from 1 again in another run.
   */
  firstRunId?: string;
}

/** A job that has pinned its table. Everything else about it lies in the table's staging. */
export interface JobRef {
  id: string;
  table: TableRef;
  /** Where the table was when it was pinned. */
  uri: string;
  /** Names the round's plan. A job whose table was replaced between two attempts to plan has had two. */
  plan?: string;
}

/** Tasks for the workflow to run before it asks for the round's commit. */
export interface RoundStep {
  kind: 'round';
  job: JobRef;
  round: number;
  /** What the tasks do, for people. */
  activity: string;
  tasks: number;
  /** What the first tasks hold, for people. */
  labels: string[];
  /** A task that fails for good is reported to the commit instead of failing the job. */
  tolerant: boolean;
  /** Where the tasks run, if not on the workflow's own queue. */
  taskQueue?: string;
  concurrency: number;
  conflicts: number;
}

export interface DoneStep {
  kind: 'done';
  result: object;
  /** Set if the job left staging to remove. */
  job?: JobRef;
  /** All of it ran in one activity, so the staging is small. */
  quick: boolean;
}

export type Step = RoundStep | DoneStep;

export interface TaskRequest {
  job: JobRef;
  round: number;
  task: number;
}

export interface TaskReport {
  rows: number;
  bytes: number;
}

export interface TaskFailure {
  task: number;
  message: string;
}

export interface CommitStepRequest {
  job: JobRef;
  round: number;
  failures: TaskFailure[];
  /** Receipts of the rows that users' own activities staged. */
  staged?: string[];
}

/** What became of the commit that completes a job, when the activity that was to make it did not say. */
export interface Settlement {
  /** The version that it made. */
  landed?: number;
  /** A worker that went silent just before its put may yet land it. */
  open: boolean;
}

export interface JobActivities {
  'lance.plan'(request: PlanRequest): Promise<Step>;
  'lance.reach'(request: JobRequest): Promise<void>;
  'lance.task'(request: TaskRequest): Promise<TaskReport>;
  'lance.commit'(request: CommitStepRequest): Promise<Step>;
  'lance.settle'(job: JobRef | JobRequest): Promise<Settlement>;
  'lance.finish'(job: JobRef | JobRequest): Promise<void>;
}
