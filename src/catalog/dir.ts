import { pathToFileURL } from 'node:url';
import type { Connection, Table } from '@lancedb/lancedb';
import { LanceError, messageOf } from '../contract/failures.js';
import { readLatest } from '../lance/versions.js';
import { collect, isEmpty, type Store } from '../storage/store.js';
import { fixedOptions, type Stores } from '../storage/stores.js';
import { DEREGISTERED_MARKER, joinId, propertiesUnder, type Catalog, type Description } from './catalog.js';

const DELIMITER = '$';
const SUFFIX = '.lance';
/** The Lance table in which the catalog keeps namespaces and locations. */
const MANIFEST = '__manifest';
/** LanceDB cannot only declare a table. A create with this file version declares it, and stops before any write. */
const DECLARE_ONLY = 'declare-only';
/** Keys of the manifest's table metadata. Any value but these asks for something that this package cannot do. */
const TO_READ = { 'lance.namespace.manifest.reader_feature_flags': '0', table_version_management: 'false' };
const TO_WRITE = { ...TO_READ, 'lance.namespace.manifest.writer_feature_flags': '0' };

interface Entry {
  object_id: string;
  object_type: string;
  location: string | null;
}

/**
 * A directory catalog, read as its spec lays it out. LanceDB makes the declarations, so that they race with other
 * clients' by Lance's own rules. Its version tracking is a put-if-absent into `_versions`, as any commit is.
 */
export class DirCatalog implements Catalog {
  readonly #root: Store;
  readonly #storageOptions: Record<string, string>;
  readonly #hasManifest: boolean;
  /** Whether `<name>.lance` in the root is a table without an entry in the manifest. */
  readonly #listsFolders: boolean;
  /** Whether entries count for tables in the root. */
  readonly #hasRootEntries: boolean;

  constructor(
    private readonly name: string,
    private readonly properties: Record<string, string>,
    stores: Stores,
  ) {
    this.#storageOptions = propertiesUnder(properties, 'storage.');
    this.#root = stores.open(properties.root!, fixedOptions(this.#storageOptions));
    this.#hasManifest = properties.manifest_enabled?.toLowerCase() !== 'false';
    this.#listsFolders = properties.dir_listing_enabled?.toLowerCase() !== 'false';
    this.#hasRootEntries = !this.#listsFolders || properties.dir_listing_to_manifest_migration_enabled === 'true';
  }

