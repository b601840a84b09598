import * as z from 'zod';
import { jobOptions, positiveInt, tableRef, type JobResult } from './values.js';

export const cloneInput = z
  .strictObject({
    ...jobOptions,
    /** Where the clone is made. */
    target: tableRef,
    /** The version of `table` to clone. Defaults to the latest. Excludes `tag`. */
    version: positiveInt.optional(),
    tag: z.string().min(1).optional(),
    /** Keep the source's cleanup from deleting what the clone reads. Turn it off only for a source that is read-only. */
    hold: z.boolean().default(true),
  })
  .refine(({ version, tag }) => version === undefined || tag === undefined, 'give either `version` or `tag`');
export type CloneInput = z.input<typeof cloneInput>;

/** The versions of {@link JobResult} are the clone's. */
export interface CloneResult extends JobResult {
  /** Missing if `repeated`. */
  sourceVersion?: number;
  /** The branch of the source that holds the clone's files. */
  hold?: string;
}

export const detachCloneInput = z.strictObject(jobOptions);
export type DetachCloneInput = z.input<typeof detachCloneInput>;

export interface DetachCloneResult extends JobResult {
  bytesCopied: number;
  holdsReleased: number;
  /** Why the hold stays: tags, branches, clones or running scans of this clone, and tags or branches on the hold. */
  holdKeptFor: string[];
}

export const releaseCloneInput = z.strictObject({
  ...jobOptions,
  /** The clone of `table`. It need not exist any more. */
  target: tableRef,
  /** Release the hold even if the clone still reads the source's files. The source's next cleanup can then break it. */
  force: z.boolean().default(false),
});
export type ReleaseCloneInput = z.input<typeof releaseCloneInput>;

export interface ReleaseCloneResult extends JobResult {
  holdsReleased: number;
}
