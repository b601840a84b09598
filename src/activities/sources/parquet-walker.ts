/**
 * Walks one column of a row group page by page.
 *
 * parquet-wasm loads a whole row group before it decodes a row, and pyarrow's default group of a million embeddings
 * takes gigabytes. So each window of rows is decoded from a file that holds only that window's pages.
 */
import { KB } from '../../contract/values.js';
import { collect } from '../../storage/store.js';
import type { SourceFile } from './files.js';
import { rangeOf } from './parquet-file.js';
import { emptyPage, PageHeader, type PageParts } from './parquet-page.js';
import { bitsFor, eachRun } from './parquet-runs.js';
import { CutShort, readStruct, type Fields } from './thrift.js';

/** Rows that every window pretends to start with. The decoder would read, not skip, a run of fewer than 32. */
export const LEAD_ROWS = 1024;

export interface Page {
  header: PageHeader;
  /** With the header. */
  bytes: Uint8Array;
}

export interface DataPage extends Page {
  /** Rows that start before the page, and in it. */
  before: number;
  rows: number;
  /** Of a column in a list. A row starts at each of the runs of values in `starts`. */
  list?: PageParts & { starts: { first: number; length: number }[] };
}

export class PageWalker {
  dictionary: Page | undefined;
  #position: number;
  readonly #end: number;
  #ahead: Uint8Array = new Uint8Array(0);
  #pages: DataPage[] = [];
  #rowsSeen = 0;

  /** @param depth How many lists the column lies in. */
  constructor(
    private readonly file: Pick<SourceFile, 'read'>,
    readonly column: Fields,
    private readonly depth: number,
  ) {
    ({ start: this.#position, end: this.#end } = rangeOf(column));
  }

  /** The pages that hold rows `start` to `end`. Calls must ascend. */
  async pages(start: number, end: number): Promise<DataPage[]> {
    return (this.#pages = await collect(this.eachPage(start, end)));
  }

  /** As `pages`, but only the last page is kept, so the next call must not start before `end`. */
  async *eachPage(start: number, end: number): AsyncGenerator<DataPage> {
    const isNeeded = ({ before, rows }: DataPage) => before + rows > start;
    this.#pages = this.#pages.filter(isNeeded);
    yield* this.#pages;
    // A list is known to be complete only once the next row has started.
    while (this.#position < this.#end && this.#rowsSeen < end + Math.sign(this.depth)) {
      const page = await this.#next(start);
      if (page && isNeeded(page)) yield* (this.#pages = [page]);
    }
    if (this.#pages.length === 0 || this.#rowsSeen < end) throw new Error('a column has fewer rows than its row group');
  }

  /**
   * A column in which rows `start` to `end` have the numbers `LEAD_ROWS + start` onwards. The earlier pages give way to
   * an empty one that claims their rows: the decoder skips a page by its header alone.
   */
  async window(start: number, end: number): Promise<Uint8Array[]> {
    const pages = await this.pages(start, end);
    const { before, list } = pages[0]!;
    // The decoder counts the rest of a row at the start of a page as a row.
    const continues = list !== undefined && list.starts[0]?.first !== 0;
    const lead = emptyPage(LEAD_ROWS + before - Number(continues));
    return [...(this.dictionary ? [this.dictionary.bytes] : []), lead, ...pages.map(({ bytes }) => bytes)];
  }

  async #next(firstWanted: number): Promise<DataPage | undefined> {
    const header = await this.#header();
    const { size, count, isDictionary } = header;
    if (this.#position + size > this.#end) throw new Error('a page ends outside its column');
    const before = this.#rowsSeen;
    const unwanted = !isDictionary && this.depth === 0 && before + count <= firstWanted;
    const bytes = unwanted ? new Uint8Array(0) : (await this.#peek(size)).subarray(0, size);
    this.#position += size;
    this.#ahead = this.#ahead.subarray(size);
    if (isDictionary) this.dictionary = { header, bytes };
    if (isDictionary || count === 0) return undefined;
    if (this.depth === 0) {
      this.#rowsSeen += count;
      return { header, bytes, before, rows: count };
    }

    const parts = await header.parts(bytes);
    const starts: { first: number; length: number }[] = [];
    eachRun(parts.repetitions, bitsFor(this.depth), count, (level, first, length) => {
      if (level > 0) return;
      starts.push({ first, length });
      this.#rowsSeen += length;
    });
    return { header, bytes, before, rows: this.#rowsSeen - before, list: { ...parts, starts } };
  }

  async #header(): Promise<PageHeader> {
    for (let wanted = KB; ; wanted *= 8) {
      try {
        const { fields, length } = readStruct(await this.#peek(wanted));
        return new PageHeader(fields, length, this.column);
      } catch (error) {
        if (!(error instanceof CutShort) || this.#position + wanted >= this.#end) throw error;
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
}
