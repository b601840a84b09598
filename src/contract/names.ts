/** The workflow type behind each operation. */
export const WORKFLOW_TYPES = {
  write: 'lanceWrite',
  overwriteWhere: 'lanceOverwriteWhere',
  compact: 'lanceCompact',
  createIndex: 'lanceCreateIndex',
  optimizeIndices: 'lanceOptimizeIndices',
  mergeColumns: 'lanceMergeColumns',
  clone: 'lanceClone',
  detachClone: 'lanceDetachClone',
  releaseClone: 'lanceReleaseClone',
  cleanup: 'lanceCleanup',
  maintain: 'lanceMaintain',
  inspect: 'lanceInspect',
} as const;

export type OperationName = keyof typeof WORKFLOW_TYPES;

export const DEFAULT_TASK_QUEUE = 'lance';
export const DEFAULT_HEARTBEAT_TIMEOUT = '20s';

/**
 * A patch that sends every activity through the server. A worker that can run local activities declines it, and history
 * records the answer, so workers of both kinds can replay each other's workflows.
 */
export const NO_LOCAL_ACTIVITIES = 'temporal-lance.no-local-activities';

/** The query that every workflow answers with a {@link JobProgress}. */
export const PROGRESS_QUERY = 'lanceProgress';

export interface JobProgress {
  phase: 'planning' | 'running' | 'committing' | 'finishing';
  /** What the current tasks do, such as `rewriting fragments`. */
  activity: string;
  /** Rounds of plan, run and commit so far, counted from 1. */
  round: number;
  /** Tasks of all rounds so far. A further round adds to the total. */
  tasksDone: number;
  tasksTotal: number;
  /** Rows and bytes that finished tasks handled. */
  rows: number;
  bytes: number;
  /** Times that another writer got in first, so that a commit was rebased or work redone. */
  conflicts: number;
  /** Estimated milliseconds until the current tasks are done. */
  etaMs?: number;
}

/** The memo key that says which tables a job works on. Unlike a summary, a memo comes with a list of workflows. */
export const TABLE_MEMO = 'lanceTable';

/** Keyword search attributes. Jobs set them where the namespace has both. */
export const SEARCH_ATTRIBUTES = { table: 'LanceTable', operation: 'LanceOperation' } as const;

/** `create-index` for `createIndex`. */
export function commandName(operation: string): string {
  return operation.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}