  async describe(id: string[]): Promise<Description | undefined> {
    const objectId = joinId(id, DELIMITER);
    const byFolder = id.length === 1 && this.#listsFolders;
    const byEntry = id.length > 1 || this.#hasRootEntries;
    if (!byEntry) {
      // As in Lance, such a table does not need a manifest that can be read.
      await this.#checkManifest(TO_READ).catch((error: LanceError) => {
        if (error.type !== 'PermissionDenied' && error.type !== 'DamagedTable') throw error;
      });
    }
    const [entry] = byEntry ? await this.#entries(`object_type = 'table' AND object_id = ${literal(objectId)}`) : [];
    const folder = entry?.location ?? (byFolder && (await this.#isTable(objectId + SUFFIX)) && objectId + SUFFIX);
    return folder ? { location: this.#root.child(folder).uri, storageOptions: this.#storageOptions } : undefined;
  }

  /** Missing namespaces are created: Lance would accept the table without them, and no listing would find it. */
  async declare(id: string[]): Promise<Description | undefined> {
    await this.#checkNew(id);
    await this.#checkManifest(TO_WRITE);
    const [lancedb, arrow] = await Promise.all([import('@lancedb/lancedb'), import('apache-arrow')]);
    const schema = new arrow.Schema([new arrow.Field('unused', new arrow.Int8())]);
    const namespace = id.slice(0, -1);
    let db: Connection | undefined;
    try {
      db = await lancedb.connectNamespace('dir', { root: this.#root.uri, extraProperties: await this.#forLanceDb() });
      for (const path of namespace.map((_, level) => namespace.slice(0, level + 1))) {
        if ((await this.#entries(`object_id = ${literal(path.join(DELIMITER))}`)).length > 0) continue;
        await db.createNamespace(path);
      }
      const storageOptions = { new_table_data_storage_version: DECLARE_ONLY };
      (await db.createEmptyTable(id.at(-1)!, schema, namespace, { existOk: true, storageOptions })).close();
    } catch (error) {
      if (messageOf(error).includes(`version: ${DECLARE_ONLY}`)) return await this.describe(id);
      if (!/already exists|concurrently created|was not found/.test(messageOf(error))) throw this.#failure(error);
    } finally {
      db?.close();
    }
    return undefined;
  }

  /** LanceDB can only drop, which would delete what a racing writer has just put into the folder. */
  async deregister(id: string[]): Promise<void> {
    await this.#withManifest(TO_WRITE, (manifest) => manifest.delete(`object_id = ${literal(joinId(id, DELIMITER))}`));
  }

  async *tables(namespace: string[]): AsyncIterable<string[]> {
    const prefix = namespace.length > 0 ? joinId(namespace, DELIMITER) + DELIMITER : '';
    const entries = (await this.#entries('true')).filter(({ object_id }) => (object_id + DELIMITER).startsWith(prefix));
    if (prefix && entries.length === 0) {
      throw new LanceError('InvalidInput', `The catalog "${this.name}" has no namespace "${namespace.join('.')}".`);
    }
    const counted = entries.filter(({ object_id }) => this.#hasRootEntries || object_id.includes(DELIMITER));
    const folders = new Map(counted.map(({ object_id, location }) => [object_id, location]));
    const registered = new Set(folders.values());
    for (const folder of !prefix && this.#listsFolders ? await collect(this.#root.folders('')) : []) {
      const name = folder.slice(0, -SUFFIX.length);
      if (folder.endsWith(SUFFIX) && !registered.has(folder) && !folders.get(name)) folders.set(name, folder);
    }
    for (const objectId of [...folders.keys()].sort()) {
      const folder = folders.get(objectId);
      if (!folder || (await isEmpty(this.#root.names(`${folder}/_versions`)))) continue;
      if (await this.#isTable(folder)) yield objectId.split(DELIMITER);
    }
  }

  close(): void {}

  async #isTable(folder: string): Promise<boolean> {
    const [empty, deregistered] = await Promise.all([
      isEmpty(this.#root.folders(folder)).then((none) => none && isEmpty(this.#root.names(folder))),
      this.#root.head(`${folder}/${DEREGISTERED_MARKER}`),
    ]);
    return !empty && !deregistered;
  }

  async #checkNew(id: string[]): Promise<void> {
    const refuse = (reason: string): LanceError =>
      new LanceError('InvalidInput', `The catalog "${this.name}" cannot make the table "${id.join('.')}": ${reason}.`);
    // Lance encodes other characters twice, and leaves folders behind that are listed as tables.
    if (!id.every((part) => /^[\w. -]+$/.test(part))) {
      throw refuse('use only ASCII letters, digits, spaces, "_", "-" and "." in its names');
    }
    if (id.length > 1 && !this.#hasManifest) throw refuse('namespaces need the property manifest_enabled');
    if (id.length === 1 && (await this.#root.head(`${id[0]}${SUFFIX}/${DEREGISTERED_MARKER}`))) {
      throw refuse('the folder of a deregistered table has that name. Register or drop that table first');
    }
  }

  /** Only options that the catalog vends to itself reach all of LanceDB's calls. */
  async #forLanceDb(): Promise<Record<string, string>> {
    const own = Object.entries(this.properties).filter(([name]) => !/^(storage|credential_vendor)\./.test(name));
    const storage = Object.entries(await this.#root.lanceOptions());
    return {
      ...Object.fromEntries(own),
      ...Object.fromEntries(storage.map(([name, value]) => [`storage.${name}`, value])),
      vend_input_storage_options: 'true',
    };
  }

  async #entries(predicate: string): Promise<Entry[]> {
    const columns = ['object_id', 'object_type', 'location'];
    const rows = await this.#withManifest(TO_READ, (manifest) =>
      manifest.query().where(predicate).select(columns).toArray(),
    );
    // A location is stored as it was registered, perhaps with a slash too many.
    return ((rows ?? []) as Entry[]).map(({ object_id, object_type, location }) => ({
      object_id,
      object_type,
      location: location && location.split('/').filter(Boolean).join('/'),
    }));
  }

  /** Whether there is a manifest. Throws if its metadata differs from `understood`. */
  async #checkManifest(understood: Record<string, string>): Promise<boolean> {
    const latest = this.#hasManifest && (await readLatest({ store: this.#root.child(MANIFEST) }));
    if (!latest) return false;
    for (const [key, usual] of Object.entries(understood)) {
      const value = latest.snapshot.manifest.tableMetadata[key] ?? usual;
      if (value === usual) continue;
      throw new LanceError(
        'UnsupportedTable',
        `The catalog "${this.name}" has ${key}=${value}, which this release does not support. Reach it through a REST server.`,
      );
    }
    return true;
  }

  async #withManifest<T>(
    understood: Record<string, string>,
    use: (manifest: Table) => Promise<T>,
  ): Promise<T | undefined> {
    if (!(await this.#checkManifest(understood))) return undefined;
    const store = this.#root.child(MANIFEST);
    const { connect } = await import('@lancedb/lancedb');
    const storageOptions = await store.lanceOptions();
    let db: Connection | undefined;
    let manifest: Table | undefined;
    try {
      // LanceDB appends `/<name>.lance` to the URI. After a `#`, that is a fragment and not part of the path.
      db = await connect(`${store.local ? pathToFileURL(store.uri).href : store.uri}#`, { storageOptions });
      manifest = await db.openTable(MANIFEST, [], { storageOptions });
      return await use(manifest);
    } catch (error) {
      throw this.#failure(error);
    } finally {
      manifest?.close();
      db?.close();
    }
  }

  /** LanceDB's errors differ only in their text. */
  #failure(error: unknown): LanceError {
    if (error instanceof LanceError) return error;
    const text = messageOf(error);
    const message = `The catalog "${this.name}" at ${this.#root.uri} failed: ${text}`;
    if (/permission denied|access ?denied|403 Forbidden|401 Unauthorized|read-only file/i.test(text)) {
      return new LanceError('PermissionDenied', message);
    }
    const passing = /concurrent|conflict|throttl|unavailable|not found|error sending request|status code: (429|5)/i;
    return new LanceError(passing.test(text) ? 'Unavailable' : 'Internal', message);
  }
}

function literal(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}
