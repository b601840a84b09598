import { randomUUID } from 'node:crypto';
import { LanceError } from '../contract/failures.js';
import { STAGING } from '../lance/format/paths.js';
import { removeEmptyTable } from '../storage/local-folders.js';
import { retrying } from '../storage/retry.js';
import type { Store } from '../storage/store.js';
import { DEREGISTERED_MARKER, RESERVED_MARKER, type Catalog, type Description } from './catalog.js';

/** Opens a described table's store, or refuses its location. */
type Open = (description: Description) => Store;

/** A catalog that refuses this often a name that it cannot describe holds leftovers, not a rival's declaration. */
const MOST_LOST_RACES = 4;

/** What the marker says, before the job's id. */
const DECLARED = 'Declared by the temporal-lance job ';
const LEAVING = 'Being deregistered by the temporal-lance job ';
/** A job that is terminated while it leaves must not block the table for ever. */
const ABANDONED_AFTER_MS = 300_000;

/**
 * Describes a table, and declares it first if it is missing. Who then writes its first version is decided by the
 * commit, so a job that loses the race, or meets its own earlier declaration, just carries on.
 */
export function describeOrDeclare(catalog: Catalog, id: string[], jobId: string, open: Open): Promise<Description> {
  let lostRaces = 0;
  return retrying(async () => {
    const found = await catalog.describe(id);
    if (found) return found;
    const declared = await catalog.declare(id, jobId);
    if (!declared) {
      throw new LanceError(
        ++lostRaces < MOST_LOST_RACES ? 'Unavailable' : 'Conflict',
        `The catalog neither describes "${id.join('.')}" nor lets it be declared. Another writer keeps making and ` +
          'dropping it, or a deregistered table has left files in its place.',
      );
    }
    try {
      // Not every catalog keeps properties, so the marker names the job too.
      await open(declared).put(RESERVED_MARKER, Buffer.from(DECLARED + jobId));
    } catch (error) {
      if (error instanceof LanceError && !error.retryable) await catalog.deregister(id);
      throw error;
    }
    return declared;
  });
}

/**
 * Takes back a job's own declaration, unless the table holds any file: a rival's staging counts. The job announces that
 * it leaves before it looks for files, and a rival stages before it looks for the announcement, so one sees the other.
 */
export async function undeclare(catalog: Catalog, id: string[], jobId: string, open: Open): Promise<void> {
  let left: Store | undefined;
  await retrying(async () => {
    const description = await catalog.describe(id);
    if (!description) return;
    left = undefined;
    const store = open(description);
    const marker = await readMarker(store);
    const announced = marker === LEAVING + jobId;
    if (!announced && marker !== DECLARED + jobId && description.declaredBy !== jobId) return;
    if (!announced && ((await holdsFiles(store)) || (await description.versions?.(store).latest()))) return;
    await store.put(RESERVED_MARKER, Buffer.from(LEAVING + jobId));
    if (await holdsFiles(store)) return store.put(RESERVED_MARKER, Buffer.from(DECLARED + jobId));
    left = store;
    await catalog.deregister(id);
  });
  // To a directory catalog, a marker or an empty folder is a table.
  await left?.delete([RESERVED_MARKER, DEREGISTERED_MARKER]);
  if (left) await removeEmptyTable(left);
}

/** Throws while the job that declared the table may be taking it back. */
export async function assertNotLeaving(store: Store): Promise<void> {
  if (!(await readMarker(store)).startsWith(LEAVING)) return;
  const announcedMs = (await store.head(RESERVED_MARKER))?.modifiedMs ?? 0;
  if ((await storeClock(store)) - announcedMs > ABANDONED_AFTER_MS) return;
  throw new LanceError('Unavailable', `The job that declared ${store.uri} has failed and is deregistering it.`);
}

/** The time by the store, which stamped the marker. A worker's own clock may be minutes off. */
async function storeClock(store: Store): Promise<number> {
  const path = `${STAGING}/.clock-${randomUUID()}`;
  await store.put(path, new Uint8Array());
  const stamped = await store.head(path).finally(() => store.delete([path]));
  return stamped?.modifiedMs ?? 0;
}

async function readMarker(store: Store): Promise<string> {
  return new TextDecoder().decode(await store.get(RESERVED_MARKER));
}

async function holdsFiles(store: Store): Promise<boolean> {
  for await (const { path } of store.walk('')) if (path !== RESERVED_MARKER) return true;
  return false;
}
