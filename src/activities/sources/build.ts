/** Builds Arrow columns from JavaScript values. */
import { isUtf8 } from 'node:buffer';
import { Type, type DataType, type Field, type OffsetArray, type TypedArray } from '@uwdata/flechette';
import { listSome } from '../../contract/failures.js';
import { NO_BYTES, strideOf, type Column } from './columns.js';
import { jsonText } from './json-text.js';
import { Digits, Misfit, scalarConverter, show } from './scalars.js';
import { childrenOf, familyOf, isBlob, isJson, itemOf, typeName } from './types.js';

/** A `Misfit` with its column and value; the caller adds the row. */
export class Rejected extends Error {}

/** Fills the slot of a child whose parent is null. It satisfies a required field. */
const HIDDEN = Symbol('hidden');

/**
 * @param path The column's name in messages.
 * @param round Whether floats may be rounded. Those in a vector always may.
 */
export function buildColumn(field: Field, values: ArrayLike<unknown>, path: string, round: boolean): Column {
  const { type } = field;
  const { length } = values;
  const validity = new Uint8Array(Math.ceil(length / 8)).fill(255);
  let nullCount = 0;
  for (let row = 0; row < length; row++) {
    const value = values[row];
    if (value !== null && value !== undefined) continue;
    if (!field.nullable) throw new Rejected(`column "${path}" is required, but has no value`);
    validity[row >> 3]! &= ~(1 << (row & 7));
    nullCount++;
  }

  const each: EachValue = (visit) => {
    let row = 0;
    try {
      for (; row < length; row++) {
        const value = values[row];
        if (value !== null && value !== undefined && value !== HIDDEN) visit(value, row);
      }
    } catch (error) {
      if (!(error instanceof Misfit)) throw error;
      throw new Rejected(`column "${path}" (${typeName(type)}) cannot take ${show(values[row])}: ${error.message}`);
    }
  };
  const buffers = buildBuffers(field, length, each, path, round);
  if (type.typeId === Type.Null) nullCount = length;
  return { type, length, nullCount, validity: nullCount > 0 ? validity : NO_BYTES, ...buffers };
}

/** Builds a table's columns from objects. */
export function buildRows(fields: Field[], rows: readonly unknown[]): Column[] {
  const names = new Set(fields.map(({ name }) => name));
  const records = rows.map((row) => {
    if (!isRecord(row)) throw new Rejected(`a row must be an object, not ${show(row)}`);
    const unknown = unknownKey(row, names);
    if (unknown === undefined) return row;
    throw new Rejected(`"${unknown}" is not one of the table's columns (${listSome([...names], 30)})`);
  });
  return fields.map((field) => buildColumn(field, pluck(records, field.name), field.name, true));
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === '[object Object]' && !(value instanceof Digits);
}

export function isList(value: unknown): value is ArrayLike<unknown> {
  return Array.isArray(value) || (ArrayBuffer.isView(value) && 'length' in value);
}

export function offsetsFor(type: DataType, offsets: Int32Array): OffsetArray {
  if (!('offsets' in type) || type.offsets === Int32Array) return offsets;
  const words = new Int32Array(2 * offsets.length);
  for (let i = 0; i < offsets.length; i++) words[2 * i] = offsets[i]!;
  return new BigInt64Array(words.buffer);
}

/** Visits the values that are present. */
type EachValue = (visit: (value: unknown, row: number) => void) => void;
type Buffers = Pick<Column, 'values' | 'offsets' | 'children'>;

function buildBuffers(field: Field, length: number, each: EachValue, path: string, round: boolean): Buffers {
  const { type } = field;
  switch (familyOf(type)) {
    case 'bool': {
      const values = new Uint8Array(Math.ceil(length / 8));
      each((value, row) => {
        if (typeof value !== 'boolean') throw new Misfit('it is neither true nor false');
        if (value) values[row >> 3]! |= 1 << (row & 7);
      });
      return { values };
    }
    case 'text':
    case 'bytes':
      return buildBytes(field, length, each);
    case 'list':
    case 'map':
      return buildList(type, length, each, path, round);
    case 'struct': {
      const names = new Set(childrenOf(type).map(({ name }) => name));
      const records = new Array<Record<string, unknown> | undefined>(length).fill(undefined);
      each((value, row) => {
        const record = isBlob(field) && value instanceof Uint8Array ? { data: value } : value;
        if (!isRecord(record)) throw new Misfit(isBlob(field) ? 'it is not bytes' : 'it is not an object');
        const unknown = unknownKey(record, names);
        if (unknown !== undefined) throw new Misfit(`the column has no field "${unknown}"`);
        records[row] = record;
      });
      const build = (child: Field) =>
        buildColumn(child, pluck(records, child.name, child), `${path}.${child.name}`, round);
      return { children: childrenOf(type).map(build) };
    }
    case 'null':
    case 'unstorable':
      each(() => {
        throw new Misfit('the column holds only nulls');
      });
      return {};
    default:
      return { values: buildScalars(type, length, each, round) };
  }
}

