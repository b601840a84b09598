import { mergeColumnsInput, type MergeColumnsResult } from './columns.js';
import { compactInput, type CompactResult } from './compact.js';
import {
  createIndexInput,
  optimizeIndicesInput,
  type CreateIndexResult,
  type OptimizeIndicesResult,
} from './indices.js';
import { overwriteWhereInput, writeInput, type OverwriteWhereResult, type WriteResult } from './write.js';

/** The input schema of each operation. */
export const INPUTS = {
  write: writeInput,
  overwriteWhere: overwriteWhereInput,
  compact: compactInput,
  createIndex: createIndexInput,
  optimizeIndices: optimizeIndicesInput,
  mergeColumns: mergeColumnsInput,
} as const;

/** The result of each operation. */
export interface Results {
  write: WriteResult;
  overwriteWhere: OverwriteWhereResult;
  compact: CompactResult;
  createIndex: CreateIndexResult;
  optimizeIndices: OptimizeIndicesResult;
  mergeColumns: MergeColumnsResult;
}
