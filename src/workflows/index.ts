// Every function exported here becomes a workflow type on the workers that re-export this module.
export { lanceMaintain } from './maintain.js';
export * from './operations.js';
