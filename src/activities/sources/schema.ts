/** Decides the schema that a write uses. */
import type * as lancedb from '@lancedb/lancedb';
import * as f from '@uwdata/flechette';
import { Type, type DataType, type Field } from '@uwdata/flechette';
import * as arrow from 'apache-arrow';
import { checkCast, checkColumns, checkNames } from './cast.js';
import { schemaOf } from './decode.js';
import { encodeIpc } from './fragments.js';
import { tickOf } from './scalars.js';
import type { Shape } from './shapes.js';
import {
  asJson,
  childrenOf,
  familyOf,
  fieldFromArrow,
  invalid,
  itemOf,
  plainField,
  typeName,
  withChildren,
} from './types.js';

/** The columns of each distinct kind of input. It lives in memory only. */
export type SourceSchema = SourceColumns[];

/** Arrow data has types. JSON and JavaScript values only suggest them, and are judged one by one when written. */
export type SourceColumns = { label: string } & (
  | {
      fields: Field[];
      /** Lists that a new table should hold as vectors, with their length. */
      vectors?: Map<string, number>;
      /** Of a Lance table, whose copy keeps it. */
      metadata?: Map<string, string> | null;
    }
  | { shape: Shape }
);

export interface SchemaOptions {
  existing?: arrow.Schema;
  /** Write `existing` itself. Otherwise the columns are the sources', and those in `existing` keep their types. */
  keepAllExisting: boolean;
}

/** Throws `InvalidInput` for whatever shows without reading the rows. */
export function schemaFor(columns: SourceSchema, { existing, keepAllExisting }: SchemaOptions): arrow.Schema {
  const schema = existing && keepAllExisting ? existing : newSchema(columns, existing);
  const fields = schema.fields.map((field) => plainField(fieldFromArrow(field)));
  for (const source of columns) {
    if ('fields' in source) checkColumns(source.fields.map(plainField), fields, source.label);
    else checkNames(namesOf(source), fields, source.label);
  }
  return schema;
}

/** As `lance.schema()`, which throws on a large list. That becomes a list, from which LanceDB's `add` casts. */
export async function arrowSchemaOf(lance: lancedb.Table): Promise<arrow.Schema> {
  const narrow = ({ type, ...field }: Field): Field => {
    const children = childrenOf(type).map(narrow);
    return { ...field, type: type.typeId === Type.LargeList ? f.list(children[0]!) : withChildren(type, children) };
  };
  const { fields, metadata } = await schemaOf(lance);
  return toArrowSchema(fields.map(narrow), metadata);
}

function newSchema(columns: SourceSchema, existing: arrow.Schema | undefined): arrow.Schema {
  const kept = new Map(existing?.fields.map((field) => [field.name, field]));
  const names = [...new Set(columns.flatMap(namesOf))];
  if (names.length === 0) throw invalid('The sources have no columns. A table needs at least one.');
  const fresh = names.filter((name) => !kept.has(name)).map((name) => newField(name, columns));
  const made = new Map(toArrowSchema(fresh).fields.map((field) => [field.name, field]));
  const metadata = existing?.metadata ?? columns.find((source) => 'fields' in source)?.metadata;
  return new arrow.Schema(
    names.map((name) => (kept.get(name) ?? made.get(name))!),
    metadata,
  );
}

function newField(name: string, columns: SourceSchema): Field {
  if (name === '' || name.includes('.') || /^_row(id|addr|offset|_(created|last_updated)_at_version)$/.test(name)) {
    throw invalid(`A Lance column cannot be named "${name}": it is empty, has a dot or is reserved. Rename it.`);
  }
  let merged: Field | undefined;
  let optional = false;
  // A type that a file declares comes before one that values suggest.
  for (const source of columns.toSorted((a, b) => Number('shape' in a) - Number('shape' in b))) {
    const field = fieldOf(source, name);
    optional ||= field?.nullable ?? true;
    if (!field) continue;
    if (!merged) merged = field;
    else if ('fields' in source || !declares(columns, name)) {
      merged = { ...merged, type: widen(merged.type, field.type) };
      checkCast(field, merged, name, source.label);
    }
  }
  return storable({ ...(declares(columns, name) ? merged! : emptyObjectsAsJson(merged!)), nullable: optional }, name);
}

