import { tableFromIPC, type Table } from '@uwdata/flechette';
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

/** Typed arrays can only be laid over aligned bytes. */
export function aligned(bytes: Uint8Array): Uint8Array {
  return bytes.byteOffset % 8 === 0 ? bytes : new Uint8Array(bytes);
}
