import * as z from 'zod';
import type { JobRef } from './job.js';
import { byteSize, jobOptions, positiveInt } from './values.js';
import { sqlText } from './write.js';

/** A shard costs the user's workflow about six history events, and Temporal warns at 10,240. */
const MOST_SHARDS = 1500;

export const readOptions = z.strictObject({
  /** Top-level columns, in this order. Defaults to all. */
  columns: z.array(z.string()).min(1).optional(),
  /** Only rows that match are read. */
  filter: sqlText.optional(),
});
export type ReadShardOptions = z.input<typeof readOptions>;

export const scanInput = z
  .strictObject({
    table: jobOptions.table,
    concurrency: jobOptions.concurrency,
    heartbeatTimeout: jobOptions.heartbeatTimeout,
    ...readOptions.shape,
    /** At most one of `version`, `tag` and `asOf`. Defaults to the latest version. */
    version: positiveInt.optional(),
    tag: z.string().min(1).optional(),
    /** A time with its offset, such as `2026-03-01T00:00:00Z`: the version that was the latest then. */
    asOf: z.iso
      .datetime({ offset: true, error: 'expected a time with its offset, as in 2026-03-01T00:00:00Z' })
      .optional(),
    /** The most rows in a shard, before the filter. */
    rowsPerShard: positiveInt.default(1_000_000),
    /** The most stored bytes in a shard, over all columns. */
    bytesPerShard: byteSize.prefault('512MB'),
    /** Shards grow beyond both sizes to stay within this number, which bounds the workflow's history. */
    maxShards: positiveInt.max(MOST_SHARDS).default(500),
  })
  .refine(
    ({ version, tag, asOf }) => [version, tag, asOf].filter((each) => each !== undefined).length < 2,
    'give only one of version, tag and asOf',
  );
export type ScanInput = z.input<typeof scanInput>;

/** Some rows of a pinned version. It is small and holds no secret, so it can be an activity's argument. */
export interface Shard {
  job: JobRef;
  /** From 0, in the table's order. */
  index: number;
  count: number;
}

export interface ScanResult<ShardResult = unknown> {
  /** The version that all shards read. */
  version: number;
  /** Its rows, before any filter. */
  rows: number;
  shards: number;
  /** What each shard's activity returned, in the shards' order. */
  results: ShardResult[];
  durationMs: number;
}
