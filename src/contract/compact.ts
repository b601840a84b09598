import * as z from 'zod';
import { byteSize, jobOptions, positiveInt, type JobResult } from './values.js';
import { MAX_FRAGMENT_ROWS } from './write.js';

export const compactOptions = {
  /** The most rows in a rewritten fragment. Fragments above half of either target are left alone. */
  targetRows: positiveInt.max(MAX_FRAGMENT_ROWS).default(MAX_FRAGMENT_ROWS),
  /** The most bytes in a rewritten fragment. */
  targetBytes: byteSize.prefault('512MB'),
  /** A fragment of any size is rewritten when more than this share of its rows is deleted. Lance's floor is 0.1. */
  deletionThreshold: z.number().min(0.1).max(1).default(0.1),
  /** Stop after rewriting this many fragments. */
  maxFragments: positiveInt.optional(),
  /** Stop after rewriting this many bytes. */
  maxBytes: byteSize.optional(),
  /** Merge only fragments of similar size, so that frequent runs do not rewrite a large fragment for a few new rows. */
  tiered: z.boolean().default(false),
  /**
   * Record where rows moved in the fragment reuse index, instead of indexing them anew. It is much faster, but only for
   * a table that nothing else compacts until `optimizeIndices` has drained that index: LanceDB 0.40's `optimize()` and
   * pylance 13's `compact_files()` would empty its BTREE and full-text indices without an error.
   */
  deferIndexRemap: z.boolean().default(false),
  /** Groups of fragments in one commit. Lower it to see results sooner, raise it for fewer versions. */
  groupsPerCommit: positiveInt.max(1000).default(64),
};
export type CompactOptions = z.output<z.ZodObject<typeof compactOptions>>;

export const compactInput = z.strictObject({ ...jobOptions, ...compactOptions });
export type CompactInput = z.input<typeof compactInput>;

export interface CompactResult extends JobResult {
  fragmentsRemoved: number;
  fragmentsAdded: number;
  rowsRewritten: number;
  bytesRead: number;
  bytesWritten: number;
  /** Index segments built to keep rewritten rows indexed. */
  segmentsBuilt: number;
  /** Indices of an unknown type. The fragments that they cover were left alone. */
  heldBackBy: string[];
}
