// The fragment reuse index records where compaction moved rows. Lance passes the row addresses in older index
// segments through it when it loads them, so a compaction need not rewrite those segments.
import { create, fromBinary, toBinary } from '@bufbuild/protobuf';
import { LanceError } from '../contract/failures.js';
import { storeOfBase, type TableWithBases } from './bases.js';
import { difference, encodeBitmap, range, type Ids } from './format/bitmap.js';
import {
  ReuseDetailsSchema,
  ReuseHistory_GroupSchema,
  ReuseHistorySchema,
  SegmentSchema,
  type Fragment,
  type ReuseDetails,
  type ReuseHistory_Group,
  type ReuseHistory_Step,
  type Segment,
} from './format/lance_pb.js';
import { newSegmentUuid, segmentFolder } from './format/paths.js';
import { FLAGS, type Snapshot } from './snapshot.js';

export const REUSE_INDEX = '__lance_frag_reuse';
const TYPE_URL = '/lance.table.FragmentReuseIndexDetails';
const MOST_INLINE_BYTES = 204_800;
const DETAILS_FILE = 'details.binpb';

/** The compactions on record, oldest first. */
export async function readReuseSteps(table: TableWithBases, snapshot: Snapshot): Promise<ReuseHistory_Step[]> {
  const entry = snapshot.segments.find(({ name }) => name === REUSE_INDEX);
  if (!entry) return [];
  if (snapshot.hasFlag(FLAGS.taggedReuse) || (entry.formatVersion ?? 0) !== 0) {
    throw new LanceError(
      'UnsupportedTable',
      `${table.store.uri} has a tagged fragment reuse index. Compact it and build its indices with Lance's own tools.`,
    );
  }
  const { content } = fromBinary(ReuseDetailsSchema, entry.details?.value ?? new Uint8Array());
  if (content.case !== 'external') return content.value?.steps ?? [];
  const store = await storeOfBase(table, snapshot, entry.baseId);
  const path = `${segmentFolder(entry)}/${content.value.path}`;
  const [start, size] = [Number(content.value.offset), Number(content.value.size)];
  const bytes = (await store.get(path))?.subarray(start, start + size);
  if (bytes?.length !== size) throw new LanceError('DamagedTable', `${store.uri}/${path} is missing or cut short.`);
  return fromBinary(ReuseHistorySchema, bytes).steps;
}

/** The fragments that a segment covers after the recorded compactions. Covering part of a group covers none of it. */
export function translateCoverage(stored: Ids, steps: readonly ReuseHistory_Step[]): Set<number> {
  const ids = new Set(stored);
  for (const { sources, outputs } of steps.flatMap((step) => step.groups)) {
    const covered = sources.filter(({ id }) => ids.delete(id));
    if (covered.length === sources.length) for (const { id } of outputs) ids.add(id);
  }
  return ids;
}

/** The steps without which a segment would read wrong, because its files may hold addresses from before them. */
export function stepsNeededBy(segment: Segment, stored: Ids, steps: readonly ReuseHistory_Step[]): ReuseHistory_Step[] {
  const leadingHere = translateCoverage(stored, steps);
  const untranslated = stored.some((id) => !leadingHere.has(id));
  const needed = steps.toReversed().filter(({ tableVersion, groups }) => {
    if (!untranslated && segment.tableVersion > tableVersion) return false;
    const relevant = groups.filter(({ outputs }) => outputs.some(({ id }) => leadingHere.has(id)));
    for (const { sources } of relevant) for (const { id } of sources) leadingHere.add(id);
    return relevant.length > 0;
  });
  return needed.reverse();
}

/** The record of rewriting `sources`, whose `deleted` rows were left out, into `outputs`. */
export function reuseGroup(
  sources: readonly { fragment: Fragment; deleted: Ids }[],
  outputs: readonly Fragment[],
): ReuseHistory_Group {
  // A Roaring treemap: the number of fragments, then each one's id and the bitmap of its offsets.
  const count = Buffer.alloc(8);
  count.writeBigUInt64LE(BigInt(sources.length));
  const bitmaps = sources.flatMap(({ fragment, deleted }) => {
    const id = Buffer.alloc(4);
    id.writeUInt32LE(fragment.id);
    const all = range(fragment.physicalRows);
    return [id, encodeBitmap(deleted.length > 0 ? difference(all, deleted) : all)];
  });
  return create(ReuseHistory_GroupSchema, {
    survivingAddresses: Buffer.concat([count, ...bitmaps]),
    sources: sources.map(({ fragment: { id, physicalRows }, deleted }) => ({
      id,
      physicalRows,
      deletedRows: deleted.length,
    })),
    outputs: outputs.map(({ id, physicalRows }) => ({ id, physicalRows })),
  });
}

/**
 * A new entry for the index section.
 *
 * @param addFile Takes the history when it is too large for the manifest. Without it the history stays inline.
 */
export function reuseEntry(
  steps: ReuseHistory_Step[],
  tableVersion: number,
  addFile?: (path: string, bytes: Uint8Array) => void,
): Segment {
  const entry = create(SegmentSchema, {
    uuid: newSegmentUuid(),
    name: REUSE_INDEX,
    tableVersion: BigInt(tableVersion),
    coverage: encodeBitmap(steps.flatMap((step) => step.groups.flatMap(({ outputs }) => outputs.map(({ id }) => id)))),
    formatVersion: 0,
    createdMs: BigInt(Date.now()),
  });
  const history = create(ReuseHistorySchema, { steps });
  const bytes = toBinary(ReuseHistorySchema, history);
  let details: ReuseDetails = create(ReuseDetailsSchema, { content: { case: 'inline', value: history } });
  if (addFile && bytes.length > MOST_INLINE_BYTES) {
    addFile(`${segmentFolder(entry)}/${DETAILS_FILE}`, bytes);
    const value = { path: DETAILS_FILE, size: BigInt(bytes.length) };
    details = create(ReuseDetailsSchema, { content: { case: 'external', value } });
  }
  return {
    ...entry,
    details: { $typeName: 'Details', typeUrl: TYPE_URL, value: toBinary(ReuseDetailsSchema, details) },
  };
}
