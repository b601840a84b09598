/** Infers column types from JavaScript and JSON values. */
import * as f from '@uwdata/flechette';
import type { DataType, Field } from '@uwdata/flechette';
import { isList, isRecord } from './build.js';
import { Digits, show } from './scalars.js';
import { invalid } from './types.js';

type Kind = 'bool' | 'integer' | 'huge' | 'float' | 'float32' | 'text' | 'bytes' | 'date' | 'list' | 'object' | 'other';

/** What has been seen in one column, or in whole rows. */
export class Shape {
  /** The first value of each kind. */
  readonly #examples = new Map<Kind, unknown>();
  readonly fields = new Map<string, Shape>();
  #item: Shape | undefined;
  /** The length that all lists have, or NaN. */
  #length: number | undefined;
  #float32Arrays = true;

  add(value: unknown): void {
    if (value === null || value === undefined) return;
    const kind = kindOf(value);
    if (!this.#examples.has(kind)) this.#examples.set(kind, value);
    if (kind === 'object') {
      for (const [name, item] of Object.entries(value)) {
        if (item === undefined) continue;
        if (!this.fields.has(name)) this.fields.set(name, new Shape());
        this.fields.get(name)!.add(item);
      }
    } else if (kind === 'list') {
      const list = value as ArrayLike<unknown>;
      this.#length = (this.#length ?? list.length) === list.length ? list.length : NaN;
      this.#item ??= new Shape();
      this.#float32Arrays &&= list instanceof Float32Array;
      if (list instanceof Float32Array) this.#item.#examples.set('float32', list[0]);
      else if (list instanceof Float64Array) this.#item.#examples.set('float', list[0]);
      else for (let i = 0; i < list.length; i++) this.#item.add(list[i]);
    }
  }

  /** A column of only nulls gets the null type. */
  toField(name: string, source: string, path = name): Field {
    return f.field(name, this.#type(name, source, path));
  }

  #type(name: string, source: string, path: string): DataType {
    const kinds = [...this.#examples.keys()];
    if (kinds.length === 0) return f.nullType();
    if (kinds.every((kind) => NUMBERS.includes(kind))) {
      if (kinds.length === 1 && kinds[0] === 'float32') return f.float32();
      if (kinds.includes('float') || kinds.includes('float32')) return f.float64();
      return kinds.includes('huge') ? f.uint64() : f.int64();
    }
    if (kinds.length > 1 || kinds[0] === 'other') {
      const examples = [...this.#examples.values()].map(show).join(' and ');
      throw invalid(`Column "${path}" of ${source} holds ${examples}, which no one type can store. Use one type.`);
    }
    if (kinds[0] === 'object') {
      return f.struct([...this.fields].map(([key, shape]) => shape.toField(key, source, `${path}.${key}`)));
    }
    if (kinds[0] === 'list') {
      const item = this.#item!.toField('item', source, `${path}[]`);
      const floats = item.type.typeId === f.Type.Float;
      const named = namesVector(name) && (floats || item.type.typeId === f.Type.Int);
      const vector = this.#length! > 0 && (named || this.#float32Arrays);
      return vector ? f.fixedSizeList(f.field('item', f.float32()), this.#length!) : f.list(item);
    }
    const simple = {
      bool: f.bool(),
      text: f.utf8(),
      bytes: f.binary(),
      date: f.timestamp(f.TimeUnit.MILLISECOND, 'UTC'),
    };
    return simple[kinds[0] as keyof typeof simple];
  }
}

/** LanceDB's rule for which lists are vectors. */
export function namesVector(name: string): boolean {
  return /vector|embedding/i.test(name);
}

const NUMBERS: Kind[] = ['integer', 'huge', 'float', 'float32'];

function kindOf(value: unknown): Kind {
  switch (typeof value) {
    case 'boolean':
      return 'bool';
    case 'string':
      return 'text';
    case 'number':
      return Number.isSafeInteger(value) ? 'integer' : 'float';
    case 'bigint':
      return value < 2n ** 63n ? 'integer' : 'huge';
  }
  if (value instanceof Digits) return /[.e]/i.test(value.text) ? 'float' : kindOf(BigInt(value.text));
  if (value instanceof Uint8Array) return 'bytes';
  if (value instanceof Date) return 'date';
  return isList(value) ? 'list' : isRecord(value) ? 'object' : 'other';
}
