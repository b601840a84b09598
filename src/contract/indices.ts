import * as z from 'zod';
import { jobOptions, positiveInt, type JobResult } from './values.js';

export const INDEX_TYPES = [
  'btree',
  'bitmap',
  'label_list',
  'fts',
  'fm',
  'ngram',
  'zonemap',
  'bloomfilter',
  'ivf_flat',
  'ivf_pq',
  'ivf_rq',
  'ivf_hnsw_pq',
  'ivf_hnsw_sq',
] as const;
export type IndexType = (typeof INDEX_TYPES)[number];

const LANGUAGES =
  `Arabic Danish Dutch English Finnish French German Greek Hungarian Italian Norwegian Portuguese Romanian
  Russian Spanish Swedish Tamil Turkish`.split(/\s+/);

/** In any case. LanceDB aborts the whole process on a language that it does not know. */
const language = z
  .string()
  .transform((name) => name.charAt(0).toUpperCase() + name.slice(1).toLowerCase())
  .pipe(z.enum(LANGUAGES));

/** LanceDB's own index options, under its names and with its defaults. */
const indexOptions = z
  .strictObject({
    distanceType: z.enum(['l2', 'cosine', 'dot', 'hamming']),
    numPartitions: positiveInt,
    maxIterations: positiveInt,
    sampleRate: positiveInt,
    numSubVectors: positiveInt,
    numBits: positiveInt,
    m: positiveInt,
    efConstruction: positiveInt,
    withPosition: z.boolean(),
    baseTokenizer: z.string(),
    language,
    maxTokenLength: positiveInt,
    lowercase: z.boolean(),
    stem: z.boolean(),
    removeStopWords: z.boolean(),
    customStopWords: z.array(z.string()),
    asciiFolding: z.boolean(),
    ngramMinLength: positiveInt,
    ngramMaxLength: positiveInt,
    prefixOnly: z.boolean(),
    blockSize: z.literal([128, 256]),
  })
  .partial();
export type IndexOptions = z.infer<typeof indexOptions>;

const IVF = ['distanceType', 'numPartitions', 'maxIterations', 'sampleRate'] as const;
const OPTIONS_OF: Record<IndexType, readonly (keyof IndexOptions)[]> = {
  btree: [],
  bitmap: [],
  label_list: [],
  fm: [],
  ngram: [],
  zonemap: [],
  bloomfilter: [],
  fts: [
    'withPosition',
    'baseTokenizer',
    'language',
    'maxTokenLength',
    'lowercase',
    'stem',
    'removeStopWords',
    'customStopWords',
    'asciiFolding',
    'ngramMinLength',
    'ngramMaxLength',
    'prefixOnly',
    'blockSize',
  ],
  ivf_flat: IVF,
  ivf_pq: [...IVF, 'numSubVectors', 'numBits'],
  ivf_rq: [...IVF, 'numBits'],
  ivf_hnsw_pq: [...IVF, 'numSubVectors', 'm', 'efConstruction'],
  ivf_hnsw_sq: [...IVF, 'm', 'efConstruction'],
};

/** A vector query probes its partitions in every segment, so there a further segment costs almost a further query. */
export const DEFAULT_SEGMENT_ROWS = { scalar: 2 ** 20, vector: 2 ** 23 };

/** The most rows in an index segment; see {@link DEFAULT_SEGMENT_ROWS}. Lower it for more parallel tasks. */
const segmentRows = positiveInt.optional();

const indexDefinition = {
  /** The column, or a dotted path to a nested one. */
  column: z.string().min(1),
  /** One of {@link INDEX_TYPES} in any case, or `inverted` for `fts`. */
  type: z
    .string()
    .transform((type) => type.toLowerCase().replace(/^inverted$/, 'fts'))
    .pipe(z.enum(INDEX_TYPES)),
  /** Defaults to `<column>_idx`. */
  name: z
    .string()
    .min(1)
    .max(256)
    .refine((name) => !name.startsWith('__'), 'names that start with "__" are reserved by Lance')
    .optional(),
  options: indexOptions.default({}),
  segmentRows,
};

function checkOptions({ type, options }: { type: IndexType; options: IndexOptions }, context: z.RefinementCtx): void {
  const allowed: readonly string[] = OPTIONS_OF[type];
  for (const key of Object.keys(options).filter((key) => !allowed.includes(key))) {
    const message = `not an option of ${type}, which takes ${allowed.join(', ') || 'none'}`;
    context.addIssue({ code: 'custom', path: ['options', key], message });
  }
}

/** An index that should exist. */
export const indexSpec = z.strictObject(indexDefinition).superRefine(checkOptions);
export type IndexSpec = z.output<typeof indexSpec>;

export const createIndexInput = z
  .strictObject({
    ...jobOptions,
    ...indexDefinition,
    /** Build anew even if an index has this name. The old one serves until the swap. */
    replace: z.boolean().default(false),
    /** Index only these fragments. */
    fragmentIds: z.array(z.int().nonnegative()).min(1).optional(),
  })
  .superRefine(checkOptions);
export type CreateIndexInput = z.input<typeof createIndexInput>;

export interface CreateIndexResult extends JobResult {
  name: string;
  segmentsBuilt: number;
  fragmentsIndexed: number;
  rowsIndexed: number;
}

export const optimizeIndicesInput = z.strictObject({
  ...jobOptions,
  /** Names of the indices to optimize. Defaults to all. */
  indices: z.array(z.string()).min(1, 'name at least one index, or leave it out for all').optional(),
  /** Merge this many of the newest segments with the new rows; 0 only adds segments. Defaults to size tiers. */
  numIndicesToMerge: z.int().nonnegative().optional(),
  /** Rebuild every segment that reads through the fragment reuse index now, not only once that has grown costly. */
  drainReuseIndex: z.boolean().default(false),
  segmentRows,
});
export type OptimizeIndicesInput = z.input<typeof optimizeIndicesInput>;

export interface IndexReport {
  name: string;
  segmentsBefore: number;
  segmentsAfter: number;
  /** Live fragments that the index covers. */
  fragmentsBefore: number;
  fragmentsAfter: number;
  /** Why the index was left as it is, if it is of an unknown or legacy type. */
  skipped?: string;
}

export interface OptimizeIndicesResult extends JobResult {
  indices: IndexReport[];
}
