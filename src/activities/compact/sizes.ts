import { storeOfBase, type TableWithBases } from '../../lance/bases.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { hasBlobSidecars } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';

/** The bytes that a fragment's live rows take. */
export type SizeOf = (fragment: Fragment) => number;

/** Manifests record no blob sidecars and not always a file's size, so such tables cost a listing of their data. */
export async function fragmentSizes(table: TableWithBases, snapshot: Snapshot): Promise<SizeOf> {
  const files = snapshot.fragments.flatMap((fragment) => fragment.files);
  const unsized = hasBlobSidecars(snapshot) ? files : files.filter(({ size }) => size === 0n);
  const listed = new Map<string, number>();
  for (const baseId of new Set(unsized.map((file) => file.baseId))) {
    const store = await storeOfBase(table, snapshot, baseId);
    const isTableRoot = snapshot.manifest.bases.find(({ id }) => id === baseId)?.isTableRoot ?? true;
    for await (const { path, size } of store.walk(isTableRoot ? 'data' : '')) {
      const file = path.replace(/^data\//, '').replace(/\/[^/]+\.blob$/, '.lance');
      listed.set(file, (listed.get(file) ?? 0) + size);
    }
  }
  return (fragment) => {
    const bytes = fragment.files.reduce((total, { path, size }) => total + (listed.get(path) ?? Number(size)), 0);
    return Math.round((bytes * liveRows(fragment)) / fragment.physicalRows);
  };
}
