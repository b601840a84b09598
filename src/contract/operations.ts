import { cleanupInput, type CleanupResult } from './cleanup.js';
import { cloneInput, detachCloneInput, releaseCloneInput } from './clone.js';
import type { CloneResult, DetachCloneResult, ReleaseCloneResult } from './clone.js';
import { mergeColumnsInput, type MergeColumnsResult } from './columns.js';
import { compactInput, type CompactResult } from './compact.js';
import {
  createIndexInput,
  optimizeIndicesInput,
  type CreateIndexResult,
  type OptimizeIndicesResult,
} from './indices.js';
import { inspectInput, type InspectResult } from './inspect.js';
import { maintainInput, type MaintainResult } from './maintain.js';
import { overwriteWhereInput, writeInput, type OverwriteWhereResult, type WriteResult } from './write.js';

/** The input schema of each operation. */
export const INPUTS = {
  write: writeInput,
  overwriteWhere: overwriteWhereInput,
  compact: compactInput,
  createIndex: createIndexInput,
  optimizeIndices: optimizeIndicesInput,
  mergeColumns: mergeColumnsInput,
  clone: cloneInput,
  detachClone: detachCloneInput,
  releaseClone: releaseCloneInput,
  cleanup: cleanupInput,
  maintain: maintainInput,
  inspect: inspectInput,
} as const;

/** The result of each operation. */
export interface Results {
  write: WriteResult;
  overwriteWhere: OverwriteWhereResult;
  compact: CompactResult;
  createIndex: CreateIndexResult;
  optimizeIndices: OptimizeIndicesResult;
  mergeColumns: MergeColumnsResult;
  clone: CloneResult;
  detachClone: DetachCloneResult;
  releaseClone: ReleaseCloneResult;
  cleanup: CleanupResult;
  maintain: MaintainResult;
  inspect: InspectResult;
}
