import { fromBinary } from '@bufbuild/protobuf';
import type { TableWithBases } from './bases.js';
import { decodeBitmap, type Ids } from './format/bitmap.js';
import { liveRows } from './format/fragment.js';
import {
  VectorDetailsSchema,
  type Fragment,
  type ReuseHistory_Step,
  type Segment,
  type VectorDetails,
} from './format/lance_pb.js';
import { segmentId } from './format/paths.js';
import { readReuseSteps, stepsNeededBy, translateCoverage } from './reuse.js';
import { FLAGS, type Snapshot } from './snapshot.js';
import { latestName, readVersion } from './versions.js';

export interface IndexKind {
  /** Lower case, as in `createIndex`. */
  type: string;
  vector: boolean;
  /** Its entries are row ids, so that with stable row ids it survives compaction as it is. */
  holdsRowIds: boolean;
  /** It answers right through the fragment reuse index. FM and HNSW do not. */
  readsThroughReuse: boolean;
}

/** A segment with its coverage resolved against one version. */
export interface LiveSegment {
  id: string;
  segment: Segment;
  /** The fragment ids that it claims, gone ones included. */
  coverage: ReadonlySet<number>;
  /** The covered fragments that exist, by ascending id. */
  fragments: Fragment[];
  rows: number;
}

/** The segments that share a name. */
export interface Index {
  name: string;
  fieldIds: number[];
  /** `undefined` for an unknown or legacy type, which must be left as it is. */
  kind: IndexKind | undefined;
  segments: LiveSegment[];
  /** The segment that covers each covered fragment. */
  segmentOf: ReadonlyMap<number, LiveSegment>;
}

export interface Indices {
  all: Index[];
  reuseSteps: ReuseHistory_Step[];
}

const SCALAR_KINDS: Record<string, Omit<IndexKind, 'vector'>> = {
  btree: { type: 'btree', holdsRowIds: true, readsThroughReuse: true },
  bitmap: { type: 'bitmap', holdsRowIds: true, readsThroughReuse: true },
  labellist: { type: 'label_list', holdsRowIds: true, readsThroughReuse: true },
  inverted: { type: 'fts', holdsRowIds: true, readsThroughReuse: true },
  ngram: { type: 'ngram', holdsRowIds: true, readsThroughReuse: false },
  fm: { type: 'fm', holdsRowIds: false, readsThroughReuse: false },
  zonemap: { type: 'zonemap', holdsRowIds: false, readsThroughReuse: false },
  bloomfilter: { type: 'bloomfilter', holdsRowIds: false, readsThroughReuse: false },
};

/** The newest format of each index that our LanceDB reads, where that is not 0. It ignores a newer segment. */
const NEWEST_FORMATS: Record<string, number> = { labellist: 1, inverted: 3, fm: 10, vector: 2 };

/** The users' indices of a version, with coverage as Lance reads it. */
export async function readIndices(table: TableWithBases, snapshot: Snapshot): Promise<Indices> {
  const reuseSteps = await redated(table, snapshot, await readReuseSteps(table, snapshot));
  return { all: indicesOf(snapshot, reuseSteps), reuseSteps };
}

export function indicesOf(snapshot: Snapshot, reuseSteps: readonly ReuseHistory_Step[]): Index[] {
  return [...segmentsByName(snapshot)].map(([name, stored]): Index => {
    const segments = stored.map((segment): LiveSegment => {
      const coverage = translateCoverage(storedCoverage(snapshot, segment), reuseSteps);
      const fragments = snapshot.pick(Uint32Array.from(coverage).sort());
      const rows = fragments.reduce((total, fragment) => total + liveRows(fragment), 0);
      return { id: segmentId(segment), segment, coverage, fragments, rows };
    });
    const segmentOf = new Map(segments.flatMap((live) => live.fragments.map(({ id }) => [id, live] as const)));
    const kinds = stored.map(kindOf);
    let kind = kinds.every((each) => each?.type === kinds[0]?.type) ? kinds[0] : undefined;
    // Lance admits only the tagged form of the reuse index in such a table, also after its last entry has gone.
    if (kind && snapshot.hasFlag(FLAGS.taggedReuse)) kind = { ...kind, readsThroughReuse: false };
    return { name, fieldIds: stored[0]!.fieldIds, kind, segments, segmentOf };
  });
}

