// What is particular to vector indices: their model of centroids and quantizer.
import { fromBinary } from '@bufbuild/protobuf';
import { LanceError } from '../../contract/failures.js';
import type { IndexOptions, IndexType } from '../../contract/indices.js';
import { storeOfBase, type TableWithBases } from '../../lance/bases.js';
import { readDeletions } from '../../lance/deletions.js';
import { range, union, type Ids } from '../../lance/format/bitmap.js';
import { liveRows } from '../../lance/format/fragment.js';
import { IvfModelSchema, type Fragment, type Segment } from '../../lance/format/lance_pb.js';
import { segmentFolder } from '../../lance/format/paths.js';
import { kindOf, vectorDetails } from '../../lance/indices.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { sum } from '../job/operation.js';
import type { Settings } from './settings.js';

const METRICS = ['l2', 'cosine', 'dot', 'hamming'] as const;
/** Lance's own defaults. */
const SAMPLE_RATE = 256;
const MOST_PARTITIONS = 4096;
/** A sample is spread over at most this many fragments, in blocks of rows. */
const SAMPLE_FRAGMENTS = 128;
const SAMPLE_BLOCK = 16;

/** The settings that a vector segment was built with, apart from its partitions. */
export function vectorSettings(segment: Segment): Settings {
  const { metric, hnsw, quantizer } = vectorDetails(segment);
  const options: IndexOptions = {
    distanceType: METRICS[metric],
    numBits: quantizer.case === 'pq' || quantizer.case === 'rq' ? quantizer.value.bits : undefined,
    numSubVectors: quantizer.case === 'pq' ? quantizer.value.subVectors : undefined,
    m: hnsw?.m,
    efConstruction: hnsw?.efConstruction,
  };
  return { type: kindOf(segment)!.type as IndexType, options };
}

function rowsPerPartition(type: IndexType): number {
  return type.includes('hnsw') ? 2 ** 20 : type === 'ivf_pq' ? 8192 : 4096;
}

/** The partitions that one native build over all the rows would have. */
export function partitionsFor({ type, options }: Settings, rows: number): number {
  return options.numPartitions ?? Math.min(Math.max(Math.floor(rows / rowsPerPartition(type)), 1), MOST_PARTITIONS);
}

export function rowsToTrain({ type, options }: Settings): number {
  return Math.max(options.numPartitions ?? 1, type.endsWith('_pq') ? 2 ** (options.numBits ?? 8) : 1);
}

export function tooFewRows(settings: Settings, found: string): LanceError {
  return new LanceError(
    'InvalidInput',
    `Too few rows to train this ${settings.type} index: it needs at least ${rowsToTrain(settings)} vectors, and ${found}. Add rows first; a table this small is searched quickly without an index.`,
  );
}

/** As many rows as Lance would train on, spread evenly: the fragments to show, and the rows of each to hide. */
export async function trainingSample(
  table: TableWithBases,
  snapshot: Snapshot,
  all: readonly Fragment[],
  { options }: Settings,
): Promise<{ fragments: readonly Fragment[]; hidden?: Map<number, Ids> }> {
  const wanted = (options.sampleRate ?? SAMPLE_RATE) * Math.max(options.numPartitions ?? 1, 256);
  const everyNth = Math.min(Math.ceil(all.length / SAMPLE_FRAGMENTS), Math.floor(sum(all, liveRows) / wanted));
  const fragments = all.filter((_, at) => at % Math.max(everyNth, 1) === 0);
  const stride = Math.floor(sum(fragments, liveRows) / wanted);
  if (stride < 2) return { fragments };
  const hidden = new Map<number, Ids>();
  for (const fragment of fragments.filter(({ physicalRows }) => physicalRows > SAMPLE_BLOCK)) {
    const unsampled = range(fragment.physicalRows).filter((offset) => Math.floor(offset / SAMPLE_BLOCK) % stride !== 0);
    hidden.set(
      fragment.id,
      fragment.deletions ? union(unsampled, await readDeletions(table, snapshot, fragment)) : unsampled,
    );
  }
  return { fragments: fragments.filter(({ id, physicalRows }) => hidden.get(id)?.length !== physicalRows), hidden };
}

/** The partitions of a segment's model, from the second global buffer of its index file. */
export async function readPartitions(table: TableWithBases, snapshot: Snapshot, segment: Segment): Promise<number> {
  const store = await storeOfBase(table, snapshot, segment.baseId);
  const path = `${segmentFolder(segment)}/index.idx`;
  const read = async (offset: number, length: number): Promise<Buffer> => {
    const bytes = offset >= 0 && offset + length <= size ? await store.get(path, { offset, length }) : undefined;
    if (bytes?.length !== length) throw new LanceError('DamagedTable', `${store.uri}/${path} is missing or cut short.`);
    return Buffer.from(bytes);
  };
  const size = (await store.head(path))?.size ?? 0;
  const buffers = Number((await read(size - 40, 40)).readBigUInt64LE(16));
  const second = await read(buffers + 16, 16);
  const model = await read(Number(second.readBigUInt64LE(0)), Number(second.readBigUInt64LE(8)));
  return fromBinary(IvfModelSchema, model, { readUnknownFields: false }).partitionRows.length;
}
