// Columns and rows as users' own code gets them.
import * as arrow from 'apache-arrow';
import { LanceError, listSome } from '../../contract/failures.js';
import type { Field } from '../../lance/format/lance_pb.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { castColumn } from '../sources/cast.js';
import type { ColumnChunk } from '../sources/columns.js';
import { encodeIpc } from '../sources/fragments.js';
import { plainField } from '../sources/types.js';

/** One record batch for each chunk, in types that apache-arrow 18 can hold. */
export function toArrow(chunks: readonly ColumnChunk[]): arrow.Table {
  const fields = chunks[0]!.fields.map(plainField);
  const batches = chunks.map(({ columns, length }) =>
    fields.map((field, at) => castColumn(columns[at], 0, length, field, field.name)),
  );
  return arrow.tableFromIPC(encodeIpc(fields, batches, 'stream'));
}

export function columnsIn({ manifest }: Snapshot): Field[] {
  return manifest.fields.filter(({ parentId }) => parentId < 0);
}

export function requireColumn(snapshot: Snapshot, name: string): Field {
  const columns = columnsIn(snapshot);
  const found = columns.find((column) => column.name === name);
  if (found) return found;
  const names = listSome(
    columns.map((column) => column.name),
    30,
  );
  throw new LanceError('InvalidInput', `The table has no column "${name}". Its columns are: ${names}.`);
}
