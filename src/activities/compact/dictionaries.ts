// Each fragment has dictionaries of its own. Lance writes their union even if the column's key type cannot number it,
// and then fails to read the file.
import { LanceError, messageOf } from '../../contract/failures.js';
import { columnName, columnOf } from '../../lance/schema.js';
import { readView, shownFragments, type ViewSpec } from '../../lance/view.js';
import { sum } from '../job/operation.js';

const NARROW_KEYS = /^dict:.*:u?int(8|16):/;

/** Reads each column with narrow keys in one batch, so that any batch or selection of its rows can be read. */
export async function assertDictionariesFit(spec: ViewSpec): Promise<void> {
  const { snapshot } = spec;
  const narrow = snapshot.manifest.fields.filter(({ logicalType }) => NARROW_KEYS.test(logicalType));
  for (const columnId of new Set(narrow.map(({ id }) => columnOf(snapshot, id)))) {
    // Lance would answer for a required column without reading it.
    const fields = snapshot.manifest.fields.map((each) =>
      each.id === columnId ? { ...each, name: '__checked', nullable: true } : each,
    );
    const maxBatchLength = sum(shownFragments(spec), ({ physicalRows }) => physicalRows);
    await readView({ ...spec, snapshot: snapshot.with({ manifest: { fields } }) }, ({ lance }) =>
      lance.query().select({ read: '__checked IS NULL' }).toArrow({ maxBatchLength }),
    ).catch((cause: unknown) => {
      if (!/dictionary (key|indices)/i.test(messageOf(cause))) throw cause;
      throw new LanceError(
        'UnsupportedTable',
        `Together, these fragments have more dictionary entries in column ${columnName(snapshot, columnId)} than its key type can number. Give the column int32 keys or a plain type.`,
        { cause },
      );
    });
  }
}
