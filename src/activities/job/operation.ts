import type * as z from 'zod';
import type { TaskFailure } from '../../contract/job.js';
import type { JobOptions, JobResult, TableRef } from '../../contract/values.js';
import type { Snapshot } from '../../lance/snapshot.js';
import type { Job } from './job.js';

/** One activity's work. It is stored as JSON in staging. */
export interface Task {
  /** What it holds, for people. */
  label: string;
  /** About what it reads. */
  rows: number;
  bytes: number;
  /** The pinned fragments that it reads. If it fails after another writer replaced one, it counts as overtaken. */
  fragmentIds?: number[];
}

export interface Round<State, T extends Task> {
  /** What the tasks do, such as `rewriting fragments`. */
  activity: string;
  tasks: T[];
  state: State;
  /** The version that the tasks read, if not the one that `plan` was given. */
  pinned?: Snapshot;
  /** Report a task that fails for good to `commit`, instead of failing the job. */
  tolerant?: boolean;
  /** Run the tasks on this queue. */
  taskQueue?: string;
  /** Go back to the workflow even if the round is small enough to run inside the activity that planned it. */
  handOver?: boolean;
  /** Users' own activities do the tasks, so the workflow always gets them and they leave no output. */
  delegated?: boolean;
}

export interface TaskContext<State> {
  pinned: Snapshot;
  state: State;
  /** Names a new folder in staging that only this attempt uses. */
  newFolder: () => string;
  /** A folder in staging that all attempts at this task share. */
  sharedFolder: string;
  /** Aborted when the attempt is cancelled, has timed out, or its worker shuts down. */
  signal: AbortSignal;
}

export interface FinishedRound<State, T extends Task, Output> {
  pinned: Snapshot;
  state: State;
  /** In the order planned. `output` is missing if the task was overtaken or, in a tolerant round, failed. */
  tasks: { task: T; output?: Output; failure?: TaskFailure['message'] }[];
  /** Receipts of the rows that users' own activities staged. */
  staged: string[];
}

/**
 * What an operation adds to the job driver. A job is rounds of `plan`, `run` for each task, and `commit`.
 * `State`, tasks and outputs are JSON in staging, so any worker can carry on. Each method may be called again with the
 * same arguments after a crash, also while the earlier call still runs.
 */
export interface Operation<Input extends JobOptions, State, T extends Task, Output, Result extends JobResult> {
  input: z.ZodType<Input>;
  /** The part of the input that has to be the same when an idempotency key is used again. */
  identity(input: Input): unknown;
  /** The table that the job commits to and stages in. Defaults to `input.table`. */
  target?(input: Input): TableRef;
  /** Whether the target may be missing. `plan` then gets `NO_TABLE`. */
  createsTable?(input: Input): boolean;
  initialState(input: Input): State;
  /** The next round, from the latest version. Without tasks it only commits. A bare state ends the job. */
  plan(job: Job<Input>, latest: Snapshot, state: State): Promise<Round<State, T> | { state: State }>;
  run(job: Job<Input>, task: T, context: TaskContext<State>): Promise<Output>;
  /** Commits through `job.commit`. With `more`, the job goes on with `plan`. */
  commit(job: Job<Input>, round: FinishedRound<State, T, Output>): Promise<{ state: State; more: boolean }>;
  /** Finishes what it can without space, before the job fails for a full disk. No task of the round is running. */
  whenFull?(job: Job<Input>, state: State): Promise<void>;
  /** Does the whole job in one activity, when a local disk has no room for its first plan. */
  withoutStaging?(job: Job<Input>): Promise<State>;
  /** The operation's own part of the result. It may throw `PartlyFailed`. */
  result(state: State, input: Input): Omit<Result, keyof JobResult>;
}

export type AnyOperation = Operation<JobOptions, unknown, Task, unknown, JobResult>;

/** `fragments 3-17`, for a task's label. */
export function fragmentsLabel(ids: readonly number[]): string {
  return ids.length === 1 ? `fragment ${ids[0]}` : `${ids.length} fragments, ${ids[0]} to ${ids.at(-1)}`;
}

export function sum<T>(items: Iterable<T>, amount: (item: T) => number): number {
  let total = 0;
  for (const item of items) total += amount(item);
  return total;
}
