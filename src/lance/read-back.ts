// Lance writes some columns without an error and then fails to read them: dictionaries with more entries than their keys
// can number or with runs of equal entries, and fixed-size lists of structs or nulls. Often the values decide, so new
// files are read before a commit lists them.
import { LanceError, listSome } from '../contract/failures.js';
import { collect, type Store } from '../storage/store.js';
import { arrowFilesOf, engineFailure } from './engine.js';
import type { Field, Fragment } from './format/lance_pb.js';
import { columnName, columnOf, withDescendants } from './schema.js';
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
  if (!fields.some(isDoubtful)) return;
  const fragments = made
    .map((each) => ({ ...each, files: each.files.filter(({ baseId }) => baseId === undefined), deletions: undefined }))
    .filter(({ files }) => files.length > 0);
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

function isDoubtful({ logicalType, metadata }: Field): boolean {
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
    `Lance cannot read back what it wrote for column ${column}. Give the column a plainer type: a list instead of a fixed-size list, or no dictionary. Lance said: ${message.slice(0, 300)}`,
    { cause },
  );
}
