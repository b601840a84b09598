import * as z from 'zod';
import { duration, jobOptions, positiveInt, type JobResult } from './values.js';

export const cleanupOptions = {
  /** Versions made at least this long ago go. Raise it if readers fail on files that have gone. */
  olderThan: duration.prefault('7d'),
  /** This many of the newest versions stay, however old they are. */
  keepVersions: positiveInt.default(1),
};
export type CleanupOptions = z.output<z.ZodObject<typeof cleanupOptions>>;

export const cleanupInput = z.strictObject({ ...jobOptions, ...cleanupOptions });
export type CleanupInput = z.input<typeof cleanupInput>;

/** With `dryRun`, the counts say what would go. */
export interface CleanupResult extends JobResult {
  versionsRemoved: number;
  /** Data, blob, deletion, index and transaction files. */
  filesRemoved: number;
  /** Dead jobs whose staging was removed. */
  stagingRemoved: number;
  bytesFreed: number;
  /** Versions that are old enough to go, and that a tag, branch, clone or running job keeps. */
  versionsHeld: number;
}
