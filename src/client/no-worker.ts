import { setTimeout as sleep } from 'node:timers/promises';
import type { Client, WorkflowHandle } from '@temporalio/client';
import { LanceError } from '../contract/failures.js';

/** A history of only "workflow started" and "task scheduled". */
const UNTOUCHED_HISTORY_LENGTH = 2;

/** The server lists a worker for minutes after its last poll. One that is listed but silent may be busy, or dead. */
const PATIENCE_WITH_SILENT_WORKER = 4;

/** Resolves once a worker has taken the new workflow or is seen polling. Otherwise ends it and throws `NoWorker`. */
export async function expectWorker(client: Client, handle: WorkflowHandle, timeoutMs: number): Promise<void> {
  const began = performance.now();
  const waited = () => performance.now() - began;
  let limitMs = timeoutMs;
  for (;;) {
    const { historyLength, taskQueue, startTime } = await handle.describe();
    if (historyLength > UNTOUCHED_HISTORY_LENGTH) return;
    if (waited() > limitMs) {
      const message =
        `No worker polls the task queue "${taskQueue}" in the namespace "${client.options.namespace}", so the job ` +
        'was withdrawn. Start one with `temporal-lance worker` or LancePlugin, or check the name of the queue.';
      await handle.terminate(message);
      throw new LanceError('NoWorker', message);
    }
    await sleep(Math.min(10 + waited() / 4, 500));
    if (waited() < Math.min(1000, timeoutMs)) continue;
    const polls = await lastPolls(client, taskQueue);
    if (polls.some((time) => time > startTime.getTime())) return;
    limitMs = timeoutMs * (polls.length > 0 ? PATIENCE_WITH_SILENT_WORKER : 1);
  }
}

/** When each worker last asked for a workflow task, by the server's clock, rounded down to seconds. */
async function lastPolls(client: Client, name: string): Promise<number[]> {
  const { namespace } = client.options;
  const { pollers } = await client.workflowService.describeTaskQueue({ namespace, taskQueue: { name } });
  return pollers.map(({ lastAccessTime }) => Number(lastAccessTime?.seconds ?? 0) * 1000);
}
