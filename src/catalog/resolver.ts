import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { hostname, tmpdir } from 'node:os';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import type { ResolvedConfig } from '../contract/config.js';
import { LanceError, listSome } from '../contract/failures.js';
import type { TableRef } from '../contract/values.js';
import type { Table } from '../lance/table.js';
import { LocalStore } from '../storage/local.js';
import { parseLocation } from '../storage/location.js';
import { retrying } from '../storage/retry.js';
import { Secrets } from '../storage/secrets.js';
import { collect, type Store } from '../storage/store.js';
import { fixedOptions, Stores } from '../storage/stores.js';
import { DEREGISTERED_MARKER, type Catalog, type Description } from './catalog.js';
import { assertNotLeaving, describeOrDeclare, undeclare } from './declaration.js';
import { DirCatalog } from './dir.js';
import { Lease } from './lease.js';
import { RestCatalog } from './rest.js';

export interface ResolveOptions {
  /** Declare the table if its catalog lacks it, on behalf of this job. A retry recognises its own declaration. */
  declareFor?: string;
  /** Give an empty stand-in, only to be read, for a table that its catalog lacks. A dry run declares nothing. */
  mayBeMissing?: boolean;
  /** The `store.uri` that the job pinned. A table that now lies elsewhere fails the job. */
  pinnedUri?: string;
  /** Ask the catalog again instead of using what this worker has cached. Planning and committing do. */
  fresh?: boolean;
}

export type TableScope = { folder: string } | { catalog: string; namespace: string[] };

type CatalogRef = Extract<TableRef, { catalog: string }>;

/** Turns the references in inputs into places and credentials. One instance serves a worker. */
export class Resolver {
  readonly #secrets = new Secrets();
  readonly #stores: Stores;
  readonly #catalogs = new Map<string, Catalog>();
  /** By catalog, id and location. */
  readonly #leases = new LRUCache<string, Promise<Lease>>({ max: 1000 });
  readonly #leaseOf = new WeakMap<Store, Lease>();

  constructor(readonly config: ResolvedConfig) {
    this.#stores = new Stores(config, this.#secrets);
    for (const { properties } of Object.values(config.catalogs)) this.#secrets.addConfigured(properties);
  }

  /** The table need not hold a version yet. A catalog that lacks it gives `TableNotFound`. */
  async table(ref: TableRef, options: ResolveOptions = {}): Promise<Table> {
    const { pinnedUri, fresh } = options;
    if (pinnedUri) checkVisible(pinnedUri);
    if ('uri' in ref) {
      const store = this.#stores.open(ref.uri);
      if (pinnedUri && store.uri !== pinnedUri) throw moved(ref.uri, pinnedUri, store.uri);
      return { store };
    }
    if (pinnedUri && !fresh && this.#configOf(ref.catalog).ownCredentials)
      return { store: this.#stores.open(pinnedUri) };

    const lease = await this.#lease(ref, options).catch((error: unknown) => {
      if (!(options.mayBeMissing && error instanceof LanceError && error.type === 'TableNotFound')) throw error;
    });
    if (!lease) return { store: new LocalStore(join(tmpdir(), `undeclared-${randomUUID()}`)) };
    const store = this.#stores.open(lease.uri, lease);
    this.#leaseOf.set(store, lease);
    return { store, managedVersions: lease.description.versions?.(store) };
  }

