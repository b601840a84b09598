// Calls of the activities that only read. They fail with the cause itself.
import {
  ApplicationFailure,
  isCancellation,
  patched,
  scheduleActivity,
  scheduleLocalActivity,
} from '@temporalio/workflow';
import type { InspectActivities } from '../contract/inspect.js';
import type { MaintainActivities } from '../contract/maintain.js';
import { callsFor, canRunHere, failureOf } from './calls.js';

type Activities = MaintainActivities & InspectActivities;
type Read = <Name extends keyof Activities>(
  name: Name,
  request: Parameters<Activities[Name]>[0],
  summary: string,
) => Promise<Awaited<ReturnType<Activities[Name]>>>;

/** About half a minute of retries, so that a table on a store that is down does not hold up the others for long. */
const retry = { initialInterval: '200ms', maximumAttempts: 8 } as const;

export const read: Read = (name, request, summary) =>
  scheduleActivity<never>(name, [request], { ...callsFor({}).options, retry, summary }).catch(rethrowCause);

/** First as a local activity, which saves a round trip. Retries go through the server, which shows their cause. */
export const readHere: Read = (name, request, summary) => {
  if (!canRunHere()) return read(name, request, summary);
  const options = { startToCloseTimeout: '10m', retry: { maximumAttempts: 1 }, summary } as const;
  return scheduleLocalActivity<never>(name, [request], options).catch((error: unknown) => {
    const failure = failureOf(error);
    const isFinal = isCancellation(failure) || (failure instanceof ApplicationFailure && failure.nonRetryable);
    if (isFinal || !patched('retry-reads-on-the-server')) throw failure;
    return read(name, request, summary);
  });
};

function rethrowCause(error: unknown): never {
  throw failureOf(error);
}
