// Builds one index segment over exactly the fragments of a view.
import { create } from '@bufbuild/protobuf';
import pLimit from 'p-limit';
import { LanceError } from '../../contract/failures.js';
import type { TableWithBases } from '../../lance/bases.js';
import { keepsDeletions } from '../../lance/deletions.js';
import { encodeBitmap } from '../../lance/format/bitmap.js';
import { decodeFragment, encodeFragment, fileBytes, fileOfField, liveRows } from '../../lance/format/fragment.js';
import { FragmentSchema, type Fragment, type Segment } from '../../lance/format/lance_pb.js';
import { contentName, segmentId } from '../../lance/format/paths.js';
import { kindOf, storedCoverage } from '../../lance/indices.js';
import { columnName, columnOf, withDescendants } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { stagedSegment, stageSegment, type Staged } from '../../lance/staged.js';
import { shownFragments, writeView, type View, type ViewSpec } from '../../lance/view.js';
import { digest } from '../../storage/json.js';
import { sum } from '../job/operation.js';
import { withExample } from './example.js';
import { isSeeded, withSeed } from './seed.js';
import { createIndex, isVectorType, type Settings } from './settings.js';
import { tooFewRows } from './vector.js';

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
  /** The records, in base64, of the fragments whose deleted rows were left out. */
  withDeletions?: string[];
  /** Lance can give a table stable row ids without changing a file. */
  stableRowIds?: boolean;
}

const PLAIN_TYPES = ['btree', 'bitmap', 'label_list', 'fm'] as const;

/** Each sort takes about 40 MB of a pool of 150 MB that the whole process shares, and fails when that runs out. */
const sorts = pLimit(2);

/** @param spec A view of the fragments to cover, without segments. */
export function buildSegment(spec: ViewSpec, folder: string, order: SegmentOrder): Promise<BuiltSegment> {
  const { snapshot, table } = spec;
  const { index, fieldId, recipe } = order;
  const dataBytes = sum(shownFragments(spec), (fragment) => fileBytes(fragment) || Infinity);
  const build = (type: string | undefined, shown: ViewSpec, call: (view: View) => Promise<unknown>) => {
    const callAndStage = (view: View) => call(view).then(() => stageBuilt(view, folder, spec, order));
    const work = () => writeView(shown, folder, callAndStage, dataBytes);
    return type === 'btree' ? sorts(work) : work();
  };
  const buildLike = (example: { root: string; segment: Segment }) =>
    withExample(spec, example, (shown) => build(kindOf(example.segment)?.type, shown, ({ lance }) => lance.optimize()));
  if ('settings' in recipe) {
    const { settings } = recipe;
    if (isSeeded(settings.type)) return withSeed(settings.type, order, buildLike);
    return build(settings.type, spec, (view) => createIndex(view, columnName(snapshot, fieldId), index, settings));
  }
  const example =
    'like' in recipe
      ? { root: table.store.uri, segment: snapshot.segments.find((each) => segmentId(each) === recipe.like)! }
      : { root: table.store.child(recipe.model.root).uri, segment: stagedSegment(recipe.model) };
  // These types have no settings to keep. Lance cannot follow their example on a nested column, and reads an FM one whole.
  const plain = PLAIN_TYPES.find((type) => type === kindOf(example.segment)?.type);
  if (plain && (plain === 'fm' || columnOf(snapshot, fieldId) !== fieldId)) {
    return buildSegment(spec, folder, { ...order, recipe: { settings: { type: plain, options: {} } } });
  }
  return buildLike(example);
}

/** The segments whose fragments are all in `latest`, with the same values and with no deleted row back. */
export async function stillMatching(
  table: TableWithBases,
  segments: readonly BuiltSegment[],
  latest: Snapshot,
): Promise<BuiltSegment[]> {
  const matches = await Promise.all(segments.map((built) => stillMatches(table, built, latest)));
  return segments.filter((_, at) => matches[at]);
}

async function stillMatches(table: TableWithBases, built: BuiltSegment, latest: Snapshot): Promise<boolean> {
  const fieldId = stagedSegment(built.staged).fieldIds[0]!;
  if (valuesDigest(latest, latest.pick(built.fragmentIds), fieldId) !== built.values) return false;
  if (built.stableRowIds === !latest.stableRowIds) return false;
  const kept = await pLimit(32).map(deletionsOf(built), (before) =>
    keepsDeletions(table, latest, before, latest.fragmentsById.get(before.id)!),
  );
  return kept.every(Boolean);
}

/** For a segment that still matches: whether rows that it indexed have left their fragments since. */
export function hasLostRows(built: BuiltSegment, latest: Snapshot): boolean {
  const deleted = (fragments: Fragment[]): number => sum(fragments, ({ deletions }) => deletions?.count ?? 0);
  return deleted(latest.pick(built.fragmentIds)) > deleted(deletionsOf(built));
}

function deletionsOf({ withDeletions = [] }: BuiltSegment): Fragment[] {
  return withDeletions.map((record) => decodeFragment(Buffer.from(record, 'base64')));
}

async function stageBuilt(view: View, folder: string, spec: ViewSpec, order: SegmentOrder): Promise<BuiltSegment> {
  const { index, fieldId, recipe } = order;
  const made = await view.latest();
  const segment = made.segments.findLast(({ name, baseId }) => name === index && baseId === undefined);
  if ('settings' in recipe && isVectorType(recipe.settings.type) && !segment?.files.length) {
    throw tooFewRows(recipe.settings, 'the column has fewer that are not null');
  }
  const fragments = shownFragments(spec);
  // Claiming coverage that a segment lacks would make rows vanish from answers.
  if (!segment || !coversExactly(made, segment, fragments)) {
    throw new LanceError('UnsupportedTable', `LanceDB did not build index "${index}" over the fragments it was given.`);
  }
  const fragmentIds = fragments.map(({ id }) => id);
  const record = { ...segment, coverage: encodeBitmap(fragmentIds), tableVersion: spec.snapshot.manifest.version };
  const values = valuesDigest(spec.snapshot, fragments, fieldId);
  const withDeletions = fragments
    .filter(({ deletions }) => deletions)
    .map(({ id, physicalRows, deletions }) => encodeFragment(create(FragmentSchema, { id, physicalRows, deletions })))
    .map((bytes) => Buffer.from(bytes).toString('base64'));
  const staged = await stageSegment(view, folder, record);
  return { index, staged, fragmentIds, values, withDeletions, stableRowIds: spec.snapshot.stableRowIds };
}

/** Stable row ids stay the same when Lance compacts the view first; row addresses do not. */
function coversExactly(made: Snapshot, segment: Segment, fragments: readonly Fragment[]): boolean {
  const ids = (list: readonly Fragment[]): string => list.map(({ id }) => id).join();
  const sameRows =
    made.stableRowIds && kindOf(segment)?.holdsRowIds
      ? sum(made.fragments, liveRows) === sum(fragments, liveRows)
      : ids(made.fragments) === ids(fragments);
  return sameRows && storedCoverage(made, segment).join() === ids(made.fragments);
}

function valuesDigest(snapshot: Snapshot, fragments: readonly Fragment[], fieldId: number): string {
  const fieldIds = withDescendants(snapshot, [fieldId]);
  const files = fragments.map((each) => [
    each.id,
    fieldIds.map((id) => contentName(fileOfField(each, id) ?? { path: '' })),
  ]);
  return digest(JSON.stringify([columnName(snapshot, fieldId), snapshot.field(fieldId)?.logicalType, files]));
}
