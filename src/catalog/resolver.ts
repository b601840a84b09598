import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { ResolvedConfig } from '../contract/config.js';
import { LanceError } from '../contract/failures.js';
import type { TableRef } from '../contract/values.js';
import type { Table } from '../lance/table.js';
import { LocalStore } from '../storage/local.js';
import type { Store } from '../storage/store.js';

export interface ResolveOptions {
  /** Declare the table if its catalog lacks it, on behalf of this job. A retry recognises its own declaration. */
  declareFor?: string;
  /** The `store.uri` that the job pinned. A table that now lies elsewhere fails the job. */
  pinnedUri?: string;
  /** Ask the catalog again instead of using what this worker has cached. Planning and committing do. */
  fresh?: boolean;
}

/** Turns the references in inputs into places and credentials. One instance serves a worker. */
export class Resolver {
  constructor(readonly config: ResolvedConfig) {}

  /** The table need not hold a version yet. A catalog that lacks it gives `TableNotFound`. */
  async table(ref: TableRef, _options: ResolveOptions = {}): Promise<Table> {
    if (!('uri' in ref)) throw new LanceError('InvalidInput', `The catalog "${ref.catalog}" is not configured.`);
    return { store: await this.store(ref.uri) };
  }

  /** The store rooted at a path or URI. */
  store(uri: string): Promise<Store> {
    if (/^(?!file:)[a-z][a-z\d+]*:\/\//i.test(uri)) {
      throw new LanceError('UnsupportedTable', `${uri} is not on a local disk.`);
    }
    return Promise.resolve(new LocalStore(uri.startsWith('file:') ? fileURLToPath(uri) : resolve(uri)));
  }
}
