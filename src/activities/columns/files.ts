// Writes the column file of each fragment: one value for each of its physical rows, deleted ones included.
import { LanceError } from '../../contract/failures.js';
import { MB } from '../../contract/values.js';
import { MAX_FRAGMENT_ROWS } from '../../contract/write.js';
import { readDeletions } from '../../lance/deletions.js';
import { addArrowFile } from '../../lance/engine.js';
import { difference, range, type Ids } from '../../lance/format/bitmap.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { findMatches } from '../../lance/matches.js';
import { assertReadsBack } from '../../lance/read-back.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { stageFragments, type Staged } from '../../lance/staged.js';
import { writeView, type View, type ViewSpec } from '../../lance/view.js';
import type { TaskContext } from '../job/operation.js';
import { joinIds, readRows } from '../sources/view-rows.js';
import { valuesOf, type ColumnChunk, type RowChunk } from '../sources/columns.js';
import { toFragments } from '../sources/fragments.js';
import { arrowSchemaOf } from '../sources/index.js';
import type { MergeJob, State, Written } from './state.js';
import { byAddress, layoutOf, type Target } from './target.js';

/** What is held in memory and written at a time. */
export const PIECE = { rowsPerFragment: MAX_FRAGMENT_ROWS, bytesPerFragment: 32 * MB };
const BLANK_ROWS = 32_768;

export type Context = TaskContext<State>;
export type Row = Record<string, unknown>;

/** Values for some rows. Addresses ascend, also from one patch to the next. */
export interface Patch {
  addresses: BigUint64Array;
  rows: Row[];
}

/** Rows that no patch names keep their values, or get null in a new column. A fragment without any gets no file. */
export function writePatches(
  job: MergeJob,
  { pinned, state, newFolder, signal }: Context,
  fragments: readonly Fragment[],
  patches: AsyncIterable<Patch>,
): Promise<Map<number, Written>> {
  const target = state.target!;
  const spec = { table: job.table, snapshot: layoutOf(pinned, target.fields) };
  const cursor = new Cursor(patches[Symbol.asyncIterator]());
  const folder = newFolder();
  return writeView(spec, folder, async (view) => {
    const schema = await arrowSchemaOf(view.lance);
    const written = new Map<number, Written>(fragments.map(({ id }) => [id, { rows: 0 }]));
    const inView: Fragment[] = [];
    for (const fragment of fragments) {
      if (((await cursor.peek()) ?? -1n) >> 32n !== BigInt(fragment.id)) continue;
      const result = written.get(fragment.id)!;
      const pieces = toFragments(patchedRows(job, pinned, target, fragment, cursor, result), schema, PIECE);
      const first = (await pieces.next()).value as Uint8Array;
      const second = await pieces.next();
      signal.throwIfAborted();
      if (second.done) {
        await addArrowFile(view.lance, first);
        inView.push(fragment);
      } else {
        result.file = await joinPieces(spec, newFolder(), fragment, [[first, second.value], pieces], signal);
      }
    }
    if ((await cursor.peek()) !== undefined) throw misaligned();
    (await stageFiles(view, folder, inView)).forEach((file, at) => (written.get(inView[at]!.id)!.file = file));
    return written;
  });
}

/** The offsets of the live rows to fill, for each fragment that has any. */
export async function selectRows(
  { table }: MergeJob,
  pinned: Snapshot,
  fragments: readonly Fragment[],
  filter?: string,
): Promise<Map<number, Ids>> {
  if (filter) return findMatches(table, pinned, fragments, filter);
  const live = async (fragment: Fragment) =>
    [fragment.id, difference(range(fragment.physicalRows), await readDeletions(table, pinned, fragment))] as const;
  return new Map(await Promise.all(fragments.map(live)));
}

export function addressesOf(offsets: Iterable<readonly [fragmentId: number, offsets: Ids]>): BigUint64Array {
  const parts = [...offsets].sort(([left], [right]) => left - right);
  return joinIds(
    parts.map(([id, ids]) => {
      const halves = new Uint32Array(2 * ids.length).fill(id);
      ids.forEach((offset, at) => (halves[2 * at] = offset));
      return new BigUint64Array(halves.buffer);
    }),
  );
}

/** A view of these fragments in which a row's id is its address. */
export function addressed({ table }: MergeJob, pinned: Snapshot, fragmentIds: readonly number[]): ViewSpec {
  const snapshot = byAddress(pinned, fragmentIds);
  return { table, snapshot, fragments: snapshot.fragments };
}

