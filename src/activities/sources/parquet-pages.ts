/**
 * Walks one column of a large row group page by page.
 *
 * parquet-wasm loads a whole row group before it decodes a row, and pyarrow's default group of a million embeddings
 * takes gigabytes. So each window of rows is decoded from a file that holds only that window's pages.
 */
import { tableFromIPC } from '@uwdata/flechette';

import { KB } from '../../contract/values.js';
import type { SourceFile } from './files.js';
import { assemble, COLUMN, decode, ELEMENT, FILE, rangeOf } from './parquet-file.js';
import * as thrift from './thrift.js';
import { fieldsOf, i32, intOf, list, struct, text, type Fields, type Value } from './thrift.js';

/** Field ids of a page's header, and of the data page headers in it. */
const PAGE = { kind: 1, plainSize: 2, size: 3, v1: 5, v2: 8 } as const;
const V1 = { values: 1, encoding: 2, definitionEncoding: 3, repetitionEncoding: 4 } as const;
const V2 = { values: 1, nulls: 2, rows: 3, encoding: 4, definitionSize: 5, repetitionSize: 6 } as const;
const KINDS = { v1: 0, dictionary: 2, v2: 3 };
const [PLAIN, RLE, REQUIRED, REPEATED, FIXED_BYTES] = [0, 3, 0, 2, 7];

/** Rows that every window pretends to start with. The decoder would read, not skip, a run of fewer than 32. */
export const LEAD_ROWS = 1024;

interface Page {
  bytes: Uint8Array;
  /** Rows that start before the page, and in it. */
  before: number;
  rows: number;
  /** Whether it starts inside a row. */
  continues: boolean;
}

export class PageWalker {
  #position: number;
  readonly #end: number;
  #ahead: Uint8Array = new Uint8Array(0);
  #dictionary: Uint8Array[] = [];
  #pages: Page[] = [];
  #rowsSeen = 0;

