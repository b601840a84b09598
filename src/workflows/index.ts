// Every function exported here becomes a workflow type on the workers that re-export this module.
export {
  lanceCompact,
  lanceCreateIndex,
  lanceMergeColumns,
  lanceOptimizeIndices,
  lanceOverwriteWhere,
  lanceWrite,
} from './operations.js';
export { lanceMaintain } from './maintain.js';
export { lanceCleanup, lanceClone, lanceDetachClone, lanceInspect, lanceReleaseClone } from './upkeep.js';
