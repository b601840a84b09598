import * as z from 'zod';
import { LanceError } from './failures.js';
import { DEFAULT_HEARTBEAT_TIMEOUT } from './names.js';

/** Checks `value`, fills in defaults, and otherwise throws `InvalidInput` naming each wrong key. */
export function parseInput<Schema extends z.ZodType>(schema: Schema, value: unknown, what: string): z.output<Schema> {
  const parsed = schema.safeParse(value, {
    error: ({ code, input }) => (code === 'invalid_type' && input === undefined ? 'is missing' : undefined),
  });
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues
    .slice(0, 10)
    .map(({ path, message }) => (path.length > 0 ? `${z.core.toDotPath(path)}: ${message}` : message));
  throw new LanceError('InvalidInput', `Invalid ${what}: ${problems.join('; ')}`);
}

/** A number in the base unit, or text such as `1.5 GB` with one of `units`. */
function quantity(units: Record<string, number>, example: string) {
  const error = `expected a number or text such as ${example} (units: ${Object.keys(units).join(', ')})`;
  return z.union([z.number(), z.string()], { error }).transform((value, context) => {
    const [, amount, unit = ''] = /^(\d+(?:\.\d+)?)\s*([a-z]*)$/.exec(String(value).trim().toLowerCase()) ?? [];
    const result = Math.round(Number(amount) * (unit === '' ? 1 : (units[unit] ?? NaN)));
    if (Number.isSafeInteger(result)) return result;
    context.addIssue({ code: 'custom', message: `${error}, got ${JSON.stringify(value)}` });
    return z.NEVER;
  });
}

export const KB = 1024;
export const MB = 1024 * KB;
export const GB = 1024 * MB;
const TB = 1024 * GB;

/** Bytes, or text such as `512MB`. Units are powers of 1024. */
export const byteSize = quantity(
  { b: 1, kb: KB, mb: MB, gb: GB, tb: TB, kib: KB, mib: MB, gib: GB, tib: TB },
  '"512MB"',
).pipe(z.number().positive());

/** Milliseconds, or text such as `7d`. Text needs its unit: a bare "7" is more likely days than milliseconds. */
export const duration = z
  .union([z.number(), z.string().regex(/^0$|[a-z]\s*$/i, 'a duration needs a unit, as in "7d" or "30s"')])
  .pipe(quantity({ ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 }, '"7d"'));

export const positiveInt = z.int().positive();

/** A path or URI that may enter workflow history. */
export const uri = z
  .string()
  .min(1)
  .max(4096)
  .refine((text) => !text.includes('\0'), 'must not contain a NUL character')
  .refine(
    (text) => !/^[a-z][a-z\d+]*:\/\/([^/]*:[^/]*@|.*[?&](sig|x-amz-[a-z-]+|x-goog-[a-z-]+)=)/i.test(text),
    "must not contain credentials; put them under `storage` in the worker's config",
  );

/** A table: its path or URI, or its id in a catalog that the worker's config names. */
export const tableRef = z.union(
  [z.strictObject({ uri }), z.strictObject({ catalog: z.string().min(1), id: z.array(z.string().min(1)).min(1) })],
  { error: 'expected either { uri } or { catalog, id: [...] }' },
);
export type TableRef = z.infer<typeof tableRef>;

/** Options of every operation that runs as a job on one table. */
export const jobOptions = {
  table: tableRef,
  /** A second run with the same key and input changes nothing and reports the first run's version. */
  idempotencyKey: z.string().min(1).max(512).optional(),
  /** Only plan: the result's `plan` says what would be done. */
  dryRun: z.boolean().default(false),
  /** Tasks in flight at once, over all workers. Raise it when workers have more slots than this. */
  concurrency: positiveInt.max(500).default(16),
  /** How long a silent worker keeps its task. Lower it to notice crashes sooner; raise it on starved machines. */
  heartbeatTimeout: duration.pipe(z.number().min(1000)).prefault(DEFAULT_HEARTBEAT_TIMEOUT),
};
export type JobOptions = z.output<z.ZodObject<typeof jobOptions>>;

/** What every operation that can change a table reports. */
export interface JobResult {
  /** Whether this run changed the table. */
  changed: boolean;
  /** The version that the job pinned; 0 for a table that did not exist. */
  versionBefore: number;
  /** The version of the job's last commit, or `versionBefore` if it made none. */
  versionAfter: number;
  durationMs: number;
  /** Times that another writer got in first, so that a commit was rebased or work redone. */
  conflicts: number;
  /** Set when an earlier run with this `idempotencyKey` did the work. `versionAfter` is then that run's. */
  repeated?: true;
  /** Set by `dryRun`. */
  plan?: PlanSummary;
}

export interface PlanSummary {
  tasks: number;
  /** Rows and bytes that the tasks would read. */
  rows: number;
  bytes: number;
  /** What the first tasks would do. */
  labels: string[];
}
