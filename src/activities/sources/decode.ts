import type * as lancedb from '@lancedb/lancedb';
import { tableFromIPC, type Schema, type Table } from '@uwdata/flechette';
import { arrowFilesOf } from '../../lance/engine.js';
import { rowNamer, type Column, type ColumnChunk } from './columns.js';

/** Decodes Arrow IPC without copying it. */
export function decodeIpc(messages: Uint8Array | Uint8Array[]): Table {
  // Dictionaries are read eagerly, and without these options a large integer in one would throw.
  return tableFromIPC(messages, { useBigInt: true, useBigIntTimestamp: true, useDecimalInt: true });
}

export function* chunksOf(table: Table, source: string, firstRow: number): Generator<ColumnChunk> {
  let next = firstRow;
  for (const [i, { length }] of (table.children[0]?.data ?? []).entries()) {
    const columns = table.children.map(({ data }) => data[i] as unknown as Column);
    yield { fields: table.schema.fields, columns, length, where: rowNamer(source, next) };
    next += length;
  }
}

// LanceDB's public calls decode with apache-arrow 18, which fails on large lists. Its native ones give Arrow IPC.

export async function schemaOf(lance: lancedb.Table): Promise<Schema> {
  return decodeIpc(await (lance as unknown as { inner: { schema(): Promise<Buffer> } }).inner.schema()).schema;
}

export async function runQuery(query: lancedb.Query | lancedb.TakeQuery): Promise<ColumnChunk[]> {
  const chunks: ColumnChunk[] = [];
  for await (const batch of arrowFilesOf(query)) chunks.push(...chunksOf(decodeIpc(aligned(batch)), '', 0));
  return chunks;
}

/** Typed arrays can only be laid over aligned bytes. */
export function aligned(bytes: Uint8Array): Uint8Array {
  return bytes.byteOffset % 8 === 0 ? bytes : new Uint8Array(bytes);
}
