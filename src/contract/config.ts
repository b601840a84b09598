import * as z from 'zod';
import { columnFunction } from './columns.js';
import { DEFAULT_TASK_QUEUE } from './names.js';
import { schedules } from './schedules.js';
import { positiveInt } from './values.js';

const properties = z.record(z.string(), z.string());

const catalogConfig = z
  .strictObject({
    impl: z.enum(['dir', 'rest']),
    /** The implementation's own properties: `root` for `dir`, `uri` for `rest`, and so on. */
    properties,
    /**
     * Use this worker's `storage` options instead of vended credentials, so that its tasks never call the catalog.
     * Set it on workers that cannot reach the catalog. Planning and committing need one that can.
     */
    ownCredentials: z.boolean().default(false),
  })
  .refine(
    ({ impl, properties }) => (impl === 'dir' ? properties.root : /^https?:\/\/[^/]/.test(properties.uri ?? '')),
    {
      path: ['properties'],
      error: 'a dir catalog needs `root`, and a rest catalog needs `uri`, an http:// or https:// URL',
    },
  );

export const lanceConfig = z.strictObject({
  taskQueue: z.string().min(1).default(DEFAULT_TASK_QUEUE),
  /** The Temporal server and namespace of the command, unless a flag, the environment or a profile names them. */
  address: z.string().min(1).optional(),
  namespace: z.string().min(1).optional(),
  /** Maintenance schedules by name. `temporal-lance schedule apply` makes the server match them. */
  schedules: schedules.default({}),
  /** Lance's storage options by URI prefix. The longest matching prefix applies. */
  storage: z.record(z.string(), properties).default({}),
  /** Lance Namespace catalogs by the name that inputs use. */
  catalogs: z.record(z.string(), catalogConfig).default({}),
  /** Functions that `lanceMergeColumns` can call on this worker, by name. */
  functions: z.record(z.string(), columnFunction).default({}),
  /** Paths and URI prefixes that tables and sources must lie under. Defaults to no limit. */
  allowedRoots: z.array(z.string().min(1)).min(1).optional(),
  /** Tasks that one worker runs at once; others wait. Defaults to its cores. Lower it when memory is short. */
  maxConcurrentTasks: positiveInt.optional(),
});

/** The configuration as users write it. */
export type LanceConfig = z.input<typeof lanceConfig>;
export type ResolvedConfig = z.output<typeof lanceConfig>;

/** Types the default export of `temporal.config.ts`. */
export function defineConfig(config: LanceConfig): LanceConfig {
  return config;
}
