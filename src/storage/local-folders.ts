import { rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { isEmpty, type Store } from './store.js';

/** Removes those of the folders that are empty. An object store has no empty folders. */
export async function removeEmptyFolders(store: Store, folders: readonly string[]): Promise<void> {
  for (const folder of store.local ? folders : []) await rmdir(join(store.uri, folder)).catch(() => undefined);
}

/** Removes the folders of a table that has no files, which would still be listed. It cannot remove a file. */
export async function removeEmptyTable(store: Store): Promise<void> {
  if (!store.local || !(await isEmpty(store.names('_versions')))) return;
  // Another job that creates the table may be about to put a file into one of them.
  if (!(await isEmpty(store.folders('_staging')))) return;
  await removeEmptyFolders(store, ['_staging', 'data', '_deletions', '_indices', '_transactions', '_versions', '']);
}
