/** Decodes windows of rows from one row group. */
import type { Field } from '@uwdata/flechette';
import pLimit from 'p-limit';
import { MB } from '../../contract/values.js';
import { castColumn } from './cast.js';
import type { Column, ColumnChunk } from './columns.js';
import { decodeIpc } from './decode.js';
import type { SourceFile } from './files.js';
import { assemble, COLUMN, decode, rangeOf } from './parquet-file.js';
import { ENCODINGS } from './parquet-page.js';
import { arrowFieldsOf, leavesOf, narrowed, type Leaf } from './parquet-schema.js';
import { holdsVectors, mayHoldVectors, VectorReader } from './parquet-vectors.js';
import { LEAD_ROWS, PageWalker } from './parquet-walker.js';
import { intOf, itemsOf, type Fields } from './thrift.js';
import { plainField } from './types.js';

/** A row group up to this size is fetched whole, a larger one in windows. */
export const WINDOW_BYTES = 8 * MB;

type Window = Pick<ColumnChunk, 'fields' | 'columns' | 'borrowed'>;

/** The columns of a group that was fetched whole. */
interface Whole {
  rows: number;
  chunks: Uint8Array[];
}

/** Fields that are decoded together, from row `from` on. */
interface Pass {
  chosen: Set<number>;
  from: number;
  whole?: Whole;
}

export class GroupReader {
  readonly #leaves: Leaf[];
  readonly #walkers: PageWalker[];
  readonly #vectors = new Map<number, VectorReader>();
  /**
   * The fields with delta-encoded integers. The decoder cannot skip rows inside such pages as DuckDB writes, so they are
   * decoded from the start of a page.
   */
  readonly #deltas = new Map<number, PageWalker[]>();
  #fields: Field[] | undefined;

  /** @param header The file's schema and properties. */
  static async open(file: SourceFile, header: Fields, rows: number, columns: Fields[]): Promise<GroupReader> {
    const ranges = columns.map(rangeOf);
    const first = Math.min(...ranges.map(({ start }) => start));
    const size = Math.max(...ranges.map(({ end }) => end)) - first;
    if (size > WINDOW_BYTES) return new GroupReader(file, header, columns);
    const bytes = await file.read(first, size);
    const read = (offset: number, most: number) => Promise.resolve(bytes.subarray(offset - first).subarray(0, most));
    const chunks = ranges.map(({ start, end }) => bytes.subarray(start - first, end - first));
    return new GroupReader({ read }, header, columns, { rows, chunks });
  }

  private constructor(
    file: Pick<SourceFile, 'read'>,
    private readonly header: Fields,
    columns: Fields[],
    private readonly whole?: Whole,
  ) {
    this.#leaves = leavesOf(header);
    if (this.#leaves.length !== columns.length) throw new Error('a row group has other columns than the schema');
    this.#walkers = this.#leaves.map(({ depth }, at) => new PageWalker(file, columns[at]!, depth));
    for (const [at, leaf] of this.#leaves.entries()) {
      const walker = this.#walkers[at]!;
      if (itemsOf(walker.column[COLUMN.encodings]).some((encoding) => intOf(encoding) === ENCODINGS.delta))
        this.#deltas.set(leaf.field, [...(this.#deltas.get(leaf.field) ?? []), walker]);
      if (!mayHoldVectors(leaf, columns[at]!)) continue;
      const field = (this.#fields ??= arrowFieldsOf(header))[leaf.field]!;
      if (!holdsVectors(field, columns[at]!)) continue;
      // A walker of its own, so that the general decoder can take over from any row.
      this.#vectors.set(leaf.field, new VectorReader(new PageWalker(file, columns[at]!, leaf.depth), leaf, field));
    }
  }

  /** Rows `start` to `end`. Calls must ascend. */
  async read(start: number, end: number): Promise<Window> {
    const { columns, borrowed } = await this.#readVectors(start, end);
    if (columns.size + this.#deltas.size === 0) return this.#decode(this.header, () => true, start, end, this.whole);

    const fields = (this.#fields ??= arrowFieldsOf(this.header));
    const others = [...fields.keys()].filter((field) => !columns.has(field));
    for (const { chosen, from, whole } of await this.#passes(others, start, end)) {
      const wanted = (field: number) => chosen.has(field);
      const decoded = await this.#decode(narrowed(this.header, fields, wanted), wanted, from, end, whole);
      for (const [nth, at] of [...chosen].entries()) {
        const [column, field] = [decoded.columns[nth]!, fields[at]!];
        columns.set(
          at,
          from === start ? column : castColumn(column, start - from, end - from, plainField(field), field.name),
        );
      }
    }
    return { fields, columns: fields.map((_, field) => columns.get(field)!), borrowed };
  }

  async #readVectors(start: number, end: number): Promise<{ columns: Map<number, Column>; borrowed: Uint8Array[] }> {
    const columns = new Map<number, Column>();
    const borrowed: Uint8Array[] = [];
    for (const [field, reader] of this.#vectors) {
      const read = await reader.read(start, end);
      if (read) {
        columns.set(field, read.column);
        borrowed.push(read.borrowed);
      } else this.#vectors.delete(field);
    }
    return { columns, borrowed };
  }

  /** Groups fields by the row from which the general decoder has to read them. */
  async #passes(fields: number[], start: number, end: number): Promise<Pass[]> {
    const byFirstRow = new Map<number, Set<number>>();
    for (const field of fields.filter((each) => this.#deltas.has(each))) {
      const firstPages = await Promise.all(this.#deltas.get(field)!.map((walker) => walker.pages(start, end)));
      const from = Math.max(...firstPages.map(([page]) => page!.before));
      byFirstRow.set(from, (byFirstRow.get(from) ?? new Set<number>()).add(field));
    }
    const plain = {
      chosen: new Set(fields.filter((field) => !this.#deltas.has(field))),
      from: start,
      whole: this.whole,
    };
    return [plain, ...[...byFirstRow].map(([from, chosen]) => ({ chosen, from }))].filter(
      ({ chosen }) => chosen.size > 0,
    );
  }

  async #decode(
    header: Fields,
    wanted: (field: number) => boolean,
    start: number,
    end: number,
    whole?: Whole,
  ): Promise<Window> {
    const positions = [...this.#leaves.keys()].filter((at) => wanted(this.#leaves[at]!.field));
    const chunks = await pLimit(8).map(positions, async (at) => ({
      column: this.#walkers[at]!.column,
      pages: whole ? [whole.chunks[at]!] : await this.#walkers[at]!.window(start, end),
    }));
    const lead = whole ? 0 : LEAD_ROWS;
    const file = assemble(header, whole?.rows ?? lead + end, chunks);
    const { schema, children } = decodeIpc(decode(file, { offset: lead + start, limit: end - start }));
    const columns = children.map(({ data }) => data[0] as unknown as Column | undefined);
    if (columns.some((column) => column?.length !== end - start))
      throw new Error('a row group has fewer rows than it declares');
    return { fields: schema.fields, columns: columns as Column[] };
  }
}