export function rowsOf({ columns, length }: ColumnChunk, names: readonly string[]): Row[] {
  const rows = Array.from({ length }, (): Row => ({}));
  names.forEach((name, at) => {
    const values = valuesOf(columns[at]!, 0, length);
    // Assigning to this name would set the row's prototype.
    if (name === '__proto__') rows.forEach((row, index) => (rows[index] = { ...row, [name]: values[index] }));
    else rows.forEach((row, index) => (row[name] = values[index]));
  });
  return rows;
}

export function assertWritable({ id, physicalRows }: Fragment): void {
  if (physicalRows <= MAX_FRAGMENT_ROWS) return;
  throw new LanceError(
    'UnsupportedTable',
    `Fragment ${id} has ${physicalRows} rows. Only a new, unfiltered SQL column can be merged into more than ${MAX_FRAGMENT_ROWS}. Copy the table with a write first.`,
  );
}

export function misaligned(): LanceError {
  return new LanceError('DamagedTable', 'Nothing was committed, because new values did not line up with their rows.');
}

class Cursor {
  patch: Patch = { addresses: new BigUint64Array(), rows: [] };
  at = 0;

  constructor(readonly patches: AsyncIterator<Patch, unknown>) {}

  /** The address of the next value. */
  async peek(): Promise<bigint | undefined> {
    while (this.at === this.patch.rows.length) {
      const next = await this.patches.next();
      if (next.done) return undefined;
      [this.patch, this.at] = [next.value, 0];
    }
    return this.patch.addresses[this.at];
  }
}

async function* patchedRows(
  job: MergeJob,
  pinned: Snapshot,
  target: Target,
  fragment: Fragment,
  cursor: Cursor,
  result: Written,
): AsyncGenerator<RowChunk> {
  const keepsValues = target.existing && job.input.ifExists === 'fillNulls';
  const merge = (old: Row, fresh: Row): Row =>
    keepsValues ? Object.fromEntries(target.names.map((name) => [name, old[name] ?? fresh[name]])) : fresh;
  const start = BigInt(fragment.id) << 32n;
  let offset = 0;
  for await (const old of oldRows(job, pinned, target, fragment)) {
    for (let done = 0; done < old.length;) {
      const more = (await cursor.peek()) !== undefined;
      const { addresses, rows: fresh } = cursor.patch;
      const [rows, first] = [[] as Row[], offset];
      // A chunk ends with its patch, so that no more than one patch is in memory.
      for (; done < old.length && (!more || cursor.at < fresh.length); done++, offset++) {
        const patched = more && addresses[cursor.at] === start + BigInt(offset);
        rows.push(patched ? merge(old[done]!, fresh[cursor.at++]!) : old[done]!);
        if (patched) result.rows++;
      }
      yield { rows, where: (row) => `row ${first + row} of fragment ${fragment.id}` };
    }
  }
}

async function* oldRows(job: MergeJob, pinned: Snapshot, target: Target, fragment: Fragment): AsyncGenerator<Row[]> {
  const { id, physicalRows } = fragment;
  if (target.existing) {
    const chunks = readRows(addressed(job, pinned, [id]), { skip: 0, rows: physicalRows }, target.names);
    for await (const chunk of chunks) yield rowsOf(chunk, target.names);
    return;
  }
  const blank = Object.fromEntries(target.names.map((name) => [name, null]));
  for (let left = physicalRows; left > 0; left -= BLANK_ROWS)
    yield new Array<Row>(Math.min(left, BLANK_ROWS)).fill(blank);
}

/** Lance's compaction streams the pieces into one file, in their order. */
function joinPieces(
  spec: ViewSpec,
  folder: string,
  fragment: Fragment,
  pieces: (Iterable<Uint8Array> | AsyncIterable<Uint8Array>)[],
  signal: AbortSignal,
): Promise<Staged> {
  return writeView(spec, folder, async (view) => {
    for (const some of pieces) {
      for await (const piece of some) {
        signal.throwIfAborted();
        await addArrowFile(view.lance, piece);
      }
    }
    await view.lance.optimize();
    return (await stageFiles(view, folder, [fragment]))[0]!;
  });
}

/** The view's fragments, which must be as long as those that they are for. */
async function stageFiles(view: View, folder: string, fragments: readonly Fragment[]): Promise<Staged[]> {
  const made = await view.latest();
  const lengths = (list: readonly Fragment[]) => list.map(({ physicalRows }) => physicalRows).join();
  if (lengths(made.fragments) !== lengths(fragments)) throw misaligned();
  await assertReadsBack(view.store, made, made.fragments);
  return stageFragments(view, folder, made, [...made.fragments]);
}
