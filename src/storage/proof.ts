import { randomUUID } from 'node:crypto';
import { posix } from 'node:path';
import { LanceError } from '../contract/failures.js';
import type { Store } from './store.js';

const proven = new Set<string>();

/**
 * Puts one name twice and reads it back. A store that lets the second put win would let two commits take one version.
 *
 * @param medium What the proof holds for, such as a bucket at an endpoint. Without it, nothing is remembered.
 */
export async function proveConditionalPut(store: Store, scratchFolder: string, medium?: string): Promise<void> {
  if (medium && proven.has(medium)) return;
  const path = posix.join(scratchFolder, `.probe-${randomUUID()}`);
  try {
    await store.putIfAbsent(path, Uint8Array.of(1));
    const replaced = await store.putIfAbsent(path, Uint8Array.of(2));
    const kept = await store.get(path);
    if (!kept) throw new LanceError('Unavailable', `${store.uri} did not return an object that was just put there.`);
    if (replaced || kept[0] !== 1) {
      throw new LanceError(
        'UnsupportedTable',
        `The store of ${store.uri} ignores put-if-absent, so concurrent commits could overwrite each other. ` +
          'Use a store with conditional writes.',
      );
    }
  } finally {
    await store.delete([path]).catch(() => undefined);
  }
  if (medium) proven.add(medium);
}
