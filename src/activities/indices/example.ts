// LanceDB cannot be given a segment's settings or model, but its `optimize()` builds a new segment after the example of
// one that a view lists. This arranges the view so that the call does that and nothing else.
import { randomBytes } from 'node:crypto';
import { create, toBinary } from '@bufbuild/protobuf';
import { storeOfBase } from '../../lance/bases.js';
import { addArrowFile } from '../../lance/engine.js';
import { encodeBitmap } from '../../lance/format/bitmap.js';
import { ContainerWriter, parseContainer } from '../../lance/format/container.js';
import {
  FieldSchema,
  FileDescriptorSchema,
  SegmentFileSchema,
  SegmentSchema,
  type Segment,
} from '../../lance/format/lance_pb.js';
import { newSegmentUuid, segmentFolder } from '../../lance/format/paths.js';
import { kindOf } from '../../lance/indices.js';
import { columnOf, nextFieldId, withDescendants } from '../../lance/schema.js';
import { FLAGS, type Snapshot } from '../../lance/snapshot.js';
import { inTemporaryFolder, scratchTable, shownFragments, type ViewSpec } from '../../lance/view.js';
import { isSeeded } from './seed.js';
import { createIndex } from './settings.js';
import { vectorSettings } from './vector.js';

interface Example {
  /** Where the segment's files lie. */
  root: string;
  segment: Segment;
}

export function withExample<T>(
  spec: ViewSpec,
  { root, segment }: Example,
  work: (spec: ViewSpec) => Promise<T>,
): Promise<T> {
  const kind = kindOf(segment)!;
  const fieldId = segment.fieldIds[0]!;
  const alone = withoutCompaction(kind.holdsRowIds ? spec : withoutStableRowIds(spec), fieldId);
  const shown = isSeeded(kind.type) ? withNamesake(alone, fieldId) : alone;
  const listing = (coverage: number[], example: Example = { root, segment }) => ({
    root: example.root,
    segments: [{ ...example.segment, coverage: encodeBitmap(coverage) }],
  });
  const guests = shown.guests ?? [];
  if (kind.vector) {
    return withDecoy(spec.snapshot, segment, (decoy) => work({ ...shown, guests: [...guests, decoy, listing([])] }));
  }
  // A scalar example that covers only a fragment which is gone gives a clean segment. No compaction reaches this id.
  const gone = Math.max(spec.snapshot.nextFragmentId, shownFragments(spec).at(-1)?.id ?? 0) + 2 ** 20;
  const follow = (example?: Example) => work({ ...shown, guests: [...guests, listing([gone], example)] });
  return kind.type === 'fts' ? withoutDocuments(spec, segment, follow) : follow();
}

/**
 * Lance would read all of a full-text example only to drop it. A copy of its settings that lists no partitions serves as
 * well. `work` gets nothing if the settings are stored in another way.
 */
async function withoutDocuments<T>(
  spec: ViewSpec,
  segment: Segment,
  work: (empty?: Example) => Promise<T>,
): Promise<T> {
  const path = 'metadata.lance';
  const store = await storeOfBase(spec.table, spec.snapshot, segment.baseId);
  const stored = await store.get(`${segmentFolder(segment)}/${path}`);
  const file = stored && parseContainer(stored);
  const schema = file?.descriptor.schema;
  if (!file || !schema?.metadata.partitions) return work();
  const metadata = { ...schema.metadata, partitions: Buffer.from('[]') };
  const descriptor = toBinary(FileDescriptorSchema, { ...file.descriptor, schema: { ...schema, metadata } });
  const writer = new ContainerWriter();
  const pages = file.columns.flatMap((_, at) => writer.pages(file, at, at));
  const bytes = Buffer.concat([...pages, ...writer.finish(file, file.globalBuffers.with(0, descriptor))]);
  return inTemporaryFolder(async (folder) => {
    await folder.put(`${segmentFolder(segment)}/${path}`, bytes);
    const files = [create(SegmentFileSchema, { path, size: BigInt(bytes.length) })];
    return work({ root: folder.uri, segment: { ...segment, baseId: undefined, files } });
  });
}

/** An index of row addresses is the same with and without stable row ids. */
function withoutStableRowIds(spec: ViewSpec): ViewSpec {
  const { snapshot, guests } = spec;
  if (!snapshot.stableRowIds) return spec;
  const { readerFlags, writerFlags } = snapshot.manifest;
  const manifest = { readerFlags: readerFlags & ~FLAGS.stableRowIds, writerFlags: writerFlags & ~FLAGS.stableRowIds };
  const strip = <Part extends Pick<ViewSpec, 'fragments'>>(part: Part): Part => ({
    ...part,
    fragments: part.fragments?.map((each) => ({
      ...each,
      rowIds: undefined,
      createdAt: undefined,
      updatedAt: undefined,
    })),
  });
  return { ...strip(spec), guests: guests?.map(strip), snapshot: snapshot.with({ manifest }) };
}