function buildScalars(type: DataType, length: number, each: EachValue, round: boolean): TypedArray {
  const convert = scalarConverter(type, round);
  const stride = strideOf(type);
  const values = new (type as { values: new (length: number) => TypedArray }).values(length * stride);
  if (stride === 1) each((value, row) => (values[row] = convert(value)));
  else {
    each((value, row) => {
      const digits = convert(value) as bigint;
      for (let word = 0; word < stride; word++) values[row * stride + word] = digits >> BigInt(64 * word);
    });
  }
  return values;
}

function buildBytes(field: Field, length: number, each: EachValue): Buffers {
  const { type } = field;
  const text = familyOf(type) === 'text';
  const json = isJson(field);
  const width = type.typeId === Type.FixedSizeBinary ? type.stride : undefined;
  const parts = new Array<string | Uint8Array | undefined>(length);
  const offsets = new Int32Array(length + 1).fill(width ?? 0, 1);
  each((given, row) => {
    const value = json ? jsonText(given) : given;
    if (typeof value === 'string') {
      if (!(value as string & { isWellFormed(): boolean }).isWellFormed()) throw new Misfit('it is not valid Unicode');
    } else if (!(value instanceof Uint8Array)) throw new Misfit(text ? 'it is not text' : 'it is not bytes');
    else if (text && !isUtf8(value)) throw new Misfit('it is not UTF-8 text');
    const size = Buffer.byteLength(value);
    if (width !== undefined && size !== width) throw new Misfit(`it has ${size} bytes`);
    parts[row] = value;
    offsets[row + 1] = size;
  });
  accumulate(offsets);
  const values = Buffer.alloc(offsets[length]!);
  for (let row = 0; row < length; row++) {
    const part = parts[row];
    if (typeof part === 'string') values.write(part, offsets[row]!);
    else if (part) values.set(part, offsets[row]);
  }
  return width === undefined ? { values, offsets: offsetsFor(type, offsets) } : { values };
}

function buildList(type: DataType, length: number, each: EachValue, path: string, round: boolean): Buffers {
  const width = type.typeId === Type.FixedSizeList ? type.stride : undefined;
  const lists = new Array<ArrayLike<unknown> | undefined>(length);
  const offsets = new Int32Array(length + 1).fill(width ?? 0, 1);
  let numbers = true;
  each((value, row) => {
    const list = type.typeId === Type.Map ? entriesOf(value, itemOf(type)) : value;
    if (!isList(list)) throw new Misfit('it is not a list');
    if (width !== undefined && list.length !== width) throw new Misfit(`it has ${list.length} items, not ${width}`);
    numbers &&= list instanceof Float32Array || list instanceof Float64Array;
    lists[row] = list;
    offsets[row + 1] = list.length;
  });
  accumulate(offsets);

  const flat = numbers && itemOf(type).type.typeId === Type.Float;
  const items = flat ? new Float64Array(offsets[length]!) : new Array<unknown>(offsets[length]!);
  for (let row = 0; row < length; row++) {
    const [list, start] = [lists[row], offsets[row]!];
    if (items instanceof Float64Array) items.set((list ?? []) as number[], start);
    else if (!list) items.fill(HIDDEN, start, offsets[row + 1]);
    else for (let i = 0; i < list.length; i++) items[start + i] = list[i];
  }
  const children = [buildColumn(itemOf(type), items, `${path}[]`, round || width !== undefined)];
  return width === undefined ? { children, offsets: offsetsFor(type, offsets) } : { children };
}

function entriesOf(value: unknown, entry: Field): unknown[] {
  const pairs: unknown = value instanceof Map ? [...value] : isRecord(value) ? Object.entries(value) : value;
  if (!Array.isArray(pairs) || !pairs.every((pair) => Array.isArray(pair) && pair.length === 2)) {
    throw new Misfit('it is not a map, an object or a list of pairs');
  }
  const [key, item] = childrenOf(entry.type);
  return (pairs as unknown[][]).map((pair) => ({ [key!.name]: pair[0], [item!.name]: pair[1] }));
}

function unknownKey(record: Record<string, unknown>, names: Set<string>): string | undefined {
  for (const key in record) if (!names.has(key) && record[key] !== undefined) return key;
  return undefined;
}

function pluck(records: (Record<string, unknown> | undefined)[], name: string, child?: Field): unknown[] {
  const inherited = name in Object.prototype;
  const underNull = child?.nullable ? null : HIDDEN;
  return records.map((record) =>
    !record ? underNull : inherited && !Object.hasOwn(record, name) ? null : record[name],
  );
}

/** Turns sizes into offsets. */
function accumulate(offsets: Int32Array): void {
  for (let i = 1; i < offsets.length; i++) offsets[i]! += offsets[i - 1]!;
}
