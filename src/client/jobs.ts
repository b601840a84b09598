import {
  ApplicationFailure,
  WorkflowNotFoundError,
  type Client,
  type WorkflowExecutionInfo,
  type WorkflowHandle,
} from '@temporalio/client';
import { LanceError, messageOf } from '../contract/failures.js';
import { PROGRESS_QUERY, TABLE_MEMO, WORKFLOW_TYPES, type JobProgress, type OperationName } from '../contract/names.js';
import { withFailures } from './failures.js';

export type JobState = 'running' | 'completed' | 'failed' | 'cancelled' | 'terminated';

export interface JobSummary {
  /** The workflow id. */
  id: string;
  operation: OperationName;
  /** What the job works on. Absent if neither this client nor one of its schedules started it. */
  table?: string;
  state: JobState;
  taskQueue: string;
  startedAt: Date;
  endedAt?: Date;
}

export interface JobStatus<Result = unknown> extends JobSummary {
  /** Of a running job, if a worker answers. */
  progress?: JobProgress;
  /** The last failure of each activity that is being tried again. */
  retrying?: string[];
  result?: Result;
  error?: { type: string; message: string };
}

export interface JobFilter {
  /** Leave out jobs that have ended. */
  running?: boolean;
  /** Defaults to 20. */
  limit?: number;
}

const STATUS_QUERY_TIMEOUT_MS = 3000;
const OPERATION_OF = new Map<string, OperationName>(
  Object.entries(WORKFLOW_TYPES).map(([operation, type]) => [type, operation as OperationName]),
);

/** A started operation. */
export class LanceJob<Result = unknown> {
  /** The workflow id. */
  readonly id: string;

  constructor(readonly handle: WorkflowHandle) {
    this.id = handle.workflowId;
  }

  /** Rejects with the job's `ApplicationFailure`, or with a `CancelledFailure` or `TerminatedFailure`. */
  result(): Promise<Result> {
    return withFailures(() => this.handle.result() as Promise<Result>);
  }

  /** Needs a live worker. */
  progress(): Promise<JobProgress> {
    return withFailures(() => this.handle.query<JobProgress>(PROGRESS_QUERY));
  }

  /** Asks the job to stop and clean up; {@link result} settles when it has. A commit under way still lands. */
  cancel(): Promise<void> {
    return withFailures(async () => {
      await this.handle.cancel().catch((error: unknown) => {
        if (!(error instanceof WorkflowNotFoundError)) throw error;
      });
    });
  }

  /** The job as it is now. Does not wait for its end. */
  status(): Promise<JobStatus<Result>> {
    return withFailures(async () => {
      const description = await this.handle.describe();
      const summary = summarize(description);
      if (summary.state !== 'running') {
        return this.result().then(
          (result) => ({ ...summary, result }),
          (error: unknown) => ({ ...summary, error: describeFailure(error) }),
        );
      }
      const retrying = (description.raw.pendingActivities ?? []).flatMap(({ lastFailure, attempt }) =>
        lastFailure ? [`attempt ${attempt}: ${lastFailure.message}`] : [],
      );
      const progress = await this.handle.client
        .withDeadline(Date.now() + STATUS_QUERY_TIMEOUT_MS, () => this.progress())
        .catch(() => undefined);
      return { ...summary, progress, retrying };
    });
  }
}

/** Any error as a stable type and a message. */
export function describeFailure(error: unknown): { type: string; message: string } {
  const message = messageOf(error);
  if (error instanceof ApplicationFailure || error instanceof LanceError) {
    return { type: error.type ?? 'Internal', message };
  }
  const name = error instanceof Error ? error.name : '';
  if (name === 'CancelledFailure') return { type: 'Cancelled', message: 'The job was cancelled.' };
  return { type: name === 'TerminatedFailure' ? 'Terminated' : 'Internal', message };
}

export async function findJob(client: Client, id: string): Promise<LanceJob> {
  const handle = client.workflow.getHandle(id);
  const description = await handle.describe().catch((error: unknown) => {
    if (!(error instanceof WorkflowNotFoundError)) throw error;
  });
  if (description && OPERATION_OF.has(description.type)) return new LanceJob(handle);
  const message = `The namespace "${client.options.namespace}" has no Lance job "${id}". \`temporal-lance jobs\` lists them.`;
  throw new LanceError('InvalidInput', message);
}

export async function listJobs(client: Client, { running = false, limit = 20 }: JobFilter): Promise<JobSummary[]> {
  const types = [...OPERATION_OF.keys()].map((type) => `'${type}'`).join(', ');
  const query = `WorkflowType IN (${types}) AND ExecutionStatus ${running ? "= 'Running'" : "!= 'ContinuedAsNew'"}`;
  const jobs: JobSummary[] = [];
  for await (const execution of client.workflow.list({ query, pageSize: Math.min(limit, 1000) })) {
    if (jobs.push(summarize(execution)) >= limit) break;
  }
  return jobs;
}

function summarize(execution: Omit<WorkflowExecutionInfo, 'raw'>): JobSummary {
  const states: Record<string, JobState> = {
    RUNNING: 'running',
    PAUSED: 'running',
    COMPLETED: 'completed',
    CANCELLED: 'cancelled',
    TERMINATED: 'terminated',
  };
  return {
    id: execution.workflowId,
    operation: OPERATION_OF.get(execution.type)!,
    table: execution.memo?.[TABLE_MEMO] as string | undefined,
    state: states[execution.status.name] ?? 'failed',
    taskQueue: execution.taskQueue,
    startedAt: execution.startTime,
    endedAt: execution.closeTime,
  };
}
