/** Arrow columns as raw buffers, and ways to measure and read them. */
import { Precision, Type, type DataType, type Field, type OffsetArray, type TypedArray } from '@uwdata/flechette';
import type * as arrow from 'apache-arrow';
import { Digits, halfToNumber, Instant, Span, tickOf, zoneOf } from './scalars.js';
import { childrenOf, familyOf, typeFromArrow } from './types.js';

/** The shape of flechette's batches, which its reader makes and its writer takes. */
export interface Column {
  type: DataType;
  length: number;
  nullCount: number;
  validity: Uint8Array;
  values?: TypedArray;
  offsets?: OffsetArray;
  children?: Column[];
  /** Of list views. */
  sizes?: OffsetArray;
  /** Of dictionaries. */
  dictionary?: { data: readonly Column[] };
  /** Of string and binary views. */
  view?(index: number): Uint8Array;
}

/** Some rows of a source. `where` names one of them for a message. */
export type Chunk = ColumnChunk | RowChunk;

export interface ColumnChunk {
  fields: Field[];
  columns: Column[];
  /** Rows before this one belong to another task. */
  start?: number;
  /** Spare buffers that only these columns use. */
  borrowed?: Uint8Array[];
  length: number;
  where(row: number): string;
}

export interface RowChunk {
  rows: readonly unknown[];
  where(row: number): string;
}

export const NO_BYTES = new Uint8Array(0);

/** Names the rows of a chunk that comes after `before` others. */
export function rowNamer(source: string, before: number): Chunk['where'] {
  return (row) => `row ${before + row + 1} of ${source}`;
}

export function isValid({ nullCount, length, validity }: Column, index: number): boolean {
  return nullCount === 0 || (nullCount < length && bitAt(validity, index));
}

export function offsetAt(column: Column, index: number): number {
  return Number(column.offsets![index] ?? 0);
}

/** The part of its child that a list's rows `start` to `end` use. */
export function itemRange(column: Column, start: number, end: number): [number, number] {
  const { type } = column;
  if (type.typeId === Type.FixedSizeList) return [start * type.stride, end * type.stride];
  return [offsetAt(column, start), offsetAt(column, end)];
}

/** How many elements of `values` make one value. */
export function strideOf(type: DataType): number {
  if (type.typeId === Type.Decimal) return Math.max(1, type.bitWidth / 64);
  return type.typeId === Type.FixedSizeBinary ? type.stride : 1;
}

/** Bytes of Arrow data in some rows; for an encoded column, an estimate of what they become. */
function sizeOf(column: Column, start: number, end: number): number {
  const { type, values, offsets, children = [], dictionary } = column;
  const count = end - start;
  if (count === 0) return 0;
  if (dictionary || column.view || column.sizes || type.typeId === Type.RunEndEncoded) {
    const average = (part: Column) => sizeOf(part, 0, part.length) / (part.length || 1);
    if (column.view) return count * (4 + column.view(start).length);
    return count * Math.max(8, ...(dictionary?.data ?? children).map(average));
  }
  let size = (column.nullCount > 0 ? count / 8 : 0) + count * (offsets?.BYTES_PER_ELEMENT ?? 0);
  if (offsets || type.typeId === Type.FixedSizeList) {
    const [from, to] = itemRange(column, start, end);
    return size + (children[0] ? sizeOf(children[0], from, to) : to - from);
  }
  if (values) size += count * (type.typeId === Type.Bool ? 1 / 8 : values.BYTES_PER_ELEMENT * strideOf(type));
  return children.reduce((sum, child) => sum + sizeOf(child, start, end), size);
}

export function sizeOfRows(columns: Column[], start: number, end: number): number {
  return columns.reduce((sum, column) => sum + sizeOf(column, start, end), 0);
}

/** Some rows as values that lose nothing: `Digits`, `Instant` and `Span` stand in where JavaScript has no such type. */
export function valuesOf(column: Column, start: number, end: number): ArrayLike<unknown> {
  if (column.nullCount === 0 && isPlainNumber(column.type)) return column.values!.subarray(start, end);
  const read = reader(column);
  const values = new Array<unknown>(end - start);
  for (let row = start; row < end; row++) values[row - start] = isValid(column, row) ? read(row) : null;
  return values;
}

export function bitAt(bits: ArrayLike<number>, index: number): boolean {
  return (bits[index >> 3]! & (1 << (index & 7))) !== 0;
}

export function sliceBits(bits: Uint8Array, start: number, end: number): Uint8Array {
  const [first, shift, size] = [start >> 3, start & 7, Math.ceil((end - start) / 8)];
  const slice = new Uint8Array(size);
  for (let i = 0; i < size; i++) slice[i] = ((bits[first + i] ?? 0) | ((bits[first + i + 1] ?? 0) << 8)) >> shift;
  return slice;
}