/**
 * `optimize()` compacts first. A placeholder index without files, which never reaches a real table, holds that back.
 * With row addresses, Lance leaves alone what an index of an unknown type covers. With stable row ids it only keeps
 * neighbours apart whose coverage differs, and still rewrites a fragment with many deletions; so the view has no other
 * column.
 */
function withoutCompaction(spec: ViewSpec, fieldId: number): ViewSpec {
  const { snapshot } = spec;
  const ids = shownFragments(spec).map(({ id }) => id);
  // On a vector column Lance would try to open the placeholder, so it gets a column of nulls to itself.
  const id = nextFieldId(snapshot);
  const nulls = create(FieldSchema, {
    id,
    parentId: -1,
    name: '__no_compaction',
    logicalType: 'int32',
    nullable: true,
  });
  const placeholder = create(SegmentSchema, {
    uuid: newSegmentUuid(),
    name: nulls.name,
    fieldIds: [nulls.id],
    coverage: encodeBitmap(snapshot.stableRowIds ? ids.filter((_, at) => at % 2 === 0) : ids),
    details: { typeUrl: snapshot.stableRowIds ? '/lance.table.BTreeIndexDetails' : '/temporal-lance.Placeholder' },
  });
  const kept = withDescendants(snapshot, [columnOf(snapshot, fieldId)]);
  const fields = [...snapshot.manifest.fields.filter(({ id }) => kept.includes(id)), nulls];
  return { ...spec, snapshot: snapshot.with({ manifest: { fields } }), segments: [placeholder] };
}

/**
 * Lance reads a nested field's values by its path, but looks for its type under its bare name. A column of nulls with
 * that name and type answers there.
 */
function withNamesake(spec: ViewSpec, fieldId: number): ViewSpec {
  const { snapshot } = spec;
  if (columnOf(snapshot, fieldId) === fieldId) return spec;
  const nested = { ...snapshot.field(fieldId)!, name: '__nested' };
  const { name, logicalType } = nested;
  const namesake = create(FieldSchema, { id: nextFieldId(snapshot), parentId: -1, name, logicalType, nullable: true });
  const fields = [...snapshot.manifest.fields.map((field) => (field.id === fieldId ? nested : field)), namesake];
  return { ...spec, snapshot: snapshot.with({ manifest: { fields } }) };
}

/**
 * Given one vector segment, Lance may merge into it and move its centroids. Given two with different models, it always
 * adds a segment on the last one's model. The decoy is the first of the two: a tiny index on random vectors.
 */
function withDecoy<T>(
  snapshot: Snapshot,
  example: Segment,
  work: (decoy: { root: string; segments: Segment[] }) => Promise<T>,
): Promise<T> {
  return inTemporaryFolder(async (folder) => {
    const arrow = await import('apache-arrow');
    const { type, options } = vectorSettings(example);
    const types = withDescendants(snapshot, example.fieldIds).map((id) => snapshot.field(id)?.logicalType);
    const width = Number(/fixed_size_list:\S+:(\d+)/.exec(types.join(' '))?.[1]);
    const length = 256;
    const bytes = randomBytes(length * width);
    const child =
      options.distanceType === 'hamming'
        ? arrow.makeData({ type: new arrow.Uint8(), data: bytes })
        : arrow.makeData({ type: new arrow.Float32(), data: new Float32Array(bytes).map((value) => value + 1) });
    const vectors = arrow.makeData({
      type: new arrow.FixedSizeList(width, new arrow.Field('item', child.type, true)),
      length,
      child,
    });
    const rows = new arrow.Table({ vector: arrow.makeVector(vectors) });
    const decoy = await scratchTable(folder, rows.schema, {}, async (view) => {
      await addArrowFile(view.lance, arrow.tableToIPC(rows, 'file'));
      await createIndex(view, 'vector', example.name, {
        type,
        options: { ...options, numPartitions: 1, maxIterations: 1 },
      });
      const segment = { ...(await view.latest()).segments[0]!, fieldIds: example.fieldIds, coverage: encodeBitmap([]) };
      return { root: view.store.uri, segments: [segment] };
    });
    return work(decoy);
  });
}
