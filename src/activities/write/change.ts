import { LanceError } from '../../contract/failures.js';
import type { Change } from '../../lance/commit/commit.js';
import { encodeFragment, unnumbered } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { withNewRows } from '../../lance/row-ids.js';
import { filesStillFit } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import type { Removed } from './removal.js';

/** `create` and `overwrite`. Indices go; the table's settings, id counters and kind of row ids stay. */
export function replaceAll(latest: Snapshot, layout: Snapshot, fragments: Fragment[]): Change {
  const { fields, schemaMetadata, dataFormat } = layout.manifest;
  const emptied = (latest.version > 0 ? latest : layout).with({
    manifest: { fields, schemaMetadata, dataFormat, version: latest.manifest.version, maxFragmentId: lastId(latest) },
    fragments: [],
    segments: [],
  });
  const added = fragments.map(unnumbered);
  return {
    next: withNewRows(emptied, added),
    operation: { case: 'overwrite', value: { added: added.map(encodeFragment), fields, schemaMetadata } },
  };
}

/** `append` and `overwriteWhere`, under the narrowest label that is true. `undefined` if nothing would change. */
export function addAndRemove(
  latest: Snapshot,
  fragments: Fragment[],
  removed?: Removed,
  predicate?: string,
): Change | undefined {
  const fresh = fragments.map(unnumbered);
  const next = withNewRows(
    latest.with({ manifest: { maxFragmentId: lastId(latest) }, fragments: removed?.kept }),
    fresh,
  );
  const added = fresh.map(encodeFragment);
  if (!removed?.rows) return added.length > 0 ? { next, operation: { case: 'append', value: { added } } } : undefined;
  const [updated, removedIds] = [removed.updated.map(encodeFragment), removed.removedIds];
  if (added.length === 0) return { next, operation: { case: 'delete', value: { updated, removedIds, predicate } } };
  const changedFieldIds = latest.manifest.fields.map(({ id }) => id);
  return { next, operation: { case: 'update', value: { updated, removedIds, added, changedFieldIds } } };
}

export function assertSchemaKept(layout: Snapshot, latest: Snapshot): void {
  if (filesStillFit(layout, latest)) return;
  throw new LanceError(
    'Conflict',
    `The table's columns changed between versions ${layout.version} and ${latest.version}, so the staged rows no longer fit. Nothing was committed. Run the job again.`,
  );
}

/** Kept explicitly, since the fragments that show it may be about to go. */
function lastId(snapshot: Snapshot): number | undefined {
  return snapshot.nextFragmentId > 0 ? snapshot.nextFragmentId - 1 : undefined;
}
