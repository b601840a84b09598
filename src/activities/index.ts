import { availableParallelism } from 'node:os';
import type { ActivityInterceptorsFactory } from '@temporalio/worker';
import { Resolver } from '../catalog/resolver.js';
import type { ResolvedConfig } from '../contract/config.js';
import type { InspectActivities } from '../contract/inspect.js';
import type { JobActivities } from '../contract/job.js';
import type { MaintainActivities } from '../contract/maintain.js';
import { guarded } from './guard.js';
import { inspect } from './inspect/inspect.js';
import { Driver } from './job/driver.js';
import { Jobs } from './job/jobs.js';
import { maintainActivities } from './maintain/activities.js';
import { OPERATIONS } from './operations.js';
import { lendJobs } from './lending.js';

export type LanceActivities = JobActivities & MaintainActivities & InspectActivities;

/** The activities of one worker. They share its caches, credentials and task slots. */
export function createActivities(config: ResolvedConfig): {
  activities: LanceActivities;
  interceptor: ActivityInterceptorsFactory;
  close(): Promise<void>;
} {
  const resolver = new Resolver(config);
  const jobs = new Jobs(resolver, OPERATIONS);
  const driver = new Driver(jobs, config.maxConcurrentTasks ?? availableParallelism());
  return {
    activities: {
      'lance.plan': guarded(resolver, (request) => driver.plan(request)),
      'lance.reach': guarded(resolver, (request) => driver.reach(request)),
      'lance.task': guarded(resolver, (request) => driver.task(request)),
      'lance.commit': guarded(resolver, (request) => driver.commit(request)),
      'lance.settle': guarded(resolver, (job) => jobs.settle(job)),
      'lance.finish': guarded(resolver, (job) => jobs.remove(job)),
      'lance.inspect': guarded(resolver, (input) => inspect(resolver, input)),
      ...maintainActivities(resolver),
    },
    interceptor: lendJobs(jobs),
    close: () => resolver.close(),
  };
}
