import { cleanup } from './cleanup/operation.js';
import { detachClone } from './clone/detach.js';
import { clone } from './clone/operation.js';
import { releaseClone } from './clone/release.js';
import { mergeColumns } from './columns/operation.js';
import { compact } from './compact/operation.js';
import { createIndex } from './indices/create.js';
import { optimizeIndices } from './indices/optimize.js';
import type { Operations } from './job/jobs.js';
import { scan } from './scan/operation.js';
import { overwriteWhere, stagedWrite, write } from './write/operation.js';

/** Everything that runs on the job driver. */
export const OPERATIONS: Operations = {
  write,
  overwriteWhere,
  stagedWrite,
  compact,
  createIndex,
  optimizeIndices,
  mergeColumns,
  scan,
  clone,
  detachClone,
  releaseClone,
  cleanup,
};
