/** Reads some rows of an uncompressed Arrow record batch without fetching the rest of it. */
import { Type, type DataType, type Field, type OffsetArray } from '@uwdata/flechette';
import type { RecordBatch } from 'apache-arrow/fb/record-batch';
import { bitAt, NO_BYTES, sliceBits, strideOf, type Column } from './columns.js';
import { aligned } from './decode.js';
import type { SourceFile } from './files.js';
import { childrenOf, familyOf } from './types.js';

/** Views, dictionaries and runs may point anywhere. */
export function isRangeable({ type }: Field): boolean {
  const scattered = [Type.Utf8View, Type.BinaryView, Type.ListView, Type.LargeListView] as number[];
  return familyOf(type) !== 'unstorable' && !scattered.includes(type.typeId) && childrenOf(type).every(isRangeable);
}

/** @param body The offset in the file of the batch's buffers. */
export async function readRows(
  file: SourceFile,
  batch: RecordBatch,
  body: number,
  fields: Field[],
  rows: [start: number, end: number],
): Promise<Column[]> {
  // Nodes and buffers are listed depth first.
  let [nextNode, nextBuffer] = [0, 0];
  const bytes = async (from: number, to: number): Promise<Uint8Array> => {
    const buffer = batch.buffers(nextBuffer++)!;
    if (to === from) return NO_BYTES;
    if (from < 0 || to < from || to > buffer.length()) throw new Error('a column ends outside its buffer');
    return aligned(await file.read(body + Number(buffer.offset()) + from, to - from));
  };
  const bits = async (start: number, end: number) =>
    sliceBits(await bytes(start >> 3, Math.ceil(end / 8)), start & 7, (start & 7) + end - start);
  const numbers = async <T>(kind: NumberArray<T>, from: number, to: number) => {
    const { buffer, byteOffset } = await bytes(from * kind.BYTES_PER_ELEMENT, to * kind.BYTES_PER_ELEMENT);
    return new kind(buffer as ArrayBuffer, byteOffset, to - from);
  };
  const readAll = async (parts: Field[], start: number, end: number) => {
    const columns = [];
    for (const { type } of parts) columns.push(await read(type, start, end));
    return columns;
  };

  async function read(type: DataType, start: number, end: number): Promise<Column> {
    const length = end - start;
    const hasNulls = batch.nodes(nextNode++)!.nullCount() > 0n;
    if (type.typeId === Type.Null) return { type, length, nullCount: length, validity: NO_BYTES };
    const validity = await (hasNulls ? bits(start, end) : bytes(0, 0));
    const column: Column = { type, length, nullCount: 0, validity };
    if (hasNulls) for (let row = 0; row < length; row++) column.nullCount += Number(!bitAt(validity, row));

    const stride = 'stride' in type ? type.stride : strideOf(type);
    let [from, to] = [start * stride, end * stride];
    if ('offsets' in type) {
      const offsets = await numbers<OffsetArray>(type.offsets, start, length > 0 ? end + 1 : end);
      [from, to] = [Number(offsets[0] ?? 0), Number(offsets[length] ?? 0)];
      column.offsets = Int32Array.from(offsets as ArrayLike<number | bigint>, (offset) => Number(offset) - from);
    }
    if ('children' in type) column.children = await readAll(type.children, from, to);
    else if (type.typeId === Type.Bool) column.values = await bits(start, end);
    else column.values = await numbers<Column['values']>(('values' in type && type.values) || Uint8Array, from, to);
    return column;
  }
  return readAll(fields, ...rows);
}

interface NumberArray<T> {
  BYTES_PER_ELEMENT: number;
  new (buffer: ArrayBuffer, byteOffset: number, length: number): T;
}
