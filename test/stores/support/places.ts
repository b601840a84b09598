import * as lancedb from '@lancedb/lancedb';
import type { LanceConfig } from '../../../src/contract/config.js';
import type { TableRef } from '../../../src/contract/values.js';
import { rows, SCHEMA } from '../../support/tables.js';
import type { ObjectStoreService } from './service.js';

/** Somewhere that tables live: how a worker reaches it, and how plain LanceDB does. */
export interface Place {
  config: LanceConfig;
  /** A folder for source files that the config reaches. */
  files: string;
  ref(name: string): TableRef;
  /** The sample table with ids from 0, in four fragments of 100 rows. */
  make(name: string): Promise<TableRef>;
  open(name: string): Promise<lancedb.Table>;
  drop(name: string): Promise<void>;
  names(): Promise<string[]>;
}

/** Tables by URI in a folder of a bucket. Only the worker goes by way of `url`. */
export function bucketPlace(service: ObjectStoreService, url?: string): Place {
  const folder = `${service.root}/plain ü`;
  const storageOptions = service.options();
  return {
    config: { storage: { [service.root]: service.options(url) } },
    files: `${service.root}/files`,
    ...tablesOf(
      () => lancedb.connect(folder, { storageOptions }),
      [],
      (name) => ({ uri: `${folder}/${name}.lance` }),
    ),
  };
}

type CatalogConfig = NonNullable<LanceConfig['catalogs']>[string];

/** Tables in one namespace of a catalog. LanceDB connects with `native` properties where they differ. */
export async function catalogPlace(
  catalog: CatalogConfig,
  namespace: string[],
  {
    files,
    storage,
    native = catalog.properties,
  }: Pick<Place, 'files'> & Pick<LanceConfig, 'storage'> & { native?: object },
): Promise<Place> {
  const { root, uri, ...extraProperties } = native as Record<string, string>;
  const connect = () =>
    lancedb.connectNamespace(catalog.impl as 'dir', { root, uri, extraProperties } as { root: string });
  const db = await connect();
  if (namespace.length > 0) await db.describeNamespace(namespace).catch(() => db.createNamespace(namespace));
  return {
    config: { catalogs: { c: catalog }, storage },
    files,
    ...tablesOf(connect, namespace, (name) => ({ catalog: 'c', id: [...namespace, name] })),
  };
}

/** Each call connects anew, so that nothing is answered from a cache. */
function tablesOf(connect: () => Promise<lancedb.Connection>, namespace: string[], ref: Place['ref']) {
  return {
    ref,
    async make(name: string) {
      const table = await (await connect()).createTable(name, rows(0, 100), namespace, { schema: SCHEMA });
      for (const from of [100, 200, 300]) await table.add(rows(from, 100));
      return ref(name);
    },
    open: async (name: string) => (await connect()).openTable(name, namespace),
    drop: async (name: string) => (await connect()).dropTable(name, namespace),
    names: async () => (await connect()).tableNames(namespace),
  };
}
