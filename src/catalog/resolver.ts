import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { ResolvedConfig } from '../contract/config.js';
import { LanceError } from '../contract/failures.js';
import type { TableRef } from '../contract/values.js';
import type { Table } from '../lance/table.js';
import { LocalStore } from '../storage/local.js';
import { collect, type Store } from '../storage/store.js';

export interface ResolveOptions {
  /** Declare the table if its catalog lacks it, on behalf of this job. A retry recognises its own declaration. */
  declareFor?: string;
  /** The `store.uri` that the job pinned. A table that now lies elsewhere fails the job. */
  pinnedUri?: string;
  /** Ask the catalog again instead of using what this worker has cached. Planning and committing do. */
  fresh?: boolean;
}

export type TableScope = { folder: string } | { catalog: string; namespace: string[] };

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

  /** The store of another base path that the table's manifest names, for reading. */
  sibling(_table: Table, uri: string): Promise<Store> {
    return this.store(uri);
  }

  /** Deregisters the table if this job declared it and it is still empty. Call it after the staging is removed. */
  undeclare(_ref: TableRef, _jobId: string): Promise<void> {
    return Promise.resolve();
  }

  /** Every table below a folder or a namespace, in a stable order. */
  async *tables(scope: TableScope): AsyncIterable<TableRef> {
    if (!('folder' in scope)) throw new LanceError('InvalidInput', `The catalog "${scope.catalog}" is not configured.`);
    const store = await this.store(scope.folder);
    const folders = (await collect(store.folders(''))).sort();
    if (folders.includes('_versions')) yield { uri: store.uri };
    else for (const folder of folders) yield* this.tables({ folder: store.child(folder).uri });
  }

  /** `text` without any secret that this worker knows. */
  redact(text: string): string {
    return text;
  }

  close(): Promise<void> {
    return Promise.resolve();
  }
}
