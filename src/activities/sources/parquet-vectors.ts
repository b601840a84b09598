/**
 * Reads lists of numbers straight from their pages, which hold them as Arrow does. A general decoder takes several steps
 * for each number, and so most of the time of loading embeddings.
 */
import { list, Type, type Field, type TypedArrayConstructor } from '@uwdata/flechette';
import { sum } from '../job/operation.js';
import { NO_BYTES, type Column } from './columns.js';
import { COLUMN } from './parquet-file.js';
import { ENCODINGS } from './parquet-page.js';
import { bitsFor, eachRun, MOST_BITS } from './parquet-runs.js';
import type { Leaf } from './parquet-schema.js';
import type { DataPage, Page, PageWalker } from './parquet-walker.js';
import { borrow } from './spare-buffers.js';
import { intOf, type Fields } from './thrift.js';
import { familyOf, itemOf } from './types.js';

/** The bytes of a number by physical type. The one number that is stored as plain bytes is a half float. */
const WIDTHS: Partial<Record<number, number>> = { 1: 4, 2: 8, 4: 4, 5: 8, 7: 2 };
const WORDS = { 2: Uint16Array, 4: Uint32Array, 8: BigUint64Array };
/** A few bytes of dictionary indices can stand for any number of values. The general decoder's memory has a limit. */
const MOST_VALUES = 2 ** 26;

/** Whether a column may be one for a `VectorReader`, as far as shows without its Arrow type. */
export function mayHoldVectors({ depth }: Leaf, column: Fields): boolean {
  return depth === 1 && intOf(column[COLUMN.type]) in WIDTHS;
}

export function holdsVectors({ type }: Field, column: Fields): boolean {
  const item = familyOf(type) === 'list' && itemOf(type).type;
  const isNumber = item && (item.typeId === Type.Float || item.typeId === Type.Int);
  return isNumber && item.values.BYTES_PER_ELEMENT === WIDTHS[intOf(column[COLUMN.type])];
}

export class VectorReader {
  /** The numbers of each page in use, since windows share pages. */
  readonly #numbers = new WeakMap<Page, Promise<Uint8Array | undefined>>();
  readonly #item: Field;
  readonly #Values: TypedArrayConstructor;

  constructor(
    private readonly walker: PageWalker,
    private readonly leaf: Leaf,
    field: Field,
  ) {
    this.#item = itemOf(field.type);
    this.#Values = (this.#item.type as { values: TypedArrayConstructor }).values;
  }

  /** `undefined` if the pages of these rows have nulls, empty lists or another encoding. */
  async read(start: number, end: number): Promise<{ column: Column; borrowed: Uint8Array } | undefined> {
    const pages = await this.walker.pages(start, end);
    if (sum(pages, ({ header }) => header.count) > MOST_VALUES) return undefined;
    const contents = await Promise.all(pages.map((page) => this.#once(page, () => this.#decode(page))));
    if (contents.includes(undefined)) return undefined;

    const bounds = rowBounds(pages, start, end);
    const [from, to] = [bounds[0]!, bounds.at(-1)!];
    const width = this.#Values.BYTES_PER_ELEMENT;
    const bytes = borrow((to - from) * width);
    let passed = 0;
    for (const content of contents) {
      const part = content!.subarray(Math.max(0, from * width - passed), Math.max(0, to * width - passed));
      if (part.length > 0) bytes.set(part, Math.max(0, passed - from * width));
      passed += content!.length;
    }
    const valid = { nullCount: 0, validity: NO_BYTES };
    const items = {
      ...valid,
      type: this.#item.type,
      length: to - from,
      values: new this.#Values(bytes.buffer as ArrayBuffer, 0, to - from),
    };
    const offsets = Int32Array.from(bounds, (bound) => bound - from);
    const column = { ...valid, type: list(this.#item), length: end - start, offsets, children: [items] };
    return { column, borrowed: bytes };
  }

  #once(page: Page, decode: () => Promise<Uint8Array | undefined>): Promise<Uint8Array | undefined> {
    if (!this.#numbers.has(page)) this.#numbers.set(page, decode());
    return this.#numbers.get(page)!;
  }

  async #decode({ header: { count, encoding }, list: parts }: DataPage): Promise<Uint8Array | undefined> {
    const { defined } = this.leaf;
    let gaps = !parts!.definitions;
    if (!gaps) eachRun(parts!.definitions!, bitsFor(defined), count, (level) => void (gaps ||= level !== defined));
    if (gaps) return undefined;
    const width = this.#Values.BYTES_PER_ELEMENT as keyof typeof WORDS;
    if (encoding === ENCODINGS.plain) return exactly(await parts!.values(), count * width);

    const { dictionary } = this.walker;
    const indexed = encoding === ENCODINGS.dictionary || encoding === ENCODINGS.oldDictionary;
    if (!indexed || !dictionary) return undefined;
    const indices = await parts!.values();
    if (indices[0]! > MOST_BITS) return undefined;
    const { header, bytes } = dictionary;
    const aligned = async () => new Uint8Array(exactly(await header.content(bytes), header.count * width));
    const stored = await this.#once(dictionary, aligned);
    // As integers, since a float's bits may change on their way through a JavaScript number.
    const entries = new WORDS[width](stored!.buffer as ArrayBuffer);
    const words = new WORDS[width](count);
    eachRun(indices.subarray(1), indices[0] ?? 0, count, (index, first, length) => {
      if (index >= entries.length) throw new Error('a page is damaged');
      for (let at = first; at < first + length; at++) words[at] = entries[index]!;
    });
    return new Uint8Array(words.buffer);
  }
}

/** Where rows `start` to `end` begin among the values of `pages`, and where the last of them ends. */
function rowBounds(pages: DataPage[], start: number, end: number): number[] {
  const bounds: number[] = [];
  let [row, passed] = [pages[0]!.before, 0];
  for (const { header, list } of pages) {
    for (const { first, length } of list!.starts) {
      const last = Math.min(row + length - 1, end);
      for (let each = Math.max(row, start); each <= last; each++) bounds.push(passed + first + each - row);
      row += length;
    }
    passed += header.count;
  }
  return row === end ? [...bounds, passed] : bounds;
}

function exactly(bytes: Uint8Array, length: number): Uint8Array {
  if (bytes.length < length) throw new Error('a page is cut short');
  return bytes.subarray(0, length);
}
