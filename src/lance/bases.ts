import { LanceError } from '../contract/failures.js';
import type { Store } from '../storage/store.js';
import type { Snapshot } from './snapshot.js';
import type { Table } from './table.js';

/** A table together with the other places that its manifests name, such as the source of a shallow clone. */
export interface TableWithBases extends Table {
  openBase(uri: string): Promise<Store>;
}

/** The root that a file with this `baseId` lies under. Id 0 is a real base; only its absence means the table. */
export async function storeOfBase(table: TableWithBases, snapshot: Snapshot, baseId?: number): Promise<Store> {
  if (baseId === undefined) return table.store;
  const base = snapshot.manifest.bases.find(({ id }) => id === baseId);
  if (!base) throw new LanceError('DamagedTable', `${table.store.uri} names base path ${baseId} but does not list it.`);
  return table.openBase(base.uri);
}
