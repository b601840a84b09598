import { readdir, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Store } from './store.js';

/** Removes those of the folders that are empty. An object store has no empty folders. */
export async function removeEmptyFolders(store: Store, folders: readonly string[]): Promise<void> {
  for (const folder of store.local ? folders : []) await rmdir(join(store.uri, folder)).catch(() => undefined);
}

/** Removes a folder that holds only folders. It cannot remove a file, whatever is written meanwhile. */
export async function pruneEmptyFolders(path: string): Promise<void> {
  const entries = await readdir(path, { withFileTypes: true }).catch(() => []);
  if (!entries.every((entry) => entry.isDirectory())) return;
  for (const { name } of entries) await pruneEmptyFolders(join(path, name));
  await rmdir(path).catch(() => undefined);
}
