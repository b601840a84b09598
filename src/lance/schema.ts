import { LanceError, listSome } from '../contract/failures.js';
import type { Field } from './format/lance_pb.js';
import type { Snapshot } from './snapshot.js';

const NO_PARENT = -1;
/** Field metadata that decides which columns a file has for the field. Readers take it from the table's schema. */
const LAYOUT_MARKS = ['lance-encoding:blob', 'lance-encoding:packed', 'packed'];

/** The id of the top-level column that holds the field. */
export function columnOf(snapshot: Snapshot, fieldId: number): number {
  return lineage(snapshot, fieldId)[0]!.id;
}

/** The field as LanceDB's calls name it. */
export function columnName(snapshot: Snapshot, fieldId: number): string {
  const quote = (name: string): string => (/^\w+$/.test(name) ? name : `\`${name.replaceAll('`', '``')}\``);
  return fieldPath(snapshot, fieldId).map(quote).join('.');
}

/** The field that a user means by a name or a dotted path, with or without backticks. */
export function findField(snapshot: Snapshot, column: string): Field {
  const { fields } = snapshot.manifest;
  const found =
    fields.find(({ id }) => columnName(snapshot, id) === column) ??
    fields.find(({ id }) => fieldPath(snapshot, id).join('.') === column);
  if (found) return found;
  const names = listSome(
    fields.filter(({ parentId }) => parentId === NO_PARENT).map(({ name }) => name),
    30,
  );
  throw new LanceError('InvalidInput', `The table has no column "${column}". Its columns are: ${names}.`);
}

/** The ids of these fields and of all fields nested in them. Data files list only some of them. */
export function withDescendants(snapshot: Snapshot, fieldIds: readonly number[]): number[] {
  const ids = new Set(fieldIds);
  for (const { id, parentId } of snapshot.manifest.fields) if (ids.has(parentId)) ids.add(id);
  return [...ids];
}

/** The lowest id that neither the schema nor a data file uses. Files keep the ids of dropped columns. */
export function nextFieldId({ manifest, fragments }: Snapshot): number {
  let highest = manifest.fields.reduce((most, { id }) => Math.max(most, id), -1);
  for (const { files } of fragments) for (const { fieldIds } of files) highest = Math.max(highest, ...fieldIds);
  return highest + 1;
}

export function hasBlobSidecars(snapshot: Snapshot): boolean {
  return snapshot.manifest.fields.some(({ metadata }) =>
    Buffer.from(metadata['ARROW:extension:name'] ?? []).includes('lance.blob'),
  );
}

/** A scan gives only the position of a column marked as an old-style blob, and the bytes of the same column unmarked. */
export function withInlineBlobs(snapshot: Snapshot): Snapshot {
  const fields = snapshot.manifest.fields.map((field) => {
    const { 'lance-encoding:blob': _mark, ...metadata } = field.metadata;
    return field.logicalType === 'large_binary' ? { ...field, metadata } : field;
  });
  return snapshot.with({ manifest: { fields } });
}

/**
 * Whether data files written for the schema of `written` mean the same in `latest`. They do if it has only gained
 * nullable columns, which such files read as null.
 */
export function filesStillFit(written: Snapshot, latest: Snapshot): boolean {
  const kept = written.manifest.fields.every((field) => {
    const now = latest.field(field.id);
    return (
      now?.name === field.name &&
      now.parentId === field.parentId &&
      sameLayout(field, now) &&
      (now.nullable || !field.nullable)
    );
  });
  const gainedRequired = latest.manifest.fields.some(
    ({ id, nullable, parentId }) =>
      !written.field(id) && (parentId === NO_PARENT ? !nullable : written.field(parentId)),
  );
  return kept && !gainedRequired && written.manifest.dataFormat?.version === latest.manifest.dataFormat?.version;
}

/** Whether a file that was written for one field can be read as the other. */
export function sameLayout(left: Field, right: Field | undefined): boolean {
  const marks = ({ metadata }: Field): string => LAYOUT_MARKS.map((key) => metadata[key]?.join()).join(';');
  return left.logicalType === right?.logicalType && marks(left) === marks(right);
}

function fieldPath(snapshot: Snapshot, fieldId: number): string[] {
  return lineage(snapshot, fieldId).map(({ name }) => name);
}

/** From the top-level column down to the field. */
export function lineage(snapshot: Snapshot, fieldId: number): Field[] {
  const fields: Field[] = [];
  for (let field = snapshot.field(fieldId); field; field = snapshot.field(field.parentId)) {
    if (fields.unshift(field) > snapshot.manifest.fields.length) {
      throw new LanceError('DamagedTable', `Field ${fieldId} of the schema is its own ancestor.`);
    }
  }
  return fields;
}
