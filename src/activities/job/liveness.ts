// What only the Temporal server knows: whether an attempt or a workflow still counts.
import { activityInfo, getClient } from '@temporalio/activity';
import { LanceError, messageOf } from '../../contract/failures.js';

const GRPC_NOT_FOUND = 5;

/** `false` once this attempt has timed out or its workflow has ended. A frozen worker learns that too late by itself. */
export async function isCurrentAttempt(): Promise<boolean> {
  const { namespace, taskToken } = activityInfo();
  try {
    await getClient().workflowService.recordActivityTaskHeartbeat({ namespace, taskToken });
    return true;
  } catch (cause) {
    if ((cause as { code?: unknown }).code === GRPC_NOT_FOUND) return false;
    throw new LanceError('Unavailable', `The Temporal server did not answer: ${messageOf(cause)}`, { cause });
  }
}

/** Continue-as-new and reset hand a job on to a later run, which counts as the same. */
export async function hasEnded(workflowId: string, runId: string): Promise<boolean> {
  const own = await describeRun(workflowId, runId);
  if (!own.closed) return false;
  const last = await describeRun(workflowId);
  return last.closed || last.firstRunId !== own.firstRunId;
}

async function describeRun(id: string, runId?: string): Promise<{ closed: boolean; firstRunId: unknown }> {
  const { closeTime, raw } = await getClient().workflow.getHandle(id, runId).describe();
  return { closed: closeTime !== undefined, firstRunId: raw.workflowExecutionInfo?.firstRunId };
}
