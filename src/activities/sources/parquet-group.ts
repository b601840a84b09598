/** Decodes windows of rows from one row group. */
import type { Field } from '@uwdata/flechette';
import pLimit from 'p-limit';
import { MB } from '../../contract/values.js';
import type { Column, ColumnChunk } from './columns.js';
import { decodeIpc } from './decode.js';
import type { SourceFile } from './files.js';
import { assemble, decode, rangeOf } from './parquet-file.js';
import { arrowFieldsOf, leavesOf, narrowed, type Leaf } from './parquet-schema.js';
import { holdsVectors, mayHoldVectors, VectorReader } from './parquet-vectors.js';
import { LEAD_ROWS, PageWalker } from './parquet-walker.js';
import type { Fields } from './thrift.js';

/** A row group up to this size is fetched whole, a larger one in windows. */
export const WINDOW_BYTES = 8 * MB;

type Window = Pick<ColumnChunk, 'fields' | 'columns' | 'borrowed'>;

export class GroupReader {
  readonly #leaves: Leaf[];
  readonly #walkers: PageWalker[];
  readonly #vectors = new Map<number, VectorReader>();
  /** Known only if there are vectors. */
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
    private readonly whole?: { rows: number; chunks: Uint8Array[] },
  ) {
    this.#leaves = leavesOf(header);
    if (this.#leaves.length !== columns.length) throw new Error('a row group has other columns than the schema');
    this.#walkers = this.#leaves.map(({ depth }, at) => new PageWalker(file, columns[at]!, depth));
    for (const [at, leaf] of this.#leaves.entries()) {
      if (!mayHoldVectors(leaf, columns[at]!)) continue;
      const field = (this.#fields ??= arrowFieldsOf(header))[leaf.field]!;
      if (holdsVectors(field, columns[at]!))
        this.#vectors.set(leaf.field, new VectorReader(this.#walkers[at]!, leaf, field));
    }
  }

  /** Rows `start` to `end`. Calls must ascend. */
  async read(start: number, end: number): Promise<Window> {
    const vectors = new Map<number, Column>();
    const borrowed: Uint8Array[] = [];
    for (const [field, reader] of this.#vectors) {
      const read = await reader.read(start, end);
      if (!read) continue;
      vectors.set(field, read.column);
      borrowed.push(read.borrowed);
    }
    if (vectors.size === 0) return this.#decode(this.header, () => true, start, end);

    const [fields, isOther] = [this.#fields!, (field: number) => !vectors.has(field)];
    const others =
      vectors.size < fields.length
        ? (await this.#decode(narrowed(this.header, fields, isOther), isOther, start, end)).columns
        : [];
    return { fields, columns: fields.map((_, field) => vectors.get(field) ?? others.shift()!), borrowed };
  }

  async #decode(header: Fields, wanted: (field: number) => boolean, start: number, end: number): Promise<Window> {
    const { whole } = this;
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