export function segmentsByName(snapshot: Snapshot): Map<string, Segment[]> {
  const byName = new Map<string, Segment[]>();
  // Lance's own entries are on no column. A user may choose a name like theirs.
  for (const segment of snapshot.segments.filter(({ fieldIds }) => fieldIds.length > 0)) {
    if (!byName.get(segment.name)?.push(segment)) byName.set(segment.name, [segment]);
  }
  return byName;
}

/** The bitmap as the manifest has it. A legacy segment has none, and counts as covering every fragment. */
export function storedCoverage(snapshot: Snapshot, segment: Segment): Ids {
  if (segment.coverage.length === 0) return Uint32Array.from(snapshot.fragments, ({ id }) => id);
  // Lance itself can leave ids above the table's in a bitmap, so only an absurd one is refused.
  const limit = Math.max(2 * snapshot.nextFragmentId, 2 ** 24);
  return decodeBitmap(segment.coverage, limit, `The coverage of index "${segment.name}"`);
}

export function kindOf(segment: Segment): IndexKind | undefined {
  if (segment.coverage.length === 0 || segment.fieldIds.length !== 1) return undefined;
  const name = /^\/?lance\.[a-z.]+\.(\w+)IndexDetails$/.exec(segment.details?.typeUrl ?? '')?.[1]?.toLowerCase() ?? '';
  if ((segment.formatVersion ?? 0) > (NEWEST_FORMATS[name] ?? 0)) return undefined;
  if (name !== 'vector')
    return Object.hasOwn(SCALAR_KINDS, name) ? { ...SCALAR_KINDS[name]!, vector: false } : undefined;
  const { hnsw, quantizer } = vectorDetails(segment);
  if (!quantizer.case) return undefined;
  const type = `ivf_${hnsw ? 'hnsw_' : ''}${quantizer.case}`;
  if (type === 'ivf_sq' || type === 'ivf_hnsw_flat') return undefined;
  return { type, vector: true, holdsRowIds: true, readsThroughReuse: !hnsw };
}

/** Whether it answers with its best rows, whose places dead entries can take. */
export function isRanked(kind: IndexKind | undefined): boolean {
  return kind?.vector === true || kind?.type === 'fts';
}

export function vectorDetails(segment: Segment): VectorDetails {
  return fromBinary(VectorDetailsSchema, segment.details?.value ?? new Uint8Array());
}

/**
 * Lance dates a step by the version that its compaction began with, so a segment that was built in the meantime looks
 * newer than a step that it needs. Such a step gets that segment's date, as it does when cleanup has left no proof.
 */
async function redated(
  table: TableWithBases,
  snapshot: Snapshot,
  steps: ReuseHistory_Step[],
): Promise<ReuseHistory_Step[]> {
  if (steps.length === 0) return steps;
  const doubts = new Map<bigint, ReuseHistory_Step[]>();
  for (const segment of [...segmentsByName(snapshot).values()].flat()) {
    const { tableVersion } = segment;
    const leading = stepsNeededBy({ ...segment, tableVersion: 0n }, storedCoverage(snapshot, segment), steps);
    const older = leading.filter((step) => step.tableVersion < tableVersion);
    if (older.length > 0) doubts.set(tableVersion, [...(doubts.get(tableVersion) ?? []), ...older]);
  }
  const name = doubts.size > 0 && (await latestName(table));
  const dates = new Map<ReuseHistory_Step, bigint>();
  for (const [version, doubtful] of [...doubts].sort(([left], [right]) => Number(left - right))) {
    const builtOn = name && (await readVersion(table, { ...name, version: Number(version) }));
    for (const step of doubtful) {
      const sources = step.groups.flatMap((group) => group.sources.map(({ id }) => id));
      if (!builtOn || builtOn.snapshot.pick(sources).length > 0) dates.set(step, version);
    }
  }
  // Lance orders the steps by their dates.
  let tableVersion = 0n;
  return steps.map((step) => {
    const date = dates.get(step) ?? step.tableVersion;
    if (date > tableVersion) tableVersion = date;
    return { ...step, tableVersion };
  });
}
