// Lets users' own activities reach the plugin of the worker that runs them.
import { Context } from '@temporalio/activity';
import { ApplicationFailure } from '@temporalio/common';
import type { ActivityInterceptorsFactory } from '@temporalio/worker';
import type { Jobs } from './job/jobs.js';

const jobsOf = new WeakMap<Context, Jobs>();

export function lendJobs(jobs: Jobs): ActivityInterceptorsFactory {
  return (context) => {
    jobsOf.set(context, jobs);
    return {};
  };
}

/** @param caller The public function that asks, for the error. */
export function currentJobs(caller: string): Jobs {
  const jobs = jobsOf.get(Context.current());
  if (jobs) return jobs;
  throw ApplicationFailure.nonRetryable(
    `${caller} needs the plugin on the worker that runs this activity. Add new LancePlugin(config, { workflows: false }).`,
    'InvalidInput',
  );
}
