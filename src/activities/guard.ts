import { activityInfo, cancellationSignal, heartbeat } from '@temporalio/activity';
import { ApplicationFailure } from '@temporalio/common';
import type { Resolver } from '../catalog/resolver.js';
import { LanceError, messageOf } from '../contract/failures.js';

const HEARTBEAT_INTERVAL_MS = 250;
/** An unclassified error that comes this often is not going to pass. */
const UNCLASSIFIED_ATTEMPTS = 4;
const MOST_MESSAGE_CHARACTERS = 4000;

/** Gives an activity its heartbeats, and turns its errors into failures that are fit for history. */
export function guarded<Request, Result>(
  resolver: Resolver,
  activity: (request: Request) => Promise<Result>,
): (request: Request) => Promise<Result> {
  return async (request) => {
    // Lance's calls report no progress, so the beat only shows that the process lives. The SDK throttles it.
    const beating = activityInfo().isLocal ? undefined : setInterval(heartbeat, HEARTBEAT_INTERVAL_MS);
    try {
      return await activity(request);
    } catch (error) {
      const signal = cancellationSignal();
      throw signal.aborted && error === signal.reason ? error : toFailure(error, resolver);
    } finally {
      clearInterval(beating);
    }
  };
}

/** The cause is left out: an SDK's error can hold a signed URL or a header. */
export function toFailure(error: unknown, resolver: Resolver): ApplicationFailure {
  const known = error instanceof LanceError ? error : new LanceError('Internal', messageOf(error));
  const exhausted = known.type === 'Internal' && activityInfo().attempt >= UNCLASSIFIED_ATTEMPTS;
  const failure = ApplicationFailure.create({
    type: known.type,
    message: resolver.redact(known.message).slice(0, MOST_MESSAGE_CHARACTERS),
    nonRetryable: !known.retryable || exhausted,
    nextRetryDelay: known.retryAfterMs,
    // An earlier attempt may have committed, and the workflow cannot see that there was one.
    details: activityInfo().attempt > 1 ? [{ attempt: activityInfo().attempt }] : undefined,
  });
  const frames = (error instanceof Error ? error.stack : undefined)?.split('\n').filter((line) => /^ +at /.test(line));
  failure.stack = resolver.redact([failure.message, ...(frames ?? [])].join('\n'));
  return failure;
}
