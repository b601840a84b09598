import { LanceError } from '../contract/failures.js';
import { pruneEmptyFolders } from '../storage/local.js';
import { retrying } from '../storage/retry.js';
import type { Store } from '../storage/store.js';
import { DEREGISTERED_MARKER, RESERVED_MARKER, type Catalog, type Description } from './catalog.js';

/** Opens a described table's store, or refuses its location. */
type Open = (description: Description) => Store;

/** A catalog that refuses this often a name that it cannot describe holds leftovers, not a rival's declaration. */
const MOST_LOST_RACES = 4;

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
      await open(declared).put(RESERVED_MARKER, signature(jobId));
    } catch (error) {
      if (error instanceof LanceError && !error.retryable) await catalog.deregister(id);
      throw error;
    }
    return declared;
  });
}

/** Takes back a job's own declaration, unless the table holds any file: a rival's staging counts. */
export async function undeclare(catalog: Catalog, id: string[], jobId: string, open: Open): Promise<void> {
  let leaving: Store | undefined;
  await retrying(async () => {
    const description = await catalog.describe(id);
    if (!description) return;
    leaving = undefined;
    const store = open(description);
    const marker = await store.get(RESERVED_MARKER);
    const ours = description.declaredBy === jobId || (marker && signature(jobId).equals(marker));
    if (!ours || (await description.versions?.(store).latest())) return;
    for await (const { path } of store.walk('')) if (path !== RESERVED_MARKER) return;
    leaving = store;
    await catalog.deregister(id);
  });
  // To a directory catalog, a marker or an empty folder is a table.
  await leaving?.delete([RESERVED_MARKER, DEREGISTERED_MARKER]);
  if (leaving?.local) await pruneEmptyFolders(leaving.uri);
}

function signature(jobId: string): Buffer {
  return Buffer.from(`Declared by the temporal-lance job ${jobId}\n`);
}
