/**
 * Reads lists of numbers straight from their pages, which hold them as Arrow does. A general decoder takes several steps
 * for each number, and so most of the time of loading embeddings.
 */
import { list, Type, type Field, type TypedArrayConstructor } from '@uwdata/flechette';
import { NO_BYTES, type Column } from './columns.js';
import { COLUMN } from './parquet-file.js';
import { ENCODINGS } from './parquet-page.js';
import { bitsFor, eachRun, MOST_BITS } from './parquet-runs.js';
import type { Leaf } from './parquet-schema.js';
import type { DataPage, PageWalker } from './parquet-walker.js';
import { borrow, giveBack } from './spare-buffers.js';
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

/** It lets go of each page at once: what lives longer takes a collection of the whole heap to free. */
export class VectorReader {
  /** Windows share the page that one ends and the next starts in. */
  #last: { page: DataPage; numbers: Uint8Array | undefined } | undefined;
  #entries: Uint8Array | undefined;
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

  /** `undefined` if the pages of these rows have nulls, empty lists or another encoding. That ends the reader's use. */
  async read(start: number, end: number): Promise<{ column: Column; borrowed: Uint8Array } | undefined> {
    const width = this.#Values.BYTES_PER_ELEMENT;
    const offsets = new Int32Array(end - start + 1);
    let [bytes, length]: [Uint8Array, number] = [NO_BYTES, 0];
    for await (const page of this.walker.eachPage(start, end)) {
      const { before, rows, header } = page;
      if (length + header.count > MOST_VALUES) return undefined;
      if (this.#last?.page !== page) this.#last = { page, numbers: await this.#decode(page) };
      if (!this.#last.numbers) return undefined;

      const starts = rowStarts(page, start, end);
      const from = before <= start ? starts[0]! : 0;
      const to = before + rows > end ? starts.at(-1)! : header.count;
      starts.forEach((first, nth) => (offsets[Math.max(before - start, 0) + nth] = length + first - from));
      const needed = length + to - from;
      if (needed * width > bytes.length) {
        const expected = Math.ceil(header.count / Math.max(rows, 1)) * (end - start);
        bytes = enlarged(bytes, width * Math.min(MOST_VALUES, Math.max(needed, expected, 2 * length)));
      }
      bytes.set(this.#last.numbers.subarray(from * width, to * width), length * width);
      length = needed;
    }
    offsets[end - start] = length;
    const valid = { nullCount: 0, validity: NO_BYTES };
    const values = new this.#Values(bytes.buffer as ArrayBuffer, 0, length);
    const items = { ...valid, type: this.#item.type, length, values };
    const column = { ...valid, type: list(this.#item), length: end - start, offsets, children: [items] };
    return { column, borrowed: bytes };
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
    this.#entries ??= new Uint8Array(exactly(await header.content(bytes), header.count * width));
    // As integers, since a float's bits may change on their way through a JavaScript number.
    const entries = new WORDS[width](this.#entries.buffer as ArrayBuffer);
    const words = new WORDS[width](count);
    eachRun(indices.subarray(1), indices[0] ?? 0, count, (index, first, length) => {
      if (index >= entries.length) throw new Error('a page is damaged');
      for (let at = first; at < first + length; at++) words[at] = entries[index]!;
    });
    return new Uint8Array(words.buffer);
  }
}

/** Where among the page's values rows `start` to `end` begin, with row `end`, as far as they begin in it. */
function rowStarts({ before, list }: DataPage, start: number, end: number): number[] {
  const starts: number[] = [];
  let row = before;
  for (const { first, length } of list!.starts) {
    const last = Math.min(row + length - 1, end);
    for (let each = Math.max(row, start); each <= last; each++) starts.push(first + each - row);
    row += length;
  }
  return starts;
}

function enlarged(bytes: Uint8Array, length: number): Uint8Array {
  const larger = borrow(length);
  larger.set(bytes);
  giveBack(bytes);
  return larger;
}

function exactly(bytes: Uint8Array, length: number): Uint8Array {
  if (bytes.length < length) throw new Error('a page is cut short');
  return bytes.subarray(0, length);
}
