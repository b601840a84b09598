// The second parameter of each workflow is its own, for continue-as-new.
import type { CleanupInput, CleanupResult } from '../contract/cleanup.js';
import type {
  CloneInput,
  CloneResult,
  DetachCloneInput,
  DetachCloneResult,
  ReleaseCloneInput,
  ReleaseCloneResult,
} from '../contract/clone.js';
import type { MergeColumnsInput, MergeColumnsResult } from '../contract/columns.js';
import type { CompactInput, CompactResult } from '../contract/compact.js';
import type {
  CreateIndexInput,
  CreateIndexResult,
  OptimizeIndicesInput,
  OptimizeIndicesResult,
} from '../contract/indices.js';
import type { InspectInput, InspectResult } from '../contract/inspect.js';
import type { OverwriteWhereInput, OverwriteWhereResult, WriteInput, WriteResult } from '../contract/write.js';
import { runJob, type Resume } from './job.js';
import { Progress } from './progress.js';
import { read } from './reads.js';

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

/** Reports a table's health, and changes nothing. */
export function lanceInspect(input: InspectInput): Promise<InspectResult> {
  new Progress().publish();
  return read('lance.inspect', input, 'Read the metadata');
}

/** Removes old versions, the files that nothing needs, and the staging of dead jobs. */
export function lanceCleanup(input: CleanupInput, resume?: Resume): Promise<CleanupResult> {
  return runJob('cleanup', input, resume);
}

/** Makes a table that shares the files of a version of another, and holds them against its cleanup. */
export function lanceClone(input: CloneInput, resume?: Resume): Promise<CloneResult> {
  return runJob('clone', input, resume);
}

/** Copies what a clone reads from its source, and releases its hold. */
export function lanceDetachClone(input: DetachCloneInput, resume?: Resume): Promise<DetachCloneResult> {
  return runJob('detachClone', input, resume);
}

/** Releases the hold of a clone that no longer reads its source. */
export function lanceReleaseClone(input: ReleaseCloneInput, resume?: Resume): Promise<ReleaseCloneResult> {
  return runJob('releaseClone', input, resume);
}