/** Lance misreads a struct without fields. */
function emptyObjectsAsJson(field: Field): Field {
  const children = childrenOf(field.type).map(emptyObjectsAsJson);
  const isEmpty = familyOf(field.type) === 'struct' && children.length === 0;
  return isEmpty ? asJson(field) : { ...field, type: withChildren(field.type, children) };
}

function namesOf(source: SourceColumns): string[] {
  return 'fields' in source ? source.fields.map(({ name }) => name) : [...source.shape.fields.keys()];
}

function declares(columns: SourceSchema, name: string): boolean {
  return columns.some(
    (source) => 'fields' in source && (fieldOf(source, name)?.type.typeId ?? Type.Null) !== Type.Null,
  );
}

function fieldOf(source: SourceColumns, name: string): Field | undefined {
  if ('shape' in source) return source.shape.fields.get(name)?.toField(name, source.label);
  const found = source.fields.find((field) => field.name === name);
  const field = found && plainField(found);
  const length = source.vectors?.get(name);
  return field && length ? { ...field, type: f.fixedSizeList(itemOf(field.type), length) } : field;
}

/** A type for the values of both, or else `a`. */
function widen(a: DataType, b: DataType): DataType {
  if (a.typeId === Type.Null) return b;
  if (familyOf(a) !== familyOf(b)) return a;
  const merge = (x: Field, y?: Field): Field =>
    y ? { ...x, type: widen(x.type, y.type), nullable: x.nullable || y.nullable } : { ...x, nullable: true };
  if (familyOf(a) === 'struct') {
    const find = (type: DataType, name: string) => childrenOf(type).find((child) => child.name === name);
    const added = childrenOf(b).filter(({ name }) => !find(a, name));
    return f.struct([...childrenOf(a).map((x) => merge(x, find(b, x.name))), ...added.map((x) => merge(x))]);
  }
  if (familyOf(a) === 'list') return withChildren(a, [merge(itemOf(a), itemOf(b))]);
  if (typeName(a) === typeName(b)) return a;
  if (a.typeId === Type.Int && b.typeId === Type.Int) {
    if (a.signed === b.signed) return a.bitWidth > b.bitWidth ? a : b;
    return typeName(a) === 'uint64' || typeName(b) === 'uint64' ? f.uint64() : f.int64();
  }
  if (a.typeId === Type.Float || b.typeId === Type.Float) return f.float64();
  if (a.typeId === Type.Decimal && b.typeId === Type.Decimal) {
    const scale = Math.max(a.scale, b.scale);
    const precision = Math.min(76, scale + Math.max(a.precision - a.scale, b.precision - b.scale));
    return f.decimal(precision, scale, precision > 38 ? 256 : 128);
  }
  if (b.typeId === Type.Decimal) return b;
  return 'unit' in a && tickOf(b) < tickOf(a) ? b : a;
}

/** Drops the ids that belong to the source's format. */
function storable(field: Field, path: string): Field {
  const { type } = field;
  if (familyOf(type) === 'unstorable') {
    throw invalid(`Column "${path}" is of type ${typeName(type)}, which Lance cannot store. Convert or drop it.`);
  }
  const metadata = new Map([...(field.metadata ?? [])].filter(([key]) => !/^(PARQUET|lance):field_id$/.test(key)));
  const children = childrenOf(type).map((child) =>
    storable(familyOf(type) === 'list' ? { ...child, name: 'item' } : child, `${path}.${child.name}`),
  );
  // Lance reads the items of a fixed-size list as optional, whatever was written.
  if (type.typeId === Type.FixedSizeList) children[0]!.nullable = true;
  return { ...field, type: nearestWritable(withChildren(type, children)), metadata };
}

/** Lance fails to write a null struct that has a field of the null type, and a fixed-size list of items that vary in size. */
function nearestWritable(type: DataType): DataType {
  if (type.typeId === Type.FixedSizeList && 'offsets' in itemOf(type).type) return f.list(itemOf(type));
  if (type.typeId !== Type.Struct) return type;
  return f.struct(type.children.map((each) => (each.type.typeId === Type.Null ? { ...each, type: f.utf8() } : each)));
}

function toArrowSchema(fields: Field[], metadata?: Map<string, string> | null): arrow.Schema {
  return arrow.RecordBatchReader.from(encodeIpc(fields, [], 'stream', metadata)).open().schema;
}
