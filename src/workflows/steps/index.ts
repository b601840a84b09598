// Helpers for use inside users' own workflows.
export { beginWrite, withWrite, type PendingWrite } from './write.js';
