// Copies what a clone reads from other tables into its staging.
import { constants, copyFile, mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { LanceError } from '../../contract/failures.js';
import { GB } from '../../contract/values.js';
import { storeOfBase, type TableWithBases } from '../../lance/bases.js';
import type { Fragment, Segment } from '../../lance/format/lance_pb.js';
import { dataPath, segmentFolder, sidecarFolder } from '../../lance/format/paths.js';
import { hasBlobSidecars } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { stageFragments, stageSegment, type Staged } from '../../lance/staged.js';
import { viewRoot } from '../../lance/view.js';
import { collect, type Store } from '../../storage/store.js';

/** A file passes through memory unless both ends are local. */
const MOST_BUFFERED_BYTES = 2 * GB - 1;

/** Whether the record's files lie in another table. Other base paths are places that the owner chose for data. */
export function isBorrowed({ manifest }: Snapshot, record?: { baseId?: number }): boolean {
  return manifest.bases.some(({ id, isTableRoot }) => isTableRoot && id === record?.baseId);
}

export function borrows(snapshot: Snapshot, { files, deletions }: Fragment): boolean {
  return [...files, deletions].some((record) => isBorrowed(snapshot, record));
}

/** The ids of the base paths under which the version has files. */
export function basesInUse({ fragments, segments }: Snapshot): Set<number | undefined> {
  const records = [...segments, ...fragments.flatMap(({ files, deletions }) => [...files, deletions])];
  return new Set(records.map((record) => record?.baseId));
}

/** The tables that the version borrows files from. */
export function lendersOf(snapshot: Snapshot): string[] {
  const used = basesInUse(snapshot);
  return snapshot.manifest.bases.filter(({ id, isTableRoot }) => isTableRoot && used.has(id)).map(({ uri }) => uri);
}

export async function copyFragment(
  table: TableWithBases,
  pinned: Snapshot,
  fragment: Fragment,
  folder: string,
): Promise<Staged> {
  const store = table.store.child(viewRoot(folder));
  for (const file of fragment.files.filter((each) => isBorrowed(pinned, each))) {
    const from = await storeOfBase(table, pinned, file.baseId);
    const sidecars = hasBlobSidecars(pinned) ? await collect(from.walk(sidecarFolder(file))) : [];
    for (const path of [dataPath(file), ...sidecars.map((sidecar) => sidecar.path)]) await copy(from, store, path);
  }
  const files = fragment.files.map((file) => (isBorrowed(pinned, file) ? { ...file, baseId: undefined } : file));
  // The table's own files stay where they are, so they are no part of what is staged.
  const copied = files.filter((file, at) => file !== fragment.files[at]);
  return (await stageFragments({ store }, folder, pinned, [{ ...fragment, files: copied }]))[0]!;
}

export async function copySegment(
  table: TableWithBases,
  pinned: Snapshot,
  segment: Segment,
  folder: string,
): Promise<Staged> {
  const [from, store] = [await storeOfBase(table, pinned, segment.baseId), table.store.child(viewRoot(folder))];
  const root = segmentFolder(segment);
  // Older releases of Lance do not list a segment's files.
  const stored = (await collect(from.walk(root))).map(({ path, size }) => ({
    $typeName: 'SegmentFile' as const,
    path: path.slice(root.length + 1),
    size: BigInt(size),
  }));
  const files = segment.files.length > 0 ? segment.files : stored;
  for (const { path } of files) await copy(from, store, `${root}/${path}`);
  return stageSegment({ store }, folder, { ...segment, files, baseId: undefined });
}

async function copy(from: Store, to: Store, path: string): Promise<void> {
  const missing = new LanceError('DamagedTable', `${from.uri}/${path}, which the clone reads, is gone.`);
  const info = await from.head(path);
  if (!info) throw missing;
  if (from.local && to.local) {
    await mkdir(dirname(join(to.uri, path)), { recursive: true });
    return copyFile(join(from.uri, path), join(to.uri, path), constants.COPYFILE_FICLONE);
  }
  if (info.size > MOST_BUFFERED_BYTES) {
    throw new LanceError(
      'UnsupportedTable',
      `${from.uri}/${path} has ${info.size} bytes, and files of 2 GB or more are not copied in object stores. Write the clone into a new table instead.`,
    );
  }
  const bytes = await from.get(path, { offset: 0, length: info.size });
  if (bytes?.length !== info.size) throw missing;
  await to.put(path, bytes);
}
