/** A scan gives descriptors for blob columns. This puts the bytes in their place. */
import * as f from '@uwdata/flechette';
import { MB } from '../../contract/values.js';
import { quoteName } from '../../lance/sql.js';
import { buildColumn } from './build.js';
import { castColumn } from './cast.js';
import type { Column, ColumnChunk } from './columns.js';
import { childrenOf, familyOf, invalid, isBlob, plainField, withChildren } from './types.js';

const FETCH_BYTES = 16 * MB;
/** The descriptor of an external blob may not know its size. */
const UNKNOWN_BYTES = MB;
const EXTERNAL = 3;

type Fetch = (column: string, rowIds: bigint[]) => Promise<(Uint8Array | null)[]>;

/** The names that lead to each blob field. */
export function blobPaths(fields: f.Field[], parents: string[] = []): string[][] {
  return fields.flatMap((field) => {
    const path = [...parents, field.name];
    if (isBlob(field)) return [path];
    const nested = blobPaths(childrenOf(field.type), path);
    if (nested.length === 0 || familyOf(field.type) === 'struct') return nested;
    throw invalid(
      `Column "${path.join('.')}" has blobs in a list, which LanceDB cannot fetch. Leave it out of the source's columns.`,
    );
  });
}

/** @param chunk Has `_rowid` as its last column. */
export async function* withBlobs(chunk: ColumnChunk, paths: string[][], fetch: Fetch): AsyncGenerator<ColumnChunk> {
  const rowIds = chunk.columns.at(-1)!.values as BigUint64Array;
  const [fields, columns] = [chunk.fields.slice(0, -1).map(plainField), chunk.columns.slice(0, -1)];
  const whole = { type: f.struct(chunk.fields), children: chunk.columns } as Column;
  const descriptors = paths.map((path) => ['size', 'kind'].map((name) => descend(whole, [...path, name]).values!));
  const bytesAt = (row: number) =>
    descriptors.reduce(
      (sum, [size, kind]) => sum + (Number(size![row]) || (kind![row] === EXTERNAL ? UNKNOWN_BYTES : 0)),
      0,
    );

  for (let start = 0, end = 0; start < chunk.length; start = end) {
    for (let bytes = 0; end < chunk.length && bytes < FETCH_BYTES; end++) bytes += bytesAt(end);
    const children = fields.map((field, i) => castColumn(columns[i], start, end, field, field.name));
    let rows = { type: f.struct(fields), children } as Column;
    for (const path of paths) {
      const name = path.map((part) => (/^\w+$/.test(part) ? part : quoteName(part))).join('.');
      const blobs = await fetch(name, [...rowIds.subarray(start, end)]);
      rows = replace(rows, path, buildColumn(f.field(name, f.largeBinary()), blobs, name, false));
    }
    yield { ...chunk, fields: childrenOf(rows.type), columns: rows.children!, length: end - start };
  }
}

function indexOf({ type }: Column, name: string | undefined): number {
  return childrenOf(type).findIndex((field) => field.name === name);
}

function descend(column: Column, path: string[]): Column {
  return path.reduce((parent, name) => parent.children![indexOf(parent, name)]!, column);
}

function replace(parent: Column, [name, ...rest]: string[], column: Column): Column {
  const index = indexOf(parent, name);
  const child = rest.length > 0 ? replace(parent.children![index]!, rest, column) : column;
  const type = withChildren(parent.type, childrenOf(parent.type).with(index, f.field(name!, child.type)));
  return { ...parent, type, children: parent.children!.with(index, child) };
}
