// The version that has the column files, and the label under which Lance's own writers see it.
import { LanceError } from '../../contract/failures.js';
import type { Change } from '../../lance/commit/commit.js';
import { encodeFragment } from '../../lance/format/fragment.js';
import type { DataFile, Fragment } from '../../lance/format/lance_pb.js';
import { versionStamp } from '../../lance/row-ids.js';
import { nextFieldId, sameLayout } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import type { Staged } from '../../lance/staged.js';
import type { State } from './state.js';
import { decodeFields, numbered } from './target.js';

/** Stands in a data file's list for a field whose values now lie in another file. */
const TOMBSTONE = -2;
/** The column index of a field that only has children in a file. */
const NO_COLUMN = -1;

/** @param place Gives the record of a staged file as the new version lists it. */
export function columnsChange(latest: Snapshot, { target, work }: State, place: (file: Staged) => DataFile): Change {
  const written = decodeFields(target!.fields);
  const changed = target!.existing && written.find((field) => !sameLayout(field, latest.field(field.id)));
  if (changed) {
    const what = `changed how the column "${changed.name}" is stored`;
    throw new LanceError('Conflict', `Another writer ${what} while the job ran. Nothing was committed. Run it again.`);
  }
  // Other columns may have taken the provisional ids. Readers go by the manifest's ids, not by those inside a file.
  const fields = target!.existing ? written : numbered(written, nextFieldId(latest));
  const idOf = new Map(written.map(({ id }, at) => [id, fields[at]!.id]));
  const fieldIds = [...idOf.values()];

  const inSchema = new Set(latest.manifest.fields.map(({ id }) => id));
  const groups: { fragmentId: number; file: DataFile }[] = [];
  const fragments = latest.fragments.map((fragment): Fragment => {
    const staged = work[fragment.id]?.written?.file;
    if (!staged) return fragment;
    const placed = place(staged);
    const file = { ...placed, fieldIds: placed.fieldIds.map((id) => idOf.get(id)!) };
    groups.push({ fragmentId: fragment.id, file: withParents(file, fieldIds) });
    const updatedAt = latest.stableRowIds ? versionStamp(fragment, latest.version + 1) : undefined;
    return { ...fragment, files: [...withoutFields(fragment.files, fieldIds, inSchema), file], updatedAt };
  });

  // Of all labels only this one makes a stale index build start again. After a Merge it would be committed with the
  // old values, and after an Update with less coverage but the old entries still in it.
  if (target!.existing) return { next: latest.with({ fragments }), operation: { case: 'replace', value: { groups } } };
  const schema = { fields: [...latest.manifest.fields, ...fields], schemaMetadata: latest.manifest.schemaMetadata };
  return {
    next: latest.with({ manifest: schema, fragments }),
    operation: {
      case: 'merge',
      value: { ...schema, fragments: fragments.map(encodeFragment), preservesNullability: true },
    },
  };
}

/** Lance calls a file corrupt that has only tombstones and dropped columns left. */
function withoutFields(files: readonly DataFile[], gone: readonly number[], inSchema: ReadonlySet<number>): DataFile[] {
  return files
    .map((file) => ({ ...file, fieldIds: file.fieldIds.map((id) => (gone.includes(id) ? TOMBSTONE : id)) }))
    .filter(({ fieldIds }) => fieldIds.some((id) => inSchema.has(id)));
}

/** A file lists only the items of a list, while an index names the list. Lance compares the two to find conflicts. */
function withParents(file: DataFile, all: readonly number[]): DataFile {
  const columnIndices = all.map((id) => file.columnIndices[file.fieldIds.indexOf(id)] ?? NO_COLUMN);
  return { ...file, fieldIds: [...all], columnIndices };
}
