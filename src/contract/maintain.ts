import * as z from 'zod';
import { cleanupOptions, type CleanupResult } from './cleanup.js';
import { compactOptions, type CompactResult } from './compact.js';
import { indexSpec, optimizeIndicesInput, type CreateIndexResult, type OptimizeIndicesResult } from './indices.js';
import { byteSize, jobOptions, positiveInt, tableRef, uri, type TableRef } from './values.js';

/** A step's options, `true` for its defaults, or `false` to leave the step out. */
function step<Shape extends z.ZodRawShape>(shape: Shape) {
  const options = z.strictObject(shape);
  type Given = boolean | z.input<typeof options> | undefined;
  // A union would report a wrong option as "invalid input", without its key.
  return z
    .custom<Given>()
    .optional()
    .transform((given, context): z.output<typeof options> | false => {
      if (given === false) return false;
      const parsed = options.safeParse(given === true || given === undefined ? {} : given);
      for (const { path, message } of parsed.error?.issues ?? []) context.addIssue({ code: 'custom', path, message });
      return parsed.data ?? z.NEVER;
    });
}

const { targetRows, targetBytes, deletionThreshold, deferIndexRemap } = compactOptions;

export const maintainPolicy = z.strictObject({
  compact: step({ targetRows, targetBytes, deletionThreshold, deferIndexRemap, tiered: z.boolean().default(true) }),
  /** Indices that should exist. One that a table lacks is built; one that it has is left with its settings. */
  indices: z.array(indexSpec).max(50).default([]),
  optimizeIndices: step({ segmentRows: optimizeIndicesInput.shape.segmentRows }),
  cleanup: step(cleanupOptions),
  /** The most bytes that one run rewrites in one table. The next run goes on from there. */
  maxBytes: byteSize.optional(),
});
export type MaintainPolicy = z.input<typeof maintainPolicy>;
export type ResolvedPolicy = z.output<typeof maintainPolicy>;

/** What to maintain, and how. A schedule holds the same keys. */
export const maintainTargets = {
  tables: z.array(tableRef).optional(),
  /** Every table in these folders or catalog namespaces, listed anew by each run. */
  under: z
    .array(
      z.union(
        [
          z.strictObject({ folder: uri }),
          z.strictObject({ catalog: z.string().min(1), namespace: z.array(z.string().min(1)) }),
        ],
        { error: 'expected either { folder } or { catalog, namespace: [...] }' },
      ),
    )
    .optional(),
  policy: maintainPolicy.optional(),
};

export const maintainInput = z
  .strictObject({
    ...jobOptions,
    /** Each step's key is made from this one. */
    idempotencyKey: z.string().min(1).max(480).optional(),
    table: tableRef.optional(),
    ...maintainTargets,
    /** Tables that are maintained at once. `concurrency` bounds the tasks of each. */
    parallelTables: positiveInt.max(100).default(4),
  })
  .refine(
    ({ table, tables, under }) => table ?? (tables?.length || under?.length),
    'give `table`, `tables` or `under`',
  );
export type MaintainInput = z.input<typeof maintainInput>;

/** A job that a table needs. */
export interface PlannedStep {
  operation: keyof StepResults;
  reason: string;
  /** The job's input, without the table. */
  options: object;
  /** There is nothing for it to do unless an earlier step changes the table. */
  followsChange?: true;
}

interface StepResults {
  compact: CompactResult;
  createIndex: CreateIndexResult;
  optimizeIndices: OptimizeIndicesResult;
  cleanup: CleanupResult;
}

export interface Failure {
  type: string;
  message: string;
}

/** A dry run's steps have neither a result nor an error. */
export type StepReport = {
  [Name in keyof StepResults]: { operation: Name; reason: string; result?: StepResults[Name]; error?: Failure };
}[keyof StepResults];

export interface TableReport {
  table: TableRef;
  /** `due` is for dry runs. `busy` means that another run is maintaining the table. */
  status: 'healthy' | 'due' | 'maintained' | 'busy' | 'failed';
  changed: boolean;
  /** Missing if the table could not be read. */
  versionBefore?: number;
  versionAfter?: number;
  steps: StepReport[];
  /** Why no step could run. */
  error?: Failure;
}

/** A run that fails with `PartlyFailed` has this as the first of its failure's `details`. */
export interface MaintainResult {
  changed: boolean;
  /** Set when the run had one table. */
  versionBefore?: number;
  versionAfter?: number;
  durationMs: number;
  /** How many tables ended in each status. */
  counts: Record<TableReport['status'], number>;
  /** The first 50 tables of each status. */
  tables: TableReport[];
}

/** Some of a run's tables, and where the others start: at entry `place` of `under`, after `skip` tables. */
export interface TablePage {
  tables: TableRef[];
  next?: { place: number; skip: number };
  /** Why the entry could not be listed to its end. */
  error?: Failure;
}

/** A run's validated input, without its tables. */
export type RunSettings = Omit<z.output<typeof maintainInput>, 'table' | 'tables'>;

export interface Assessment {
  /** The same for every way to name the table. */
  key: string;
  version: number;
  steps: PlannedStep[];
}

export interface MaintainActivities {
  /** Validates the input. */
  'lance.settings'(input: unknown): Promise<RunSettings>;
  'lance.tables'(
    request: Required<Pick<RunSettings, 'under'>> & { from: Required<TablePage>['next'] },
  ): Promise<TablePage>;
  'lance.assess'(request: { table: TableRef; policy?: ResolvedPolicy }): Promise<Assessment>;
}
