import type { Client } from '@temporalio/client';
import type * as z from 'zod';
import { DEFAULT_TASK_QUEUE, WORKFLOW_TYPES } from '../contract/names.js';
import { INPUTS, type Results } from '../contract/operations.js';
import { duration, parseInput } from '../contract/values.js';
import { withFailures } from './failures.js';
import { findJob, LanceJob, listJobs, type JobFilter, type JobSummary } from './jobs.js';
import { Labeller, workflowIdOf } from './labels.js';
import { expectWorker } from './no-worker.js';
import { LanceSchedules } from './schedules.js';

export type Operation = keyof typeof INPUTS;
export type InputOf<Name extends Operation> = z.input<(typeof INPUTS)[Name]>;
export type ResultOf<Name extends Operation> = Results[Name];

type Runners = { [Name in Operation]: (input: InputOf<Name>) => Promise<ResultOf<Name>> };
type Starters = { [Name in Operation]: (input: InputOf<Name>) => Promise<LanceJob<ResultOf<Name>>> };

export interface LanceClientOptions {
  client: Client;
  /** Defaults to `lance`. */
  taskQueue?: string;
  /**
   * How long a new job waits for a first worker on the task queue before it is withdrawn with `NoWorker`.
   * Defaults to `5s`. Set it to `false` where workers start on demand.
   */
  workerTimeout?: number | string | false;
}

/* eslint-disable @typescript-eslint/no-unsafe-declaration-merging, @typescript-eslint/no-empty-object-type
   -- The constructor adds one method for each operation. */
export interface LanceClient extends Runners {}

/**
 * Runs operations as workflows: `lance.compact(input)` waits for the result, `lance.start.compact(input)` for the job
 * to start. Both reject with an `ApplicationFailure`, whether the client or the worker found the fault.
 */
export class LanceClient {
  readonly start: Starters;
  readonly schedules: LanceSchedules;
  readonly taskQueue: string;
  private readonly client: Client;
  private readonly workerTimeoutMs: number | false;
  private readonly labeller = new Labeller();

  constructor({ client, taskQueue = DEFAULT_TASK_QUEUE, workerTimeout = '5s' }: LanceClientOptions) {
    this.client = client;
    this.taskQueue = taskQueue;
    this.workerTimeoutMs = workerTimeout !== false && parseInput(duration, workerTimeout, 'workerTimeout');
    this.schedules = new LanceSchedules(client, taskQueue, this.labeller);
    this.start = forEachOperation((operation, input) => this.submit(operation, input)) as Starters;
    Object.assign(
      this,
      forEachOperation(async (operation, input) => (await this.submit(operation, input)).result()),
    );
  }

  /** The job with this workflow id, whoever started it. */
  job(id: string): Promise<LanceJob> {
    return withFailures(() => findJob(this.client, id));
  }

  /** The namespace's jobs, running and recent ones first. The server's list can lag by a moment. */
  jobs(filter: JobFilter = {}): Promise<JobSummary[]> {
    return withFailures(() => listJobs(this.client, filter));
  }

  private submit(operation: Operation, input: unknown): Promise<LanceJob> {
    return withFailures(async () => {
      const parsed = parseInput(INPUTS[operation], input, `${operation} input`);
      const { client, taskQueue, workerTimeoutMs } = this;
      const workflowId = workflowIdOf(operation, parsed);
      // The input travels as it was given: defaults are the worker's to fill in.
      const handle = await this.labeller.labelled(operation, parsed, (labels) =>
        client.workflow.start(WORKFLOW_TYPES[operation], { ...labels, workflowId, taskQueue, args: [input] }),
      );
      if (workerTimeoutMs !== false) await expectWorker(client, handle, workerTimeoutMs);
      return new LanceJob(handle);
    });
  }
}

function forEachOperation(call: (operation: Operation, input: unknown) => Promise<unknown>): object {
  const operations = Object.keys(INPUTS) as Operation[];
  return Object.fromEntries(operations.map((operation) => [operation, (input: unknown) => call(operation, input)]));
}
