// Calls of the activities that only read. They fail with the cause itself.
import { scheduleActivity, scheduleLocalActivity } from '@temporalio/workflow';
import type { InspectActivities } from '../contract/inspect.js';
import type { MaintainActivities } from '../contract/maintain.js';
import { callsFor, failureOf } from './calls.js';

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

/** As a local activity, which saves a round trip. */
export const readHere: Read = (name, request, summary) =>
  scheduleLocalActivity<never>(name, [request], { startToCloseTimeout: '10m', retry, summary }).catch(rethrowCause);

function rethrowCause(error: unknown): never {
  throw failureOf(error);
}
