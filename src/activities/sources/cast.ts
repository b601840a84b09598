/**
 * Brings Arrow columns to a table's types. LanceDB's own `add` would cut off fractions and fine time units, round
 * floats and parse text without a word, so it is only ever given the exact types.
 */
import { Type, type DataType, type Field } from '@uwdata/flechette';
import { listSome } from '../../contract/failures.js';
import { buildColumn, offsetsFor } from './build.js';
import { bitAt, itemRange, NO_BYTES, offsetAt, sliceBits, strideOf, valuesOf, type Column } from './columns.js';
import { hasOnlyShortNumbers } from './json-text.js';
import { zoneOf } from './scalars.js';
import { childrenOf, familyOf, invalid, isBlob, isJson, itemOf, typeName, withChildren, type Family } from './types.js';

/** Casts between families. Within one, each value decides. */
const ALSO_CASTS_TO: Partial<Record<Family, Family[]>> = { text: ['bytes', 'instant', 'time'], bytes: ['text'] };

/** Throws unless values of `from` can fit `to` at all. Both are plain fields. */
export function checkCast(from: Field, to: Field, path: string, source: string): void {
  const [have, want] = [familyOf(from.type), familyOf(to.type)];
  if (have === 'null' || (have === 'bytes' && isBlob(to))) return;
  const refuse = (why = '') =>
    invalid(
      `Column "${path}" is ${typeName(from.type)} in ${source}, which cannot be cast to the table's ` +
        `${typeName(to.type)}${why}. Change its type in the source.`,
    );
  if (have !== want && !ALSO_CASTS_TO[have]?.includes(want)) throw refuse();
  if (have === 'instant') {
    const zones = [zoneOf(from.type), zoneOf(to.type)];
    if (zones.includes('local') && zones.includes('offset')) throw refuse(': only one has a time zone');
  }
  if ('stride' in from.type && 'stride' in to.type && from.type.stride !== to.type.stride) throw refuse();
  if (have === 'list') checkCast(itemOf(from.type), itemOf(to.type), `${path}[]`, source);
  if (have === 'struct') checkColumns(childrenOf(from.type), childrenOf(to.type), source, `${path}.`);
  if (have === 'map') {
    const wanted = childrenOf(itemOf(to.type).type);
    childrenOf(itemOf(from.type).type).forEach((part, i) => checkCast(part, wanted[i]!, `${path}[]`, source));
  }
}

/** Matches columns by name and checks each cast. */
export function checkColumns(from: Field[], to: Field[], source: string, prefix = ''): void {
  const names = from.map(({ name }) => name);
  checkNames(names, to, source, prefix);
  const wanted = new Map(to.map((field) => [field.name, field]));
  for (const field of from) checkCast(field, wanted.get(field.name)!, prefix + field.name, source);
}

export function checkNames(names: string[], to: Field[], source: string, prefix = ''): void {
  const known = new Set(to.map(({ name }) => name));
  const seen = new Set<string>();
  for (const name of names) {
    if (seen.has(name)) throw invalid(`Column "${prefix}${name}" occurs twice in ${source}. Rename one.`);
    seen.add(name);
    if (known.has(name)) continue;
    throw invalid(
      `Column "${prefix}${name}" of ${source} is not in the table, which has ${listSome([...known], 30)}. ` +
        'Names must match exactly: rename or drop the column, or add it to the table first.',
    );
  }
  const missing = to.find(({ name, nullable }) => !nullable && !seen.has(name));
  if (missing) throw invalid(`Column "${prefix}${missing.name}" is required, but is missing from ${source}. Add it.`);
}

/** Rows `start` to `end` as `field`. Buffers are shared where the layout allows; a missing column gives nulls. */
export function castColumn(column: Column | undefined, start: number, end: number, field: Field, path: string): Column {
  return (
    (column && share(column, start, end, field, path, 'rebuild')) ??
    buildColumn(field, column ? valuesOf(column, start, end) : new Array(end - start), path, false)
  );
}

/**
 * `undefined` if the values must be looked at. With `share`, that goes for children too: what lies under a null parent
 * is arbitrary, and must not be judged.
 */
