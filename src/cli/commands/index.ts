import type { OperationCommand } from '../parameters.js';
import { clone, detachClone, releaseClone } from './clone.js';
import { mergeColumns } from './columns.js';
import { compact } from './compact.js';
import { createIndex, optimizeIndices } from './indices.js';
import { inspect } from './inspect.js';
import { cleanup, maintain } from './upkeep.js';
import { overwriteWhere, write } from './write.js';

/** In the order of `--help`. */
export const OPERATION_COMMANDS: OperationCommand[] = [
  write,
  overwriteWhere,
  compact,
  createIndex,
  optimizeIndices,
  mergeColumns,
  clone,
  detachClone,
  releaseClone,
  cleanup,
  maintain,
  inspect,
];
