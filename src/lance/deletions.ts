import { randomBytes } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { LanceError } from '../contract/failures.js';
import { storeOfBase, type TableWithBases } from './bases.js';
import { decodeArrowOffsets } from './format/arrow-offsets.js';
import { decodeBitmap, difference, encodeBitmap, type Ids } from './format/bitmap.js';
import { sameDeletions } from './format/fragment.js';
import { DeletionFileSchema, type Fragment } from './format/lance_pb.js';
import { deletionPath } from './format/paths.js';
import type { Snapshot } from './snapshot.js';

const NONE: Ids = new Uint32Array();

/** The offsets of a fragment's deleted rows. */
export async function readDeletions(table: TableWithBases, snapshot: Snapshot, fragment: Fragment): Promise<Ids> {
  const { deletions, physicalRows } = fragment;
  if (!deletions) return NONE;
  const store = await storeOfBase(table, snapshot, deletions.baseId);
  const path = deletionPath(fragment.id, deletions);
  const what = `The deletion file ${store.uri}/${path}`;
  const bytes = await store.get(path);
  if (!bytes) throw new LanceError('DamagedTable', `${what} is missing.`);
  const offsets = (deletions.isBitmap ? decodeBitmap : decodeArrowOffsets)(bytes, physicalRows, what);
  if (offsets.length !== deletions.count) {
    throw new LanceError('DamagedTable', `${what} holds ${offsets.length} rows; the manifest says ${deletions.count}.`);
  }
  return offsets;
}

/** Whether every row that was deleted in `before` still is. A restore can bring rows back. */
export async function keepsDeletions(
  table: TableWithBases,
  latest: Snapshot,
  before: Fragment,
  now: Fragment,
): Promise<boolean> {
  if (!before.deletions || sameDeletions(before, now)) return true;
  // A cleanup may have taken the older file.
  const was = await readDeletions(table, latest, before).catch(() => undefined);
  return was !== undefined && difference(was, await readDeletions(table, latest, now)).length === 0;
}

/** The fragment with exactly these rows deleted, and the file that has to exist for it. */
export function withDeletions(
  fragment: Fragment,
  offsets: Ids,
  readVersion: number,
): { fragment: Fragment; path: string; bytes: Uint8Array } {
  const deletions = create(DeletionFileSchema, {
    isBitmap: true,
    readVersion: BigInt(readVersion),
    id: randomBytes(8).readBigUInt64LE(),
    count: offsets.length,
  });
  const path = deletionPath(fragment.id, deletions);
  return { fragment: { ...fragment, deletions }, path, bytes: encodeBitmap(offsets) };
}
