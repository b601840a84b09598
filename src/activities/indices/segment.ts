// Builds one index segment over exactly the fragments of a view.
import { randomBytes } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import type * as lancedb from '@lancedb/lancedb';
import pLimit from 'p-limit';
import { LanceError } from '../../contract/failures.js';
import type { IndexType } from '../../contract/indices.js';
import { addArrowFile, engine } from '../../lance/engine.js';
import { encodeBitmap } from '../../lance/format/bitmap.js';
import { fileOfField } from '../../lance/format/fragment.js';
import { SegmentSchema, type Fragment, type Segment } from '../../lance/format/lance_pb.js';
import { contentName, newSegmentUuid, segmentId } from '../../lance/format/paths.js';
import { kindOf, storedCoverage } from '../../lance/indices.js';
import { columnName, withDescendants } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { stagedSegment, stageSegment, type Staged } from '../../lance/staged.js';
import { inTemporaryFolder, scratchTable, writeView, type View, type ViewSpec } from '../../lance/view.js';
import { digest } from '../../storage/json.js';
import { isVectorType, tooFewRows, vectorSettings, type Settings } from './vector.js';

/** Where a segment's settings, and a vector segment's model, come from. */
export type Recipe =
  | { settings: Settings }
  /** A segment of the pinned version. */
  | { like: string }
  /** A segment that was trained on a sample. */
  | { model: Staged };

export interface SegmentOrder {
  index: string;
  fieldId: number;
  recipe: Recipe;
}

export interface BuiltSegment {
  index: string;
  staged: Staged;
  fragmentIds: number[];
  /** Identifies the values that were indexed. */
  values: string;
}

const BUILDERS = {
  btree: 'btree',
  bitmap: 'bitmap',
  label_list: 'labelList',
  fts: 'fts',
  fm: 'fm',
  ivf_flat: 'ivfFlat',
  ivf_pq: 'ivfPq',
  ivf_rq: 'ivfRq',
  ivf_hnsw_pq: 'hnswPq',
  ivf_hnsw_sq: 'hnswSq',
} as const satisfies Record<IndexType, keyof typeof lancedb.Index>;

/** Each sort takes about 40 MB of a pool of 150 MB that the whole process shares, and fails when that runs out. */
const sorts = pLimit(2);

/** @param spec A view of the fragments to cover, without segments. */
export async function buildSegment(spec: ViewSpec, folder: string, order: SegmentOrder): Promise<BuiltSegment> {
  const { snapshot } = spec;
  const { index, fieldId, recipe } = order;
  const fragments = [spec, ...(spec.guests ?? [])].flatMap((part) => part.fragments ?? []);
  const fragmentIds = fragments.map(({ id }) => id);

  const collect = async (view: View): Promise<BuiltSegment> => {
    const made = await view.latest();
    const segment = made.segments.findLast(({ name, baseId }) => name === index && baseId === undefined);
    if ('settings' in recipe && isVectorType(recipe.settings.type) && !segment?.files.length) {
      throw tooFewRows(recipe.settings, 'the column has fewer that are not null');
    }
    // Claiming coverage that a segment lacks would make rows vanish from answers.
    const exact = (ids: Iterable<number>): boolean => [...ids].join() === fragmentIds.join();
    if (!segment || !exact(storedCoverage(made, segment)) || !exact(made.fragments.map(({ id }) => id))) {
      throw new LanceError(
        'UnsupportedTable',
        `LanceDB did not build index "${index}" over the fragments it was given.`,
      );
    }
    const staged = await stageSegment(view, folder, { ...segment, tableVersion: snapshot.manifest.version });
    return { index, staged, fragmentIds, values: valuesDigest(snapshot, fragments, fieldId) };
  };

  if ('settings' in recipe) {
    const build = () =>
      writeView(spec, folder, async (view) => {
        await createIndex(view, columnName(snapshot, fieldId), index, recipe.settings);
        return collect(view);
      });
    return recipe.settings.type === 'btree' ? sorts(build) : build();
  }

  // `optimize()` builds a segment after the example of one that the view lists.
  const example =
    'like' in recipe ? snapshot.segments.find((each) => segmentId(each) === recipe.like)! : stagedSegment(recipe.model);
  const root = 'like' in recipe ? spec.table.store.uri : spec.table.store.child(recipe.model.root).uri;
  const kind = kindOf(example)!;
  const extend = (before: NonNullable<ViewSpec['guests']>, coverage: number[]): Promise<BuiltSegment> => {
    const listed = { root, segments: [{ ...example, coverage: encodeBitmap(coverage) }] };
    const guests = [...(spec.guests ?? []), ...before, listed];
    return writeView({ ...spec, guests, segments: [compactionBlocker(fieldId, fragmentIds)] }, folder, async (view) => {
      await view.lance.optimize();
      return collect(view);
    });
  };
  if (kind.vector) return withDecoy(snapshot, example, (decoy) => extend([decoy], []));
  // A scalar example that covers only a fragment which is gone gives a clean segment with its settings.
  const build = () => extend([], [Math.max(snapshot.nextFragmentId, ...fragmentIds.slice(-1)) + 1]);
  return kind.type === 'btree' ? sorts(build) : build();
}

/** Whether the fragments that a segment was built on are all in `latest`, with the same values. */
export function stillMatches(built: BuiltSegment, latest: Snapshot): boolean {
  const fieldId = stagedSegment(built.staged).fieldIds[0]!;
  return valuesDigest(latest, latest.pick(built.fragmentIds), fieldId) === built.values;
}

export async function createIndex(
  { lance }: View,
  column: string,
  name: string,
  { type, options }: Settings,
): Promise<void> {
  const { Index } = await engine();
  const builders = Index as unknown as Record<string, (options: object) => lancedb.Index>;
  await lance.createIndex(column, { name, config: builders[BUILDERS[type]]!(options) });
}

function valuesDigest(snapshot: Snapshot, fragments: readonly Fragment[], fieldId: number): string {
  const fieldIds = withDescendants(snapshot, [fieldId]);
  const files = fragments.map((each) => [
    each.id,
    fieldIds.map((id) => contentName(fileOfField(each, id) ?? { path: '' })),
  ]);
  return digest(JSON.stringify([columnName(snapshot, fieldId), snapshot.field(fieldId)?.logicalType, files]));
}

/** `optimize()` leaves fragments alone that an index of an unknown type covers. This never reaches a real table. */
function compactionBlocker(fieldId: number, fragmentIds: number[]): Segment {
  return create(SegmentSchema, {
    uuid: newSegmentUuid(),
    name: '__no_compaction',
    fieldIds: [fieldId],
    coverage: encodeBitmap(fragmentIds),
    details: { typeUrl: '/temporal-lance.NoCompaction' },
  });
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
