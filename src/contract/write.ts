import * as z from 'zod';
import type { JobRef } from './job.js';
import { byteSize, jobOptions, positiveInt, tableRef, uri, type JobResult } from './values.js';

/** Lance writes no fragment with more rows than this. */
export const MAX_FRAGMENT_ROWS = 1_048_576;

/** A SQL expression in Lance's dialect. */
export const sqlText = z.string().max(65_536).regex(/\S/, 'must not be empty');

export const source = z.union(
  [
    /** Parquet, Arrow IPC or JSON Lines: a file, a folder or a glob. */
    z.strictObject({ uri }),
    /** Another Lance table, pinned when the job starts. */
    z.strictObject({
      table: tableRef,
      version: positiveInt.optional(),
      filter: sqlText.optional(),
      columns: z.array(z.string()).min(1).optional(),
    }),
    /** A few rows. They are stored in workflow history. */
    z.strictObject({ rows: z.array(z.record(z.string(), z.json())).max(10_000) }),
  ],
  { error: 'expected { uri }, { table, version?, filter?, columns? } or { rows } with at most 10000 rows of JSON' },
);
export type Source = z.infer<typeof source>;

const fragmentSizing = {
  /** The most rows in a new fragment. */
  rowsPerFragment: positiveInt.max(MAX_FRAGMENT_ROWS).default(MAX_FRAGMENT_ROWS),
  /** The most bytes of Arrow data in a new fragment. A task holds a few times this in memory. */
  bytesPerFragment: byteSize.prefault('32MB'),
};
export type FragmentSizing = z.output<z.ZodObject<typeof fragmentSizing>>;

export const writeInput = z.strictObject({
  ...jobOptions,
  ...fragmentSizing,
  sources: z.array(source).min(1),
  /** `create` fails if the table exists, `append` if it does not. `overwrite` replaces or creates it. */
  mode: z.enum(['create', 'append', 'overwrite']),
  /** With `overwrite`, take the sources' types even for columns that the table already has. */
  replaceSchema: z.boolean().default(false),
  /** Give a new table row ids that survive compaction and updates. */
  stableRowIds: z.boolean().default(false),
});
export type WriteInput = z.input<typeof writeInput>;

export interface WriteResult extends JobResult {
  rowsWritten: number;
  fragmentsWritten: number;
  bytesWritten: number;
}

export const overwriteWhereInput = z.strictObject({
  ...jobOptions,
  ...fragmentSizing,
  /** Selects the rows to replace. */
  predicate: sqlText,
  /** The new rows. With none, the matching rows are only deleted. */
  sources: z.array(source).default([]),
  /** Require every new row to satisfy the predicate. Without that, a second run would keep and double the others. */
  validatePredicate: z.boolean().default(true),
  /** The version that the new rows were computed from. The job fails if matching rows have changed since. */
  readVersion: positiveInt.optional(),
});
export type OverwriteWhereInput = z.input<typeof overwriteWhereInput>;

export interface OverwriteWhereResult extends WriteResult {
  rowsDeleted: number;
  /** Fragments that the predicate was evaluated on; an index spares the others. */
  fragmentsScanned: number;
}

/** A write whose rows come from users' own activities. */
export const stagedWriteInput = z.discriminatedUnion('mode', [
  writeInput.omit({ sources: true, dryRun: true }),
  overwriteWhereInput.omit({ sources: true, dryRun: true }).extend({ mode: z.literal('overwriteWhere') }),
]);
export type StagedWriteInput = z.input<typeof stagedWriteInput>;

/** Where `stageRows` puts rows. It is small and holds no secret, so it can be an activity's argument. */
export interface WriteTarget {
  /** Missing if an earlier run with the same idempotency key has committed. Rows are then dropped. */
  job?: JobRef;
}

/** Proof of staged rows. Only rows whose receipt reaches the commit are written. */
export type RowsReceipt = string;
