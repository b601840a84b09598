// Lance writes some columns without an error and then fails to read them: dictionaries with more entries than their keys
// can number or with runs of equal entries, fixed-size lists of structs or nulls, and structs without fields. Often the
// values decide, so new files are read before a commit lists them.
import { LanceError, listSome } from '../contract/failures.js';
import { collect, type Store } from '../storage/store.js';
import { arrowFilesOf, engineFailure } from './engine.js';
import type { Field, Fragment } from './format/lance_pb.js';
import { columnName, columnOf, lineage, withDescendants } from './schema.js';
import type { Snapshot } from './snapshot.js';
import { readView } from './view.js';

const ORDINARY_VECTOR = /^fixed_size_list:(u?int\d+|(half)?float|double):\d+$/;
const NARROW_KEYS = /^dict:.*:u?int(8|16):/;
/** In Lance's protobuf record of a field. */
const PRIMARY_KEY_TAGS = [12, 13];

/**
 * Throws `UnsupportedTable` if Lance cannot read a column of a doubtful type. Other types cost nothing.
 *
 * @param made Fragments with new files under `store`. Files with a `baseId` are not new.
 */
export async function assertReadsBack(store: Store, snapshot: Snapshot, made: readonly Fragment[]): Promise<void> {
  const { fields } = snapshot.manifest;
  const empty = emptyStructs(snapshot);
  const isDoubtful = (field: Field) => empty.includes(field.id) || hasDoubtfulType(field);
  if (!fields.some(isDoubtful)) return;
  const fragments = made
    .map((each) => ({ ...each, files: each.files.filter(({ baseId }) => baseId === undefined), deletions: undefined }))
    .filter(({ files }) => files.length > 0);
  assertEmptyStructsHarmless(snapshot, fragments);
  const inFiles = new Set(fragments.flatMap(({ files }) => files.flatMap(({ fieldIds }) => fieldIds)));
  const columnsWith = (test: (field: Field) => boolean) =>
    new Set(fields.filter(test).map(({ id }) => columnOf(snapshot, id)));
  const written = columnsWith(({ id }) => inFiles.has(id));
  const doubtful = [...columnsWith(isDoubtful)].filter((id) => written.has(id));
  if (doubtful.length === 0) return;

  const narrow = columnsWith(({ logicalType }) => NARROW_KEYS.test(logicalType));
  const kept = new Set(withDescendants(snapshot, [...written]));
  const shown = fields
    .filter(({ id }) => kept.has(id))
    .map(withoutPrimaryKey)
    // Lance would answer for a required column without reading it.
    .map((field) => (written.has(field.id) ? { ...field, name: `c${field.id}`, nullable: true } : field));
  const table = { store, openBase: () => Promise.resolve(store) };
  const explain = (ids: number[]) => (cause: unknown) => {
    throw refusal(listSome(ids.map((id) => columnName(snapshot, id))), cause);
  };
  await readView({ table, snapshot: snapshot.with({ manifest: { fields: shown } }), fragments }, async ({ lance }) => {
    for (const id of doubtful) {
      // The keys have to number the entries of any selection of a fragment's rows.
      const maxBatchLength = narrow.has(id) ? Math.max(...fragments.map((each) => each.physicalRows)) : undefined;
      const query = lance.query().select({ read: `c${id} IS NULL` });
      await query.toArrow({ maxBatchLength }).catch(explain([id]));
    }
    // Some columns can be read alone, but not beside others of their file.
    await collect(arrowFilesOf(lance.query().limit(1))).catch(explain(doubtful));
  });
}

/**
 * Lance's reader skips the column of a struct without fields, and gives no error. Each later field of the file then gets
 * the values of the one before, and nulls in it or in a list around it are lost.
 */
export function assertEmptyStructsHarmless(snapshot: Snapshot, made: readonly Fragment[]): void {
  for (const id of emptyStructs(snapshot)) {
    const filesWith = ({ files }: Fragment) => files.filter(({ fieldIds }) => fieldIds.includes(id));
    const written = made.flatMap(filesWith);
    if (written.length === 0) continue;
    const isFollowed = written.some(({ fieldIds }) => fieldIds.at(-1) !== id);
    const isInList = lineage(snapshot, id).some(({ logicalType }) => logicalType !== 'struct');
    const hasNulls = snapshot.fragments.some((fragment) => filesWith(fragment).length === 0);
    if (!isFollowed && !isInList && !hasNulls) continue;
    throw new LanceError(
      'UnsupportedTable',
      `Column ${columnName(snapshot, id)} is a struct without fields, which Lance misreads before another column, in a list or with nulls. Drop it, or give it a field.`,
    );
  }
}

/** File format 2.0 reads them right. */
function emptyStructs({ manifest: { fields, dataFormat } }: Snapshot): number[] {
  if (dataFormat?.version === '2.0') return [];
  const parents = new Set(fields.map(({ parentId }) => parentId));
  return fields.filter(({ id, logicalType }) => logicalType === 'struct' && !parents.has(id)).map(({ id }) => id);
}

function hasDoubtfulType({ logicalType, metadata }: Field): boolean {
  if (logicalType.startsWith('fixed_size_list:')) return !ORDINARY_VECTOR.test(logicalType);
  return logicalType.startsWith('dict:') || 'lance-encoding:blob' in metadata;
}

/** Lance opens no schema in which a primary key may be null. */
function withoutPrimaryKey(field: Field): Field {
  const marks = Object.entries(field.metadata).filter(([key]) => !key.startsWith('lance-schema:unenforced'));
  const $unknown = field.$unknown?.filter(({ no }) => !PRIMARY_KEY_TAGS.includes(no));
  return { ...field, metadata: Object.fromEntries(marks), $unknown };
}

/** A fault of the store says nothing about the file, and passes as it is. */
function refusal(column: string, cause: unknown): unknown {
  const failure = engineFailure(cause);
  if (!(failure instanceof LanceError)) return cause;
  const { type, message } = failure;
  if (/dictionary (key|indices)/i.test(message)) {
    return new LanceError(
      'UnsupportedTable',
      `A new fragment would have more dictionary entries in column ${column} than its key type can number. Give the column int32 keys or a plain type.`,
      { cause },
    );
  }
  if (!['InvalidInput', 'UnsupportedTable', 'Internal'].includes(type) || message.includes('LanceError(IO)'))
    return cause;
  return new LanceError(
    'UnsupportedTable',
    `Lance cannot read back what it wrote for column ${column}. Give the column a plainer type: a list instead of a fixed-size list, no dictionary, no struct without fields. Lance said: ${message.slice(0, 300)}`,
    { cause },
  );
}
