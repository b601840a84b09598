// Each batch and each fragment has dictionaries of its own. Lance writes their union into one file even if the column's
// key type cannot number it, and then fails to read that file.
import { LanceError, messageOf } from '../contract/failures.js';
import type { Store } from '../storage/store.js';
import { fileOfField } from './format/fragment.js';
import type { Fragment } from './format/lance_pb.js';
import { columnName, columnOf } from './schema.js';
import type { Snapshot } from './snapshot.js';
import { readView } from './view.js';

const NARROW_KEYS = /^dict:.*:u?int(8|16):/;

/**
 * Reads each column with narrow keys in one batch a fragment, so that any selection of its rows can be read.
 *
 * @param made Fragments with new files under `store`. Files with a `baseId` are not new.
 */
export async function assertDictionariesFit(
  store: Store,
  snapshot: Snapshot,
  made: readonly Fragment[],
): Promise<void> {
  const fragments = made.map((each) => ({
    ...each,
    files: each.files.filter(({ baseId }) => baseId === undefined),
    deletions: undefined,
  }));
  const narrow = snapshot.manifest.fields.filter(
    ({ id, logicalType }) => NARROW_KEYS.test(logicalType) && fragments.some((each) => fileOfField(each, id)),
  );
  for (const columnId of new Set(narrow.map(({ id }) => columnOf(snapshot, id)))) {
    // Lance would answer for a required column without reading it.
    const fields = snapshot.manifest.fields.map((each) =>
      each.id === columnId ? { ...each, name: '__checked', nullable: true } : each,
    );
    const table = { store, openBase: () => Promise.resolve(store) };
    const maxBatchLength = Math.max(...fragments.map(({ physicalRows }) => physicalRows));
    await readView({ table, snapshot: snapshot.with({ manifest: { fields } }), fragments }, ({ lance }) =>
      lance.query().select({ read: '__checked IS NULL' }).toArrow({ maxBatchLength }),
    ).catch((cause: unknown) => {
      if (!/dictionary (key|indices)/i.test(messageOf(cause))) throw cause;
      throw new LanceError(
        'UnsupportedTable',
        `A new fragment would have more dictionary entries in column ${columnName(snapshot, columnId)} than its key type can number. Give the column int32 keys or a plain type.`,
        { cause },
      );
    });
  }
}
