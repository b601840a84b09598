import { LanceError } from '../../contract/failures.js';
import type { Job } from './job.js';

const MOST_SETBACKS = 10;

/** Counts a round whose work other writers overtook, and ends a job that keeps losing. */
export function afterSetback(job: Job, setbacks: number): number {
  job.countConflicts(1);
  if (setbacks < MOST_SETBACKS) return setbacks + 1;
  throw new LanceError(
    'Conflict',
    `Other writers replaced the fragments or indices that this job works on ${setbacks + 1} times in a row. What it committed stays. Run it again when they are done.`,
  );
}
