// The second parameter of each workflow is its own, for continue-as-new.
import type { MergeColumnsInput, MergeColumnsResult } from '../contract/columns.js';
import type { CompactInput, CompactResult } from '../contract/compact.js';
import type {
  CreateIndexInput,
  CreateIndexResult,
  OptimizeIndicesInput,
  OptimizeIndicesResult,
} from '../contract/indices.js';
import type { OverwriteWhereInput, OverwriteWhereResult, WriteInput, WriteResult } from '../contract/write.js';
import { runJob, type Resume } from './job.js';

/** Creates a table, appends to it or overwrites it, in one version. */
export function lanceWrite(input: WriteInput, resume?: Resume): Promise<WriteResult> {
  return runJob('write', input, resume);
}

/** Replaces the rows that match a predicate, in one version. */
export function lanceOverwriteWhere(input: OverwriteWhereInput, resume?: Resume): Promise<OverwriteWhereResult> {
  return runJob('overwriteWhere', input, resume);
}

/** Merges small fragments and drops deleted rows. Rows that were indexed stay indexed. */
export function lanceCompact(input: CompactInput, resume?: Resume): Promise<CompactResult> {
  return runJob('compact', input, resume);
}

/** Builds an index as segments, and commits them in one version. */
export function lanceCreateIndex(input: CreateIndexInput, resume?: Resume): Promise<CreateIndexResult> {
  return runJob('createIndex', input, resume);
}

/** Indexes new rows and merges small segments. It never compacts data or removes versions. */
export function lanceOptimizeIndices(input: OptimizeIndicesInput, resume?: Resume): Promise<OptimizeIndicesResult> {
  return runJob('optimizeIndices', input, resume);
}

/** Adds or backfills columns from SQL, a join or a registered function, in one version. */
export function lanceMergeColumns(input: MergeColumnsInput, resume?: Resume): Promise<MergeColumnsResult> {
  return runJob('mergeColumns', input, resume);
}
