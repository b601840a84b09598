// Helpers for use inside users' own workflows.
export { scanShards } from './scan.js';
export { beginWrite, withWrite, type PendingWrite } from './write.js';
