import { rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Store } from './store.js';

/** Removes those of the folders that are empty. An object store has no empty folders. */
export async function removeEmptyFolders(store: Store, folders: readonly string[]): Promise<void> {
  for (const folder of store.local ? folders : []) await rmdir(join(store.uri, folder)).catch(() => undefined);
}
