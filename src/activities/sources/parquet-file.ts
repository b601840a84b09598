/** Makes small Parquet files out of the pages of a large one, and decodes them. */
import { createRequire } from 'node:module';
import type * as parquetWasm from 'parquet-wasm/node';
import { fieldsOf, i32, i64, intOf, list, struct, type Fields, type Value } from './thrift.js';

/** Field ids of the format's structs. */
export const FILE = { version: 1, schema: 2, rows: 3, groups: 4, properties: 5 } as const;
export const GROUP = { columns: 1, bytes: 2, rows: 3 } as const;
const CHUNK = { path: 1, offset: 2, column: 3 } as const;
export const COLUMN = {
  type: 1,
  encodings: 2,
  path: 3,
  codec: 4,
  values: 5,
  plainSize: 6,
  size: 7,
  dataOffset: 9,
  dictionaryOffset: 11,
  sizeStatistics: 16,
} as const;
export const ELEMENT = { type: 1, width: 2, repetition: 3, name: 4, children: 5 } as const;

export const MAGIC = Buffer.from('PAR1');

export function columnOf(chunk: Value): Fields {
  const fields = fieldsOf(chunk);
  if (fields[CHUNK.path]) throw new Error('its data lies in other files');
  return fieldsOf(fields[CHUNK.column]);
}

/** Some writers give 0 as the offset of a page that does not exist. */
export function rangeOf(column: Fields): { start: number; end: number } {
  const offsets = [column[COLUMN.dataOffset], column[COLUMN.dictionaryOffset]].map(intOf).filter(Boolean);
  const start = Math.min(...offsets);
  return { start, end: start + intOf(column[COLUMN.size]) };
}

/** A file of one row group, or of none. `header` holds the schema and properties. */
export function assemble(header: Fields, rows: number, chunks: { column: Fields; pages: Uint8Array[] }[]): Buffer {
  let offset = MAGIC.length;
  const columns = chunks.map(({ column, pages }) => {
    const size = pages.reduce((sum, page) => sum + page.length, 0);
    const described = Object.fromEntries(Object.entries(column).filter(([id]) => Number(id) < COLUMN.size));
    const placed = struct({ ...described, [COLUMN.size]: i64(size), [COLUMN.dataOffset]: i64(offset) });
    offset += size;
    return struct({ [CHUNK.offset]: i64(0), [CHUNK.column]: placed });
  });
  const group = struct({ [GROUP.columns]: list(columns), [GROUP.bytes]: i64(offset), [GROUP.rows]: i64(rows) });
  const footer = struct({
    ...header,
    [FILE.version]: i32(1),
    [FILE.rows]: i64(rows),
    [FILE.groups]: list(chunks.length > 0 ? [group] : []),
  }).bytes;
  const length = Buffer.alloc(4);
  length.writeUInt32LE(footer.length);
  return Buffer.concat([MAGIC, ...chunks.flatMap(({ pages }) => pages), footer, length, MAGIC]);
}

/** Decodes rows of a file to an Arrow IPC stream. */
export function decode(file: Uint8Array, rows?: { offset: number; limit: number }): Uint8Array {
  return withWasm((wasm) => wasm.readParquet(file, rows && { ...rows, batchSize: rows.limit }).intoIPCStream());
}

export function decodeSchema(file: Uint8Array): Uint8Array {
  return withWasm((wasm) => wasm.readSchema(file).intoIPCStream());
}

let instance: typeof parquetWasm | undefined;

/**
 * Damaged data can make parquet-wasm panic. Its asynchronous readers would then end the process; a synchronous call
 * throws, and the instance is replaced.
 */
function withWasm<T>(call: (wasm: typeof parquetWasm) => T): T {
  if (!instance) {
    const require = createRequire(import.meta.url);
    const path = require.resolve('parquet-wasm/node');
    instance = require(path) as typeof parquetWasm;
    delete require.cache[path];
  }
  try {
    return call(instance);
  } catch (error) {
    if (!(error instanceof Error) || error.name !== 'RuntimeError') throw error;
    instance = undefined;
    throw new Error('a page is damaged or too large', { cause: error });
  }
}