/** apache-arrow slices every buffer of a `Data` but its bitmaps. */
export function columnFromArrow(data: arrow.Data): Column {
  const type = typeFromArrow(data.type);
  const { length, offset, nullCount } = data;
  const bits = (bitmap: Uint8Array | undefined) => sliceBits(bitmap ?? NO_BYTES, offset, offset + length);
  let values = data.values as TypedArray | undefined;
  if (type.typeId === Type.Bool) values = bits(values as Uint8Array);
  else if (values && 'values' in type && type.values) {
    const { buffer, byteOffset, byteLength } = values;
    values = new type.values(buffer as ArrayBuffer, byteOffset, Math.floor(byteLength / type.values.BYTES_PER_ELEMENT));
  }
  return {
    type,
    length,
    nullCount,
    validity: nullCount > 0 ? bits(data.nullBitmap) : NO_BYTES,
    values,
    offsets: data.valueOffsets as OffsetArray | undefined,
    children: data.children.map(columnFromArrow),
    dictionary: data.dictionary && { data: data.dictionary.data.map(columnFromArrow) },
  };
}

const dictionaryValues = new WeakMap<object, unknown[]>();

function isPlainNumber(type: DataType): boolean {
  return type.typeId === Type.Int || (type.typeId === Type.Float && type.precision !== Precision.HALF);
}

function reader(column: Column): (row: number) => unknown {
  const { type, children = [] } = column;
  const values = column.values!;
  const one = (child: Column, row: number) => valuesOf(child, row, row + 1)[0];
  const bytes = (row: number): Buffer => {
    const stride = strideOf(type);
    const [from, to] = column.offsets ? itemRange(column, row, row + 1) : [row * stride, (row + 1) * stride];
    const part = column.view?.(row) ?? values.subarray(from, to);
    return Buffer.from(part.buffer, part.byteOffset, part.byteLength);
  };
  const items = (row: number) => {
    const [from, to] = itemRange(column, row, row + 1);
    return [from, column.sizes ? from + Number(column.sizes[row]) : to] as const;
  };

  switch (type.typeId) {
    case Type.Dictionary: {
      const dictionary = column.dictionary!;
      const entries =
        dictionaryValues.get(dictionary) ??
        dictionary.data.flatMap((part) => Array.from(valuesOf(part, 0, part.length)));
      dictionaryValues.set(dictionary, entries);
      return (row) => entries[Number(values[row])];
    }
    case Type.RunEndEncoded: {
      const ends = children[0]!.values!;
      let run = 0;
      return (row) => {
        while (ends[run]! <= row) run++;
        return one(children[1]!, run);
      };
    }
    case Type.Decimal: {
      const stride = strideOf(type);
      return (row) => {
        let digits = 0n;
        for (let word = stride - 1; word >= 0; word--) digits = (digits << 64n) | BigInt(values[row * stride + word]!);
        return new Digits(decimalText(BigInt.asIntN(type.bitWidth, digits), type.scale));
      };
    }
  }
  switch (familyOf(type)) {
    case 'bool':
      return (row) => bitAt(values as Uint8Array, row);
    case 'number':
      return isPlainNumber(type) ? (row) => values[row] : (row) => halfToNumber(values[row] as number);
    case 'text':
      return (row) => bytes(row).toString();
    case 'bytes':
      return bytes;
    case 'instant': {
      const [tick, zone] = [tickOf(type), zoneOf(type)];
      return (row) => new Instant(BigInt(values[row]!) * tick, zone);
    }
    case 'time':
    case 'duration':
      return (row) => new Span(BigInt(values[row]!) * tickOf(type));
    case 'list':
      return (row) => valuesOf(children[0]!, ...items(row));
    case 'map':
      return (row) => {
        const [keys, entries] = children[0]!.children!.map((part) => valuesOf(part, ...items(row)));
        return Array.from(keys!, (key, i) => [key, entries![i]]);
      };
    case 'struct':
      return (row) => Object.fromEntries(childrenOf(type).map(({ name }, i) => [name, one(children[i]!, row)]));
    default:
      return () => null;
  }
}

function decimalText(digits: bigint, scale: number): string {
  if (scale <= 0) return String(digits * 10n ** BigInt(-scale));
  const text = String(digits < 0n ? -digits : digits).padStart(scale + 1, '0');
  return `${digits < 0n ? '-' : ''}${text.slice(0, -scale)}.${text.slice(-scale)}`;
}
