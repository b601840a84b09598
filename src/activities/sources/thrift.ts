/** Thrift's compact protocol, in which Parquet keeps its metadata. Values stay encoded until they are asked for. */

export interface Value {
  type: number;
  bytes: Uint8Array;
}

/** A struct's fields by their ids. */
export type Fields = Record<number, Value | undefined>;

export const TYPES = { true: 1, false: 2, byte: 3, i32: 5, i64: 6, double: 7, binary: 8, list: 9, struct: 12 };

/** The bytes end before the value does. */
export class CutShort extends Error {}

/** Reads the struct at the start of `bytes`. */
export function readStruct(bytes: Uint8Array): { fields: Fields; length: number } {
  const cursor = new Cursor(bytes);
  return { fields: cursor.fields(), length: cursor.position };
}

export function fieldsOf(value: Value | undefined): Fields {
  return value ? readStruct(value.bytes).fields : {};
}

export function itemsOf(value: Value | undefined): Value[] {
  return value ? new Cursor(value.bytes).items() : [];
}

/** 0 for an absent field. */
export function intOf(value: Value | undefined): number {
  return value ? new Cursor(value.bytes).signed() : 0;
}

export const i32 = (value: number): Value => ({ type: TYPES.i32, bytes: varint(2 * value) });
export const i64 = (value: number): Value => ({ type: TYPES.i64, bytes: varint(2 * value) });

export function text(value: string): Value {
  return { type: TYPES.binary, bytes: Buffer.concat([varint(Buffer.byteLength(value)), Buffer.from(value)]) };
}

export function list(items: Value[]): Value {
  const head = [Uint8Array.of(0xf0 | (items[0]?.type ?? TYPES.struct)), varint(items.length)];
  return { type: TYPES.list, bytes: Buffer.concat([...head, ...items.map(({ bytes }) => bytes)]) };
}

export function struct(fields: Fields): Value {
  const parts = Object.entries(fields).flatMap(([id, value]) =>
    value ? [Uint8Array.of(value.type), varint(2 * Number(id)), value.bytes] : [],
  );
  return { type: TYPES.struct, bytes: Buffer.concat([...parts, Uint8Array.of(0)]) };
}

export class Cursor {
  position = 0;

  constructor(private readonly bytes: Uint8Array) {}

  byte(): number {
    this.skip(1);
    return this.bytes[this.position - 1]!;
  }

  skip(count: number): void {
    this.position += count;
    if (!(this.position <= this.bytes.length)) throw new CutShort('its metadata is cut short');
  }

  unsigned(): number {
    for (let value = 0, weight = 1; ; weight *= 128) {
      const byte = this.byte();
      value += (byte & 127) * weight;
      if (byte < 128) return value;
    }
  }

  signed(): number {
    const zigzag = this.unsigned();
    return zigzag % 2 === 0 ? zigzag / 2 : -(zigzag + 1) / 2;
  }

  fields(): Fields {
    const fields: Fields = {};
    for (let id = 0, head; (head = this.byte()) !== 0;) {
      id = head >> 4 === 0 ? this.signed() : id + (head >> 4);
      fields[id] = this.#value(head & 15);
    }
    return fields;
  }

  items(): Value[] {
    const head = this.byte();
    const items: Value[] = [];
    // In a list, a boolean takes a byte; in a struct, its type says it all.
    const type = Math.max(head & 15, TYPES.byte);
    for (let left = head >> 4 === 15 ? this.unsigned() : head >> 4; left > 0; left--) items.push(this.#value(type));
    return items;
  }

  #value(type: number): Value {
    const start = this.position;
    if (type === TYPES.struct) this.fields();
    else if (type === TYPES.list) this.items();
    else if (type === TYPES.binary) this.skip(this.unsigned());
    else if (type === TYPES.double) this.skip(8);
    else if (type === TYPES.byte) this.skip(1);
    else if (type > TYPES.byte && type <= TYPES.i64) this.unsigned();
    else if (type !== TYPES.true && type !== TYPES.false) throw new Error('its metadata is damaged');
    return { type, bytes: this.bytes.subarray(start, this.position) };
  }
}

function varint(value: number): Uint8Array {
  const bytes = [];
  for (; value >= 128; value = Math.floor(value / 128)) bytes.push((value % 128) + 128);
  return Uint8Array.of(...bytes, value);
}
