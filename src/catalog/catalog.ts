import { LanceError } from '../contract/failures.js';
import type { ManagedVersions } from '../lance/table.js';
import type { StorageOptions } from '../storage/options.js';
import type { Store } from '../storage/store.js';

/** What a catalog knows of a table. */
export interface Description {
  location: string;
  storageOptions: StorageOptions;
  /** Set if the catalog keeps the version list. */
  versions?: (store: Store) => ManagedVersions;
  /** The job that declared the table, where the catalog keeps properties. */
  declaredBy?: string;
}

/** A Lance Namespace. Calls on one table make one attempt: what follows a failure starts with a new `describe`. */
export interface Catalog {
  /** `undefined` only if the catalog says that there is no such table. */
  describe(id: string[]): Promise<Description | undefined>;
  /** `undefined` if someone else got in first. */
  declare(id: string[], jobId: string): Promise<Description | undefined>;
  /** Removes the entry and leaves the files. */
  deregister(id: string[]): Promise<void>;
  /** Ids of the tables that hold data, at any depth below a namespace, in a stable order. */
  tables(namespace: string[]): AsyncIterable<string[]>;
  close(): void;
}

/** The files with which directory catalogs mark a table's folder. */
export const RESERVED_MARKER = '.lance-reserved';
export const DEREGISTERED_MARKER = '.lance-deregistered';

/** Joins an id, whose parts can then neither be confused nor leave a folder. */
export function joinId(id: string[], delimiter: string): string {
  const wrong = id.find((part) => part.includes(delimiter) || /^\.{0,2}$|[/\\\p{Cc}]/u.test(part));
  if (wrong === undefined) return id.join(delimiter);
  throw new LanceError(
    'InvalidInput',
    `${JSON.stringify(wrong)} cannot be part of an id: a part is not empty, "." or "..", and has no slash, control ` +
      `character or "${delimiter}". Give each level as a part of its own.`,
  );
}

/** The properties that start with `prefix`, without it. */
export function propertiesUnder(properties: Record<string, string>, prefix: string): Record<string, string> {
  const matching = Object.entries(properties).filter(([name]) => name.startsWith(prefix));
  return Object.fromEntries(matching.map(([name, value]) => [name.slice(prefix.length), value]));
}
