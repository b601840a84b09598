// What has become of a rewritten group's source fragments since the pin.
import pLimit from 'p-limit';
import { LanceError } from '../../contract/failures.js';
import type { TableWithBases } from '../../lance/bases.js';
import { readDeletions } from '../../lance/deletions.js';
import { countBelow, difference, type Ids } from '../../lance/format/bitmap.js';
import { liveRows, sameData, sameDeletions } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import type { Snapshot } from '../../lance/snapshot.js';

export interface Source {
  fragment: Fragment;
  /** The rows that the rewrite left out. */
  deleted: Ids;
}

/** `undefined` if a cleanup has taken one of their deletion files. */
export function readSources(table: TableWithBases, pinned: Snapshot, ids: number[]): Promise<Source[] | undefined> {
  return pLimit(32)
    .map(pinned.pick(ids), async (fragment) => ({ fragment, deleted: await readDeletions(table, pinned, fragment) }))
    .catch((error: unknown) => {
      if (error instanceof LanceError && error.type === 'DamagedTable') return undefined;
      throw error;
    });
}

/**
 * The positions in the output of the rows that have left the sources: deleted, updated, or moved by another compaction.
 * `undefined` if a source changed in any other way.
 */
export async function lostRows(table: TableWithBases, latest: Snapshot, sources: Source[]): Promise<Ids | undefined> {
  const lost: number[] = [];
  let start = 0;
  for (const { fragment, deleted } of sources) {
    const now = latest.fragmentsById.get(fragment.id);
    if (!now) for (let row = 0; row < liveRows(fragment); row++) lost.push(start + row);
    else if (!sameData(fragment, now)) return undefined;
    else if (!sameDeletions(fragment, now)) {
      const deletedNow = await readDeletions(table, latest, now);
      if (difference(deleted, deletedNow).length > 0) return undefined;
      for (const offset of difference(deletedNow, deleted)) lost.push(start + offset - countBelow(deleted, offset));
    }
    start += liveRows(fragment);
  }
  return Uint32Array.from(lost);
}
