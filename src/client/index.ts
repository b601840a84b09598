export { LanceClient, type LanceClientOptions, type InputOf, type Operation, type ResultOf } from './client.js';
export type { JobFilter, JobState, JobStatus, JobSummary, LanceJob } from './jobs.js';
export type { ApplyOptions, LanceSchedules, ScheduleChange, ScheduleStatus } from './schedules.js';
export type * from '../contract/types.js';
