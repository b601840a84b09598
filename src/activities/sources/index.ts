/**
 * Rows from outside a table, as fragments of it.
 *
 * `planSources` pins the sources and cuts them into splits, `schemaFor` decides the columns, and `readSplit` yields each
 * fragment as an Arrow IPC file for LanceDB's native `add`. `columnsOf` and `encodeRows` do that for rows in memory.
 */
import { Type, type Field } from '@uwdata/flechette';
import type * as arrow from 'apache-arrow';
import type { Resolver } from '../../catalog/resolver.js';
import type { FragmentSizing, Source } from '../../contract/write.js';
import { isRecord } from './build.js';
import { columnFromArrow, rowNamer, type Chunk } from './columns.js';
import { planFiles, readFilePart } from './file-source.js';
import { toFragments } from './fragments.js';
import { show } from './scalars.js';
import type { SourceSchema } from './schema.js';
import { Shape } from './shapes.js';
import { splitSize, toSplits, type Planned, type SourceSplit } from './splits.js';
import { planTable, readTablePart } from './table-source.js';
import { childrenOf, extensionOf, fieldFromArrow, invalid, plainField } from './types.js';

export { arrowSchemaOf, schemaFor, type SourceSchema } from './schema.js';
export type { SourceSplit } from './splits.js';

export type Rows = arrow.Table | arrow.RecordBatch | readonly Record<string, unknown>[];

const INLINE = 'the inline rows';
const IN_MEMORY = 'the given rows';

/** `columns` is undefined if no source has any. */
export async function planSources(
  sources: Source[],
  sizing: FragmentSizing,
  resolver: Resolver,
): Promise<{ columns: SourceSchema | undefined; splits: SourceSplit[] }> {
  const plans: Planned[] = [];
  for (const source of sources) {
    if ('uri' in source) plans.push(await planFiles(source.uri, splitSize(sizing), resolver));
    else if ('rows' in source) plans.push(planInline(source.rows));
    else plans.push(await planTable(source, resolver));
  }
  const columns = plans.flatMap((plan) => plan.columns);
  const pieces = plans.flatMap((plan) => plan.pieces);
  return { columns: columns.length > 0 ? columns : undefined, splits: toSplits(pieces, sizing) };
}

/** Each item is one fragment's rows and is never empty. A row larger than `bytesPerFragment` is a fragment alone. */
export function readSplit(
  split: SourceSplit,
  schema: arrow.Schema,
  sizing: FragmentSizing,
  resolver: Resolver,
): AsyncIterable<Uint8Array> {
  const needs = { decimals: schema.fields.map(fieldFromArrow).map(plainField).some(keepsDigits) };
  async function* chunks(): AsyncGenerator<Chunk> {
    for (const { part, skip, rows } of split.slices) {
      if ('inline' in part) yield { rows: part.inline, where: rowNamer(INLINE, skip) };
      else if ('table' in part) yield* readTablePart(part, skip, rows, resolver);
      else yield* readFilePart(part, skip, rows, needs, resolver);
    }
  }
  return toFragments(chunks(), schema, sizing);
}

/** `undefined` for an empty array. */
export function columnsOf(rows: Rows): SourceSchema | undefined {
  if (isArrow(rows)) return [{ label: IN_MEMORY, fields: rows.schema.fields.map(fieldFromArrow) }];
  return rows.length > 0 ? [{ label: IN_MEMORY, shape: shapeOf(rows, IN_MEMORY) }] : undefined;
}

/** As `readSplit`, for rows in memory. */
export function encodeRows(rows: Rows, schema: arrow.Schema, sizing: FragmentSizing): AsyncIterable<Uint8Array> {
  function* chunks(): Generator<Chunk> {
    if (!isArrow(rows)) {
      yield { rows, where: rowNamer(IN_MEMORY, 0) };
      return;
    }
    const fields = rows.schema.fields.map(fieldFromArrow);
    let first = 0;
    for (const { data, numRows } of 'batches' in rows ? rows.batches : [rows]) {
      yield { fields, columns: data.children.map(columnFromArrow), length: numRows, where: rowNamer(IN_MEMORY, first) };
      first += numRows;
    }
  }
  return toFragments(chunks(), schema, sizing);
}

function planInline(rows: Record<string, unknown>[]): Planned {
  if (rows.length === 0) return { columns: [], pieces: [] };
  const bytes = JSON.stringify(rows).length;
  return {
    columns: [{ label: INLINE, shape: shapeOf(rows, INLINE) }],
    pieces: [{ label: 'inline rows', part: { inline: rows }, rows: rows.length, bytes, counted: true }],
  };
}

function shapeOf(rows: readonly unknown[], label: string): Shape {
  const shape = new Shape();
  for (const [i, row] of rows.entries()) {
    if (!isRecord(row)) throw invalid(`Row ${i + 1} of ${label} is ${show(row)}. Each row must be an object.`);
    shape.add(row);
  }
  return shape;
}

function isArrow(rows: Rows): rows is arrow.Table | arrow.RecordBatch {
  if (Array.isArray(rows)) return false;
  if (typeof rows === 'object' && rows !== null && 'schema' in rows && 'numRows' in rows) return true;
  throw invalid(`Rows must be an array of objects, or an Arrow table or record batch, not ${show(rows)}.`);
}

function keepsDigits(field: Field): boolean {
  return (
    field.type.typeId === Type.Decimal ||
    extensionOf(field) === 'arrow.json' ||
    childrenOf(field.type).some(keepsDigits)
  );
}
