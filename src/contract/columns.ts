import type { DataType, RecordBatch, Table } from 'apache-arrow';
import * as z from 'zod';
import { jobOptions, positiveInt, type JobResult } from './values.js';
import { source, sqlText } from './write.js';

export const mergeColumnsInput = z
  .strictObject({
    ...jobOptions,
    /** SQL by the name of the column that it fills. */
    columns: z
      .record(z.string(), sqlText)
      .refine((columns) => Object.keys(columns).length > 0, 'must name a column')
      .refine(
        (columns) => Object.keys(columns).every((name) => !/^$|\.|^_row(id|addr|offset|_\w+_at_version)$/.test(name)),
        "a column's name cannot be empty, have a dot, or be one of Lance's own, such as _rowid",
      )
      .optional(),
    /** Rows to join on the column `on`. Their other columns are merged. */
    sources: z.array(source).min(1).optional(),
    on: z.string().min(1).optional(),
    /** A name under `functions` in the worker's config. */
    function: z.string().min(1).optional(),
    /** The task queue of the workers that run the function. Defaults to the job's own. */
    functionTaskQueue: z.string().min(1).optional(),
    /** The most calls of the function that start in a second, over all workers. Defaults to no limit. */
    maxCallsPerSecond: z.number().positive().optional(),
    /** What to do with columns that the table already has. */
    ifExists: z.enum(['error', 'fillNulls', 'recompute']).default('error'),
    /** Only rows that match get values. The others keep theirs, which for a new column is null. */
    filter: sqlText.optional(),
  })
  .refine(
    (input) => [input.columns, input.sources, input.function].filter(Boolean).length === 1,
    'give exactly one of columns, sources and function',
  )
  .refine(({ sources, on }) => !sources === !on, { path: ['on'], error: 'a join needs both sources and a key column' })
  .refine(
    (input) => input.function ?? !(input.functionTaskQueue ?? input.maxCallsPerSecond),
    'functionTaskQueue and maxCallsPerSecond need a function',
  );
export type MergeColumnsInput = z.input<typeof mergeColumnsInput>;

export interface MergeColumnsResult extends JobResult {
  /** The columns that were added or changed. */
  columns: string[];
  /** Rows that got values. For a join, those that the source has a key for. */
  rowsWritten: number;
  fragmentsWritten: number;
  bytesWritten: number;
  /** Rows that were appended faster than the job could fill them, and count as appended after it. */
  rowsSkipped: number;
}

/** An array of values for each output, an object for each row, or Arrow data: one value a row, in the rows' order. */
export type ColumnValues = Record<string, ArrayLike<unknown>> | readonly object[] | Table | RecordBatch;

type Run = (batch: Table, context: { signal: AbortSignal }) => ColumnValues | Promise<ColumnValues>;

/** Computes columns for `lanceMergeColumns`. */
export const columnFunction = z.strictObject({
  /** The columns that `run` gets. */
  inputs: z.array(z.string()).min(1),
  /** The Arrow type of each column that `run` returns. */
  outputs: z
    .record(
      z.string(),
      z.custom<DataType>(
        (type) => typeof type === 'object' && type !== null && 'typeId' in type,
        'expected an Arrow type, such as new Utf8()',
      ),
    )
    .refine((outputs) => Object.keys(outputs).length > 0, 'must name a column'),
  /** The most rows in one call. The result of each call is saved, so a crash loses no more than this. */
  batchRows: positiveInt.max(1_048_576).default(256),
  /** It is called again if it throws, unless it throws a non-retryable `ApplicationFailure`. */
  run: z.custom<Run>((run) => typeof run === 'function', 'expected a function'),
});
export type ColumnFunction = z.input<typeof columnFunction>;
