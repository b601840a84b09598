// Evaluates predicates, always by Lance itself. Each `filter` has been checked and enclosed (see sql.ts).
import { tableFromIPC } from '@uwdata/flechette';
import { LanceError } from '../contract/failures.js';
import type { TableWithBases } from './bases.js';
import { arrowFilesOf, engineFailure } from './engine.js';
import type { Ids } from './format/bitmap.js';
import type { Fragment } from './format/lance_pb.js';
import { readIndices } from './indices.js';
import { REUSE_INDEX } from './reuse.js';
import { FLAGS, type Snapshot } from './snapshot.js';
import { readView, type View } from './view.js';

const EXACT_INDEX_TYPES = ['btree', 'bitmap', 'label_list'];

/** Throws `InvalidInput` unless Lance can evaluate the filter on this schema. */
export function assertValidFilter(table: TableWithBases, snapshot: Snapshot, filter: string): Promise<void> {
  return readView({ table, snapshot }, async ({ lance }) => {
    await lance.countRows(filter).catch((error: unknown) => {
      const { message } = engineFailure(error) as Error;
      const quoted = filter.includes('`') && message.includes('No field named');
      const hint = quoted ? ' Double quotes and backticks name a column; text goes in single quotes.' : '';
      throw new LanceError('InvalidInput', `Invalid predicate ${filter}: ${message}${hint}`, { cause: error });
    });
  });
}

/** The offsets of the live rows that match, for each fragment that has any. */
export async function findMatches(
  table: TableWithBases,
  snapshot: Snapshot,
  fragments: readonly Fragment[],
  filter: string,
): Promise<Map<number, Ids>> {
  if (fragments.length === 0) return new Map();
  const found = new Map<number, number[]>();
  await readView({ table, snapshot, fragments }, (view) =>
    scanAddresses(view, filter, (id, offset) => found.get(id)?.push(offset) ?? found.set(id, [offset])),
  );
  return new Map([...found].map(([id, offsets]) => [id, Uint32Array.from(offsets).sort()]));
}

/** The fragments that may hold matching rows: all of them, unless indices alone answer the filter. */
export async function fragmentsToVisit(
  table: TableWithBases,
  snapshot: Snapshot,
  filter: string,
): Promise<readonly Fragment[]> {
  if (snapshot.segments.length === 0 || snapshot.hasFlag(FLAGS.taggedReuse)) return snapshot.fragments;
  const exact = (await readIndices(table, snapshot)).all.filter(({ kind }) =>
    EXACT_INDEX_TYPES.includes(kind?.type ?? ''),
  );
  if (exact.length === 0) return snapshot.fragments;
  const names = new Set([REUSE_INDEX, ...exact.map(({ name }) => name)]);
  const spec = { table, snapshot, segments: snapshot.segments.filter(({ name }) => names.has(name)) };
  const plan = await readView({ ...spec, fragments: snapshot.fragments }, ({ lance }) =>
    lance.query().select(['_rowaddr']).where(filter).explainPlan(),
  );
  const used = exact.filter(({ name }) => plan.includes(`@${name}(`));
  if (used.length === 0 || !plan.includes('refine_filter=--')) return snapshot.fragments;

  const covered = snapshot.fragments.filter(({ id }) => used.every(({ segmentOf }) => segmentOf.has(id)));
  const spared = new Set(covered.map(({ id }) => id));
  await readView({ ...spec, fragments: covered }, (view) => scanAddresses(view, filter, (id) => spared.delete(id)));
  return snapshot.fragments.filter(({ id }) => !spared.has(id));
}

async function scanAddresses(
  view: View,
  filter: string,
  visit: (id: number, offset: number) => unknown,
): Promise<void> {
  for await (const file of arrowFilesOf(view.lance.query().select(['_rowaddr']).where(filter))) {
    const addresses = tableFromIPC(new Uint8Array(file), { useBigInt: true }).getChildAt(0).toArray() as BigUint64Array;
    const halves = new Uint32Array(addresses.buffer, addresses.byteOffset, 2 * addresses.length);
    for (let at = 0; at < halves.length; at += 2) visit(halves[at + 1]!, halves[at]!);
  }
}