  /** @param depth How many lists the column lies in. */
  constructor(
    private readonly file: SourceFile,
    readonly column: Fields,
    private readonly depth: number,
  ) {
    ({ start: this.#position, end: this.#end } = rangeOf(column));
  }

  /**
   * The pages for rows `start` to `end`, which then have the numbers `LEAD_ROWS + start` onwards. The earlier pages give
   * way to an empty one that claims their rows: the decoder skips a page by its header alone. Windows must ascend.
   */
  async window(start: number, end: number): Promise<Uint8Array[]> {
    const isNeeded = ({ before, rows }: Page) => before + rows > start;
    this.#pages = this.#pages.filter(isNeeded);
    // A list is known to be complete only once the next row has started.
    while (this.#position < this.#end && this.#rowsSeen < end + Math.sign(this.depth)) {
      const page = await this.#next(start);
      if (page && isNeeded(page)) this.#pages.push(page);
    }
    const [first] = this.#pages;
    if (!first || this.#rowsSeen < end) throw new Error('a column has fewer rows than its row group');
    // The decoder counts the rest of a row at the start of a page as a row.
    const skipped = LEAD_ROWS + first.before - Number(first.continues);
    return [...this.#dictionary, emptyPage(skipped), ...this.#pages.map(({ bytes }) => bytes)];
  }

  async #next(firstWanted: number): Promise<Page | undefined> {
    const { fields: header, length } = await this.#header();
    const kind = intOf(header[PAGE.kind]);
    const size = length + intOf(header[PAGE.size]);
    if (size < length || this.#position + size > this.#end) throw new Error('a page ends outside its column');
    const values = intOf(fieldsOf(header[PAGE.v1] ?? header[PAGE.v2])[V1.values]);
    const before = this.#rowsSeen;
    const unwanted = kind !== KINDS.dictionary && this.depth === 0 && before + values <= firstWanted;
    const bytes = unwanted ? new Uint8Array(0) : (await this.#peek(size)).subarray(0, size);
    this.#position += size;
    this.#ahead = this.#ahead.subarray(size);
    if (kind === KINDS.dictionary) this.#dictionary = [bytes];
    if (values === 0) return undefined;

    const counted =
      this.depth === 0
        ? { rows: values, continues: false }
        : countRows(this.#repetitionLevels(header, bytes.subarray(length)), values, this.depth);
    this.#rowsSeen += counted.rows;
    return { bytes, before, ...counted };
  }

  async #header(): Promise<{ fields: Fields; length: number }> {
    for (let wanted = KB; ; wanted *= 8) {
      try {
        return thrift.readStruct(await this.#peek(wanted));
      } catch (error) {
        if (!(error instanceof thrift.CutShort) || this.#position + wanted >= this.#end) throw error;
      }
    }
  }

  /** At least `length` bytes, if the column has that many left. */
  async #peek(length: number): Promise<Uint8Array> {
    const left = this.#end - this.#position;
    if (this.#ahead.length < Math.min(length, left)) {
      this.#ahead = await this.file.read(this.#position, Math.min(length + 64 * KB, left));
    }
    return this.#ahead;
  }

  #repetitionLevels(header: Fields, body: Uint8Array): Uint8Array {
    if (intOf(header[PAGE.kind]) === KINDS.v2) return body;
    if (intOf(fieldsOf(header[PAGE.v1])[V1.repetitionEncoding]) !== RLE) throw new Error('it uses obsolete encodings');
    const plain = intOf(this.column[COLUMN.codec]) === 0 ? body : decompress(this.column, header, body);
    return plain.subarray(4);
  }
}

/** For each leaf of a schema, which is listed depth first, the number of lists around it. */
export function listDepths(schema: Value | undefined): number[] {
  const elements = thrift.itemsOf(schema).map(fieldsOf);
  let next = 1;
  const below = (parent: Fields, outer: number): number[] =>
    Array.from({ length: intOf(parent[ELEMENT.children]) }, () => {
      const element = elements[next++]!;
      const depth = outer + Number(intOf(element[ELEMENT.repetition]) === REPEATED);
      return intOf(element[ELEMENT.children]) > 0 || !element[ELEMENT.type] ? below(element, depth) : depth;
    }).flat();
  return below(elements[0]!, 0);
}

/** A row starts at each repetition level of 0. Levels come in runs of one value, or packed in groups of eight. */
function countRows(levels: Uint8Array, count: number, depth: number): Pick<Page, 'rows' | 'continues'> {
  const width = 32 - Math.clz32(depth);
  const cursor = new thrift.Cursor(levels);
  let [rows, continues] = [0, false];
  for (let seen = 0; seen < count;) {
    const head = cursor.unsigned();
    const packed = head % 2 === 1;
    const length = Math.min(count - seen, Math.floor(head / 2) * (packed ? 8 : 1));
    const levelAt = (i: number) => {
      const at = cursor.position + ((i * width) >> 3);
      return ((levels[at]! | ((levels[at + 1] ?? 0) << 8)) >> ((i * width) & 7)) & ((1 << width) - 1);
    };
    if (seen === 0) continues = levelAt(0) !== 0;
    if (packed) for (let i = 0; i < length; i++) rows += Number(levelAt(i) === 0);
    else if (levelAt(0) === 0) rows += length;
    cursor.skip(packed ? Math.ceil((length * width) / 8) : 1);
    seen += length;
  }
  return { rows, continues };
}

/** parquet-wasm has every codec but exports none, so it is handed the page as a column of one long binary value. */
function decompress(column: Fields, header: Fields, body: Uint8Array): Uint8Array {
  const name = text('page');
  const leaf = {
    [ELEMENT.type]: i32(FIXED_BYTES),
    [ELEMENT.width]: header[PAGE.plainSize],
    [ELEMENT.repetition]: i32(REQUIRED),
    [ELEMENT.name]: name,
  };
  const schema = list([struct({ [ELEMENT.name]: name, [ELEMENT.children]: i32(1) }), struct(leaf)]);
  const oneValue = { ...fieldsOf(header[PAGE.v1]), [V1.values]: i32(1), [V1.encoding]: i32(PLAIN) };
  const pages = [struct({ ...header, [PAGE.v1]: struct(oneValue) }).bytes, body];
  const file = assemble({ [FILE.schema]: schema }, 1, [
    { column: { ...column, [COLUMN.type]: i32(FIXED_BYTES) }, pages },
  ]);
  return tableFromIPC(decode(file)).getChildAt(0).at(0) as Uint8Array;
}

function emptyPage(rows: number): Uint8Array {
  const zeros = Object.fromEntries(Object.values(V2).map((id) => [id, i32(0)]));
  return struct({
    [PAGE.kind]: i32(KINDS.v2),
    [PAGE.plainSize]: i32(0),
    [PAGE.size]: i32(0),
    [PAGE.v2]: struct({ ...zeros, [V2.values]: i32(rows), [V2.rows]: i32(rows) }),
  }).bytes;
}
