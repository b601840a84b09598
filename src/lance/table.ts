import type { LanceError } from '../contract/failures.js';
import type { Store } from '../storage/store.js';

/** Where a table is, or will be. */
export interface Table {
  /** Rooted at the table. */
  readonly store: Store;
  /** Set when a catalog, not the `_versions` folder, decides which versions exist. */
  readonly managedVersions?: ManagedVersions;
}

/** The version list of a table with `managed_versioning`. Paths are relative to the table's root. */
export interface ManagedVersions {
  latest(): Promise<{ version: number; path: string } | undefined>;
  /**
   * Makes `manifest` the given version, under the final name `path`; `false` if that version exists. As with
   * `Store.putIfAbsent`, after `false` or an error the version may still be this call's. A refusal that came before
   * the catalog was asked is returned.
   */
  create(version: number, path: string, manifest: Uint8Array): Promise<boolean | LanceError>;
}
