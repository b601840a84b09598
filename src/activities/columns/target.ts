// The columns that a job writes, fixed once so that all its tasks agree on them.
import { fromBinary, toBinary } from '@bufbuild/protobuf';
import type { Schema } from 'apache-arrow';
import { LanceError, listSome } from '../../contract/failures.js';
import { FieldSchema, type Field } from '../../lance/format/lance_pb.js';
import { assertValidFilter } from '../../lance/matches.js';
import { nextFieldId, withDescendants } from '../../lance/schema.js';
import { FLAGS, type Snapshot } from '../../lance/snapshot.js';
import { checkExpression, enclose, quoteName } from '../../lance/sql.js';
import { inTemporaryFolder, scratchTable } from '../../lance/view.js';
import { columnsIn } from '../scan/rows.js';
import type { MergeJob } from './state.js';

export interface Target {
  names: string[];
  /** Whether the table has them. If not, their field ids are provisional until the commit. */
  existing: boolean;
  /** With all that is nested in them. */
  fields: string[];
  /** The table's fields that the job's results depend on. */
  reads: string[];
  /** Selects the rows to fill, ready for Lance. */
  filter?: string;
}

/**
 * @param wanted The columns' types, which count unless the table has them.
 * @param inputs Names of the columns that values are made from.
 */
export async function resolveTarget(
  { table, input }: MergeJob,
  latest: Snapshot,
  wanted: { names: string[]; fields: () => Promise<Field[]> },
  inputs: string[],
): Promise<Target> {
  const { names } = wanted;
  const present = columnsIn(latest).filter(({ name }) => names.includes(name));
  const existing = present.length > 0;
  if (existing)
    assertMayChange(
      present.map(({ name }) => name),
      names,
      input.ifExists,
    );
  const fields = existing ? fieldsOf(latest, names) : numbered(await wanted.fields(), nextFieldId(latest));
  const blob = fields.find(isBlob);
  if (blob)
    throw new LanceError(
      'InvalidInput',
      `"${blob.name}" is a blob column, which cannot be merged. Use a binary column.`,
    );

  const conditions: string[] = [];
  if (input.filter !== undefined) {
    checkExpression(input.filter, 'filter');
    conditions.push(enclose(input.filter));
    await assertValidFilter(table, latest, conditions[0]!);
  }
  if (existing && input.ifExists === 'fillNulls') {
    conditions.push(`(${names.map((name) => `${quoteName(name)} IS NULL`).join(' OR ')})`);
  }
  const reads = fieldsOf(latest, [...inputs, ...names, ...mentionedIn(latest, input.filter ?? '')]);
  const filter = conditions.join(' AND ') || undefined;
  return { names, existing, fields: encodeFields(fields), reads: encodeFields(reads), filter };
}

/** Throws `Conflict` if another writer took a new name, or changed a column that the job depends on. */
export function assertTargetHolds({ names, existing, reads }: Target, latest: Snapshot): void {
  const taken = existing ? undefined : columnsIn(latest).find(({ name }) => names.includes(name));
  const before = decodeFields(reads);
  const shape = (field?: Field) => JSON.stringify([field?.name, field?.parentId, field?.logicalType, field?.nullable]);
  const changed =
    before.find((field) => shape(field) !== shape(latest.field(field.id))) ??
    latest.manifest.fields.find(({ id, parentId }) => has(before, parentId) && !has(before, id));
  if (!taken && !changed) return;
  const what = taken ? `added a column "${taken.name}"` : `changed or dropped the column "${changed!.name}"`;
  throw new LanceError('Conflict', `Another writer ${what} while the job ran. Nothing was committed. Run it again.`);
}

/** The columns that SQL may read. It errs towards naming too many. */
export function mentionedIn(snapshot: Snapshot, sql: string): string[] {
  const bare = (text: string) => text.toLowerCase().replace(/[`"]/g, '');
  return columnsIn(snapshot).flatMap(({ name }) => (bare(sql).includes(bare(name)) ? name : []));
}

/** The fields that LanceDB gives a table of this schema. */
export async function lanceFields(schema: Schema, { manifest }: Snapshot): Promise<Field[]> {
  const settings = { new_table_data_storage_version: manifest.dataFormat!.version };
  const made = await inTemporaryFolder((folder) => scratchTable(folder, schema, settings, (view) => view.latest()));
  return made.manifest.fields;
}

/** An empty table of these fields, in the file format of `snapshot`, to write files in. */
export function layoutOf(snapshot: Snapshot, fields: string[]): Snapshot {
  const manifest = { fields: decodeFields(fields), schemaMetadata: {}, maxFragmentId: 0, config: {} };
  return byAddress(snapshot.with({ manifest, fragments: [], segments: [] }));
}

/** The same values with addresses for row ids, and with deleted rows back in their places. */
export function byAddress(snapshot: Snapshot, fragmentIds: readonly number[] = []): Snapshot {
  const { readerFlags, writerFlags } = snapshot.manifest;
  const bare = { deletions: undefined, rowIds: undefined, createdAt: undefined, updatedAt: undefined };
  return snapshot.with({
    manifest: { readerFlags: readerFlags & ~FLAGS.stableRowIds, writerFlags: writerFlags & ~FLAGS.stableRowIds },
    fragments: snapshot.pick(fragmentIds).map((fragment) => ({ ...fragment, ...bare })),
  });
}

/** New columns, with ids from `firstId`. They are nullable, so writers that do not know them yet can carry on. */
export function numbered(fields: readonly Field[], firstId: number): Field[] {
  const ids = new Map(fields.map(({ id }, at) => [id, firstId + at]));
  return fields.map((field) => {
    const parentId = ids.get(field.parentId) ?? -1;
    return { ...field, id: ids.get(field.id)!, parentId, nullable: field.nullable || parentId < 0 };
  });
}

/** These top-level columns with all that is nested in them, in the schema's order. */
export function fieldsOf(snapshot: Snapshot, names: readonly string[]): Field[] {
  const columns = columnsIn(snapshot).flatMap(({ id, name }) => (names.includes(name) ? id : []));
  const ids = new Set(withDescendants(snapshot, columns));
  return snapshot.manifest.fields.filter(({ id }) => ids.has(id));
}

export function encodeFields(fields: readonly Field[]): string[] {
  return fields.map((field) => Buffer.from(toBinary(FieldSchema, field)).toString('base64'));
}

export function decodeFields(fields: readonly string[]): Field[] {
  return fields.map((field) => fromBinary(FieldSchema, Buffer.from(field, 'base64')));
}

export function idsOf(fields: readonly string[]): number[] {
  return decodeFields(fields).map(({ id }) => id);
}

function assertMayChange(present: string[], names: string[], ifExists: string): void {
  if (ifExists === 'error') {
    throw new LanceError(
      'InvalidInput',
      `The column "${present[0]}" already exists. Choose another name, or set ifExists to "fillNulls" or "recompute".`,
    );
  }
  const fresh = names.filter((name) => !present.includes(name));
  if (fresh.length === 0) return;
  // No transaction label declares both to Lance's own writers.
  throw new LanceError(
    'InvalidInput',
    `One job cannot both add columns (${listSome(fresh)}) and change existing ones (${listSome(present)}). Run two jobs.`,
  );
}

function isBlob({ metadata }: Field): boolean {
  return (
    'lance-encoding:blob' in metadata || Buffer.from(metadata['ARROW:extension:name'] ?? []).includes('lance.blob')
  );
}

function has(fields: readonly Field[], fieldId: number): boolean {
  return fields.some(({ id }) => id === fieldId);
}