  /** The store rooted at a path or URI. */
  store(uri: string): Promise<Store> {
    return new Promise((resolve) => resolve(this.#stores.open(uri)));
  }

  /** The store of another base path that the table's manifest names, for reading. Vended options stay in their bucket. */
  async sibling(table: Table, uri: string): Promise<Store> {
    const [own, other] = [parseLocation(table.store.uri), parseLocation(uri)];
    const sameBucket = 'origin' in own && 'origin' in other && own.origin === other.origin;
    return sameBucket ? this.#stores.open(uri, this.#leaseOf.get(table.store)) : await this.store(uri);
  }

  /** Deregisters the table if this job declared it and it is still empty. Call it after the staging is removed. */
  async undeclare(ref: TableRef, jobId: string): Promise<void> {
    if ('catalog' in ref) await undeclare(this.#catalog(ref.catalog), ref.id, jobId, this.#opener(ref));
  }

  /** Throws unless `undeclare` has left the table alone and will go on doing so. Call it once something is staged. */
  async assertDeclared(ref: TableRef, { store }: Table): Promise<void> {
    if ('uri' in ref) return;
    await retrying(() => assertNotLeaving(store));
    await this.#describe(ref, { pinnedUri: store.uri });
  }

  /** Every table below a folder or a namespace, in a stable order. */
  async *tables(scope: TableScope): AsyncIterable<TableRef> {
    if ('folder' in scope) yield* tablesIn(this.#stores.open(scope.folder));
    else
      for await (const id of this.#catalog(scope.catalog).tables(scope.namespace)) yield { catalog: scope.catalog, id };
  }

  /** `text` without any secret that this worker knows. */
  redact(text: string): string {
    return this.#secrets.redact(text);
  }

  close(): Promise<void> {
    for (const catalog of this.#catalogs.values()) catalog.close();
    return Promise.resolve();
  }

  /** Tasks of one job share a lease, and the one call that fetches it. */
  async #lease(ref: CatalogRef, options: ResolveOptions): Promise<Lease> {
    const keyAt = (uri: string): string => JSON.stringify([ref.catalog, ref.id, uri]);
    const fetch = async (): Promise<Lease> => {
      const description = await this.#describe(ref, options);
      const { uri } = parseLocation(description.location);
      return new Lease(uri, description, () => this.#describe(ref, { pinnedUri: uri }));
    };
    if (!options.pinnedUri || options.fresh) {
      const lease = await fetch();
      this.#leases.set(keyAt(lease.uri), Promise.resolve(lease));
      return lease;
    }
    const key = keyAt(options.pinnedUri);
    const shared = this.#leases.get(key) ?? fetch();
    this.#leases.set(key, shared);
    shared.catch(() => this.#leases.delete(key));
    return shared;
  }

  async #describe(ref: CatalogRef, { declareFor, pinnedUri }: ResolveOptions): Promise<Description> {
    const catalog = this.#catalog(ref.catalog);
    const name = `"${ref.id.join('.')}" of the catalog "${ref.catalog}"`;
    const description = await (declareFor && !pinnedUri
      ? describeOrDeclare(catalog, ref.id, declareFor, this.#opener(ref))
      : retrying(() => catalog.describe(ref.id)));
    if (!description) {
      throw pinnedUri
        ? new LanceError('JobLost', `The table ${name} was dropped while the job ran.`)
        : new LanceError('TableNotFound', `There is no table ${name}. Check the id, or create the table.`);
    }
    const { uri } = parseLocation(description.location);
    if (pinnedUri && uri !== pinnedUri) throw moved(name, pinnedUri, uri);
    return { ...description, storageOptions: this.#vended(ref, description) };
  }

  #opener(ref: CatalogRef): (description: Description) => Store {
    return (description) => this.#stores.open(description.location, fixedOptions(this.#vended(ref, description)));
  }

  #vended(ref: CatalogRef, { storageOptions }: Description): Record<string, string> {
    this.#secrets.addVended(storageOptions);
    return this.#configOf(ref.catalog).ownCredentials ? {} : storageOptions;
  }

  #catalog(name: string): Catalog {
    const { impl, properties, ownCredentials } = this.#configOf(name);
    const catalog =
      this.#catalogs.get(name) ??
      (impl === 'dir'
        ? new DirCatalog(name, properties, this.#stores)
        : new RestCatalog(name, properties, { vend_credentials: !ownCredentials }));
    this.#catalogs.set(name, catalog);
    return catalog;
  }

  #configOf(name: string): ResolvedConfig['catalogs'][string] {
    const { catalogs } = this.config;
    if (Object.hasOwn(catalogs, name)) return catalogs[name]!;
    throw new LanceError(
      'InvalidInput',
      `The catalog "${name}" is not configured. Add it to \`catalogs\` in the worker's config, which has: ` +
        `${listSome(Object.keys(catalogs)) || 'none'}.`,
    );
  }
}

/** One listing a folder, and none inside a table. */
async function* tablesIn(store: Store): AsyncIterable<TableRef> {
  const folders = await collect(store.folders(''));
  if (!folders.includes('_versions')) {
    const candidates = folders.filter((name) => !/^(\.|_staging$|__manifest$)/.test(name));
    for (const folder of candidates.sort()) yield* tablesIn(store.child(folder));
  } else if (!(await store.head(DEREGISTERED_MARKER))) yield { uri: store.uri };
}

/** Planning made or found the folder, so a worker that lacks it is on another disk, or the table is gone. */
function checkVisible(pinnedUri: string): void {
  if (parseLocation(pinnedUri).provider !== 'local' || existsSync(pinnedUri)) return;
  throw new LanceError(
    'JobLost',
    `The worker on ${hostname()} cannot see ${pinnedUri}. The table was removed, or it is on another host's disk: ` +
      'give all workers of the task queue one file system at one path, or use an object store.',
  );
}

function moved(table: string, pinnedUri: string, uri: string): LanceError {
  return new LanceError(
    'JobLost',
    `The table ${table} was at ${pinnedUri} when the job began, and this worker finds it at ${uri}. It was dropped ` +
      'and made again, or the workers differ in their config or working directory.',
  );
}
