// The types that both `temporal-lance` and `temporal-lance/client` export.
export type { CleanupInput, CleanupResult } from './cleanup.js';
export type {
  CloneInput,
  CloneResult,
  DetachCloneInput,
  DetachCloneResult,
  ReleaseCloneInput,
  ReleaseCloneResult,
} from './clone.js';
export type { ColumnFunction, ColumnValues, MergeColumnsInput, MergeColumnsResult } from './columns.js';
export type { CompactInput, CompactResult } from './compact.js';
export type { FailureType } from './failures.js';
export type {
  CreateIndexInput,
  CreateIndexResult,
  IndexOptions,
  IndexReport,
  IndexType,
  OptimizeIndicesInput,
  OptimizeIndicesResult,
} from './indices.js';
export type { IndexHealth, InspectInput, InspectResult } from './inspect.js';
export type { MaintainInput, MaintainPolicy, MaintainResult, StepReport, TableReport } from './maintain.js';
export type { JobProgress, OperationName } from './names.js';
export type { ReadShardOptions, ScanInput, ScanResult, Shard } from './scan.js';
export type { ScheduleConfig } from './schedules.js';
export type { JobResult, PlanSummary, TableRef } from './values.js';
export type {
  OverwriteWhereInput,
  OverwriteWhereResult,
  RowsReceipt,
  Source,
  StagedWriteInput,
  WriteInput,
  WriteResult,
  WriteTarget,
} from './write.js';
