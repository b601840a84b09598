/** Casts chunks of rows and packs them into one Arrow IPC file a fragment. */
import { setImmediate } from 'node:timers/promises';
import { tableToIPC, Type, type Field, type Table } from '@uwdata/flechette';
import type * as arrow from 'apache-arrow';
import { MB } from '../../contract/values.js';
import type { FragmentSizing } from '../../contract/write.js';
import { sum } from '../job/operation.js';
import { buildRows, Rejected } from './build.js';
import { castColumn, checkColumns } from './cast.js';
import { isValid, sizeOfRows, type Chunk, type Column } from './columns.js';
import { borrow, giveBack } from './spare-buffers.js';
import { fieldFromArrow, invalid, plainField } from './types.js';

/** The most that is cast between two turns of the event loop, so that heartbeats flow. */
const STEP_BYTES = 4 * MB;
const STEP_ROWS = 32_768;

export async function* toFragments(
  chunks: AsyncIterable<Chunk> | Iterable<Chunk>,
  schema: arrow.Schema,
  { rowsPerFragment, bytesPerFragment }: FragmentSizing,
): AsyncGenerator<Uint8Array> {
  const fields = schema.fields.map((field) => plainField(fieldFromArrow(field)));
  let batches: Column[][] = [];
  let [rows, bytes] = [0, 0];
  const spent: Uint8Array[] = [];
  const flush = () => {
    const file = encodeIpc(fields, batches, 'file');
    spent.splice(0).forEach(giveBack);
    [batches, rows, bytes] = [[], 0, 0];
    return file;
  };

  for await (const batch of castChunks(chunks, fields, spent)) {
    const { length } = batch[0]!;
    for (let start = 0; start < length;) {
      const size = (count: number) => sizeOfRows(batch, start, start + count);
      const most = Math.min(length - start, rowsPerFragment - rows);
      const count = largest(most, (n) => bytes + size(n) <= bytesPerFragment) || (rows === 0 ? 1 : 0);
      const slice = (column: Column, i: number) => castColumn(column, start, start + count, fields[i]!, '');
      if (count > 0) batches.push(count === length ? batch : batch.map(slice));
      rows += count;
      bytes += size(count);
      start += count;
      if (start < length || rows === rowsPerFragment) yield flush();
    }
  }
  if (rows > 0) yield flush();
}

export function encodeIpc(
  fields: Field[],
  batches: Column[][],
  format: 'file' | 'stream',
  metadata?: Map<string, string> | null,
): Uint8Array {
  const children = fields.map(({ type }, i) => ({ type, data: batches.map((batch) => batch[i]) }));
  const parts: Uint8Array[] = [];
  const sink = {
    write: (bytes: Uint8Array) => void parts.push(bytes),
    pad: (count: number) => void parts.push(new Uint8Array(count)),
    finish: () => null,
  };
  tableToIPC({ schema: { fields, metadata }, children } as unknown as Table, { format, sink });
  const encoded = borrow(sum(parts, ({ length }) => length));
  parts.reduce((offset, part) => (encoded.set(part, offset), offset + part.length), 0);
  return encoded;
}

/** @param spent Gets what a chunk has borrowed, once all its rows have been taken. */
async function* castChunks(
  chunks: AsyncIterable<Chunk> | Iterable<Chunk>,
  fields: Field[],
  spent: Uint8Array[],
): AsyncGenerator<Column[]> {
  for await (const chunk of chunks) {
    const length = 'rows' in chunk ? chunk.rows.length : chunk.length;
    if (length === 0) continue;
    const convert = caster(chunk, fields);
    const cast: Cast = (start, end) => withoutNullEmptyStructs(withoutNaNVectors(convert(start, end), fields), fields);
    // The size of JavaScript rows shows only once some are built.
    let step = 'rows' in chunk ? 64 : stepFor(chunk.columns, length);
    let start = 'rows' in chunk ? 0 : (chunk.start ?? 0);
    while (start < length) {
      const end = Math.min(length, start + step);
      const batch = castOrExplain(cast, start, end, chunk);
      step = stepFor(batch, end - start);
      start = end;
      yield batch;
      await setImmediate();
    }
    if ('borrowed' in chunk) spent.push(...chunk.borrowed!);
  }
}

type Cast = (start: number, end: number) => Column[];

function caster(chunk: Chunk, fields: Field[]): Cast {
  if ('rows' in chunk) return (start, end) => buildRows(fields, chunk.rows.slice(start, end));
  checkColumns(chunk.fields.map(plainField), fields, chunk.where(0));
  const columns = new Map(chunk.fields.map(({ name }, i) => [name, chunk.columns[i]]));
  return (start, end) => fields.map((field) => castColumn(columns.get(field.name), start, end, field, field.name));
}

/** LanceDB refuses these too, but names neither row nor column. */
function withoutNaNVectors(columns: Column[], fields: Field[]): Column[] {
  for (const [i, column] of columns.entries()) {
    const { type, children } = column;
    const values = type.typeId === Type.FixedSizeList && children![0]!.values;
    if (!(values instanceof Float32Array || values instanceof Float64Array) || !values.includes(NaN)) continue;
    const stride = values.length / column.length;
    for (let at = 0; at < values.length; at++) {
      if (Number.isNaN(values[at]) && isValid(column, Math.floor(at / stride)) && isValid(children![0]!, at)) {
        throw new Rejected(`column "${fields[i]!.name}" has a vector with NaN, which cannot be searched`);
      }
    }
  }
  return columns;
}

/** Lance refuses some of these nulls, and reads the others as `{}`. */
function withoutNullEmptyStructs(columns: Column[], fields: Field[]): Column[] {
  const isEmpty = ({ type, children = [] }: Column): boolean => type.typeId === Type.Struct && children.every(isEmpty);
  const hasOne = (column: Column): boolean =>
    (column.nullCount > 0 && isEmpty(column)) || (column.children ?? []).some(hasOne);
  const field = fields[columns.findIndex(hasOne)];
  if (field) throw new Rejected(`column "${field.name}" has a null for a struct without fields, which can only be {}`);
  return columns;
}

/** Halves a range that fails until the first bad row is alone. */
function castOrExplain(cast: Cast, start: number, end: number, chunk: Chunk): Column[] {
  try {
    return cast(start, end);
  } catch (error) {
    if (error instanceof TypeError)
      throw invalid(`The data from ${chunk.where(start)} on is damaged. Write it again.`, error);
    if (!(error instanceof Rejected)) throw error;
    if (end - start > 1) {
      const middle = (start + end) >>> 1;
      castOrExplain(cast, start, middle, chunk);
      castOrExplain(cast, middle, end, chunk);
    }
    throw invalid(`In ${chunk.where(start)}, ${error.message}. Correct the source, or change the table's columns.`);
  }
}

function stepFor(columns: Column[], rows: number): number {
  return Math.max(1, Math.min(STEP_ROWS, Math.floor((STEP_BYTES * rows) / sizeOfRows(columns, 0, rows))));
}

/** The largest count up to `most` that fits, or 0. */
function largest(most: number, fits: (count: number) => boolean): number {
  let [low, high] = [0, most];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (fits(middle)) low = middle;
    else high = middle - 1;
  }
  return low;
}