function share(
  column: Column,
  start: number,
  end: number,
  field: Field,
  path: string,
  children: 'share' | 'rebuild',
): Column | undefined {
  const [from, to] = [column.type, field.type];
  const length = end - start;
  const family = familyOf(from);
  if (family !== familyOf(to) || family === 'null' || column.view || column.sizes) return undefined;

  const validity = column.nullCount > 0 ? sliceBits(column.validity, start, end) : NO_BYTES;
  let nullCount = 0;
  if (column.nullCount > 0) for (let row = 0; row < length; row++) if (!bitAt(validity, row)) nullCount++;
  if (nullCount > 0 && !field.nullable) return undefined;
  const head = { type: to, length, nullCount, validity: nullCount > 0 ? validity : NO_BYTES };

  const child = (part: Column | undefined, first: number, last: number, target: Field, name: string) => {
    if (!part && !target.nullable) return undefined;
    const shared = part && share(part, first, last, target, name, nullCount > 0 ? 'share' : children);
    if (shared || (part && (nullCount > 0 || children === 'share'))) return shared;
    const values = part ? valuesOf(part, first, last) : new Array(last - first);
    return buildColumn(target, values, name, to.typeId === Type.FixedSizeList);
  };

  if (family === 'struct') {
    const names = childrenOf(from).map(({ name }) => name);
    if (names.some((name) => !childrenOf(to).some((target) => target.name === name))) return undefined;
    const parts = childrenOf(to).map((target) =>
      child(column.children![names.indexOf(target.name)], start, end, target, `${path}.${target.name}`),
    );
    return parts.every((part) => part !== undefined) ? { ...head, children: parts } : undefined;
  }
  if (family === 'list' || family === 'map') {
    const fixed = to.typeId === Type.FixedSizeList;
    if (fixed && !allOfLength(column, start, end, to.stride)) return undefined;
    const source = family === 'map' ? namedAs(column.children![0]!, itemOf(to).type) : column.children![0];
    const items = child(source, ...itemRange(column, start, end), itemOf(to), `${path}[]`);
    if (items && fixed) return { ...head, children: [items] };
    return items && { ...head, children: [items], offsets: rebase(column, start, end, to) };
  }
  const values = column.values!;
  if (column.offsets && 'offsets' in to) {
    const bytes = values.subarray(...itemRange(column, start, end)) as Uint8Array;
    if (isJson(field) && !hasOnlyShortNumbers(bytes)) return undefined;
    return { ...head, offsets: rebase(column, start, end, to), values: bytes };
  }
  if (typeName(from) !== typeName(to)) return undefined;
  if (family === 'bool') return { ...head, values: sliceBits(values as Uint8Array, start, end) };
  return { ...head, values: values.subarray(start * strideOf(to), end * strideOf(to)) };
}

/** Writers differ in what they call the key and the value of a map's entries. */
function namedAs(entries: Column, to: DataType): Column {
  const parts = childrenOf(entries.type).map((part, at) => ({ ...part, name: childrenOf(to)[at]!.name }));
  return { ...entries, type: withChildren(entries.type, parts) };
}

function allOfLength(column: Column, start: number, end: number, length: number): boolean {
  if (column.type.typeId === Type.FixedSizeList) return column.type.stride === length;
  for (let row = start; row < end; row++)
    if (offsetAt(column, row + 1) - offsetAt(column, row) !== length) return false;
  return true;
}

function rebase(column: Column, start: number, end: number, to: DataType): Column['offsets'] {
  const offsets = new Int32Array(end - start + 1);
  if (column.type.typeId === Type.FixedSizeList) {
    const { stride } = column.type;
    return offsetsFor(
      to,
      offsets.map((_, row) => row * stride),
    );
  }
  // The low words of 64-bit offsets give the same differences, without a BigInt for each.
  const { buffer, byteOffset, byteLength, BYTES_PER_ELEMENT } = column.offsets!;
  const [words, step] = [new Int32Array(buffer, byteOffset, byteLength / 4), BYTES_PER_ELEMENT / 4];
  const base = words[start * step]!;
  for (let row = 1; row < offsets.length; row++) offsets[row] = words[(start + row) * step]! - base;
  return offsetsFor(to, offsets);
}
