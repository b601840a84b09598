import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { connectNamespace, type Connection } from '@lancedb/lancedb';
import { afterAll, afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import type { LanceConfig } from '../../src/contract/config.js';
import { LanceError } from '../../src/contract/failures.js';
import { collect } from '../../src/storage/store.js';
import * as support from './support/index.js';
import { ensurePylance } from './support/programs.js';
import { failure, resolverFor, scratchFolder, uniqueName } from './support/resolver.js';

const { answer, catalogError, dirProperties, editJson, loseReply } = support;
const minio = await support.startMinio();
const storeProxy = await support.startProxy(minio.url);
const served = dirProperties(`${minio.root}/served`, minio.options());
const server = await support.startRestCatalog(served);
const proxy = await support.startProxy(server.url);

afterEach(() => {
  vi.useRealTimers();
  proxy.reset();
  storeProxy.reset();
});
afterAll(() => Promise.all([proxy, server, storeProxy, minio].map((service) => service.stop())));

type CatalogConfig = NonNullable<LanceConfig['catalogs']>[string];
const rest = (properties = {}): CatalogConfig => ({ impl: 'rest', properties: { uri: proxy.url, ...properties } });
const worker = (c: CatalogConfig, config: LanceConfig = {}) => resolverFor({ catalogs: { c }, ...config });
const ref = (...id: string[]) => ({ catalog: 'c', id });
const native = ({ root, ...extraProperties }: Record<string, string>) =>
  connectNamespace('dir', { root: root!, extraProperties });
const create = (db: Connection, id: string[]) => db.createTable(id.at(-1)!, [{ n: 1 }], id.slice(0, -1));
const calls = (action: string) => proxy.requests.filter((line) => line.includes(`/${action}?`)).length;

const dir = (properties: Record<string, string>) => ({
  config: { impl: 'dir', properties } as CatalogConfig,
  properties,
});
const CATALOGS = {
  'dir on a disk': () => dir({ root: join(scratchFolder(), 'a b%20ü') }),
  'dir on S3': () => dir(dirProperties(`${minio.root}/${uniqueName()} 100%25`, minio.options())),
  rest: () => ({ config: rest(), properties: served }),
};

describe.each(Object.entries(CATALOGS))('%s', (_, catalog) => {
  describe.each([
    ['in the root', 0],
    ['two levels down', 2],
  ])('a table %s', (_, depth) => {
    async function setUp() {
      const { config, properties } = catalog();
      const db = await native(properties);
      const namespace = Array.from({ length: depth }, uniqueName);
      for (let level = 1; level <= depth; level++) await db.createNamespace(namespace.slice(0, level));
      const name = uniqueName();
      const isListed = async () => (await (await native(properties)).tableNames(namespace)).includes(name);
      return { config, db, namespace, name, table: ref(...namespace, name), isListed, resolver: worker(config) };
    }

    test('is found where LanceDB made it, until it is dropped', async () => {
      const { db, table, name, namespace, resolver } = await setUp();
      await expect(resolver.table(table)).rejects.toMatchObject(failure('TableNotFound'));
      await create(db, table.id);
      const { store } = await resolver.table(table);
      expect(await collect(store.names('data'))).toHaveLength(1);
      await db.dropTable(name, namespace);
      await expect(resolver.table(table, { pinnedUri: store.uri, fresh: true })).rejects.toMatchObject(
        failure('JobLost'),
      );
    });

    test('that racing jobs declare has one location, which LanceDB can write', async () => {
      const { config, db, table } = await setUp();
      const jobs = ['a', 'b', 'c', 'a'].map((declareFor) => worker(config).table(table, { declareFor }));
      const stores = (await Promise.all(jobs)).map(({ store }) => store);
      expect(new Set(stores.map(({ uri }) => uri)).size).toBe(1);
      await create(db, table.id);
      expect(await collect(stores[0]!.names('data'))).toHaveLength(1);
    });

    test('is deregistered only by the job that declared it, and only while it is empty', async () => {
      const { config, table, resolver, isListed } = await setUp();
      const { store } = await resolver.table(table, { declareFor: 'first' });
      await resolver.table(table, { declareFor: 'second' });
      await resolver.undeclare(table, 'second');
      await store.put('_staging/second/plan', Uint8Array.of(1));
      await resolver.undeclare(table, 'first');
      expect(await isListed()).toBe(true);

      await store.deleteFolder('_staging/second');
      await worker(config).undeclare(table, 'first');
      expect(await isListed()).toBe(false);
      expect(await collect(store.walk(''))).toEqual([]);
      await resolver.table(table, { declareFor: 'third' });
      expect(await isListed()).toBe(true);
    });
  });

  test('a table that was made again elsewhere fails the job', async () => {
    const { config, properties } = catalog();
    const [db, table] = [await native(properties), ref(uniqueName(), 't')];
    await db.createNamespace(table.id.slice(0, 1));
    await create(db, table.id);
    const pinnedUri = (await worker(config).table(table)).store.uri;
    await db.dropTable('t', table.id.slice(0, 1));
    await create(db, table.id);
    await expect(worker(config).table(table, { pinnedUri })).rejects.toMatchObject(failure('JobLost'));
  });

  test('a namespace lists the tables below it that hold data', async () => {
    const { config, properties } = catalog();
    const [db, top, resolver] = [await native(properties), uniqueName(), worker(config)];
    for (const path of [[top], [top, 'in ner'], [`${top}2`]]) await db.createNamespace(path);
    const ids = [
      [top, 'a'],
      [top, 'b'],
      [top, 'in ner', 'c'],
    ];
    for (const id of [...ids, [`${top}2`, 'd'], [top + 'e']]) await create(db, id);
    await resolver.table(ref(top, 'declared'), { declareFor: 'job' });
    const list = (...namespace: string[]) => collect(resolver.tables({ catalog: 'c', namespace }));
    expect(await list(top)).toEqual(ids.map((id) => ref(...id)));
    expect(await list()).toEqual(expect.arrayContaining([ref(top + 'e'), ref(top, 'in ner', 'c')]));
    await expect(list('typo')).rejects.toMatchObject(failure('InvalidInput', /typo/));
  });
});

describe('dir', () => {
  /** Runs Python with pylance on a catalog that has the tables `t` and `a.t`. */
  async function editedBy(script: string) {
    const root = scratchFolder();
    const db = await native({ root });
    await db.createNamespace(['a']);
    for (const id of [['t'], ['a', 't']]) await create(db, id);
    execFileSync(await ensurePylance(), [
      '-c',
      `import lance, lance.namespace, sys; root = sys.argv[1]; ${script}`,
      root,
    ]);
    return root;
  }
  const withMetadata = async (key: string, value: string) =>
    worker(
      dir({ root: await editedBy(`lance.dataset(root + '/__manifest').update_metadata({'${key}': '${value}'})`) })
        .config,
    );

  test.each([
    ['table_version_management', 'true'],
    ['lance.namespace.manifest.reader_feature_flags', '1'],
  ])('a catalog whose manifest has %s is refused', async (key, value) => {
    const resolver = await withMetadata(key, value);
    for (const table of [ref('t'), ref('a', 't')]) {
      await expect(resolver.table(table)).rejects.toMatchObject(failure('UnsupportedTable', new RegExp(key)));
    }
  });

  test('a manifest with an unknown writer flag is read and not written', async () => {
    const resolver = await withMetadata('lance.namespace.manifest.writer_feature_flags', '1');
    expect((await resolver.table(ref('a', 't'))).store.uri).toMatch(/_a\$t$/);
    await expect(resolver.table(ref('a', 'new'), { declareFor: 'job' })).rejects.toMatchObject(
      failure('UnsupportedTable', /writer_feature_flags/),
    );
  });

  test.each(['false', 'true'])(
    'registered tables are listed and found as by LanceDB, with migration %s',
    async (on) => {
      const root = await editedBy(
        `import shutil, lance_namespace as n; [shutil.copytree(root + '/t.lance', root + to) for to in ('/x.lance', '/y')]; ` +
          `[lance.namespace.DirectoryNamespace(root=root).register_table(n.RegisterTableRequest(id=id, location=at)) ` +
          `for id, at in ((['alias'], 'x.lance'), (['a', 'y'], 'y/'))]`,
      );
      const { config, properties } = dir({ root, dir_listing_to_manifest_migration_enabled: on });
      const listed = await collect(worker(config).tables({ catalog: 'c', namespace: [] }));
      const inRoot = (await (await native(properties)).tableNames()).map((name) => ref(name));
      expect(listed).toEqual([ref('a', 't'), ref('a', 'y'), ...inRoot]);
      for (const table of listed) await worker(config).table(table);
    },
  );

  test.each([{ manifest_enabled: 'false' }, { dir_listing_enabled: 'false' }, { commit_retries: '0' }])(
    'with %o agrees with LanceDB',
    async (setting) => {
      const { config, properties } = dir({ root: scratchFolder(), ...setting } as Record<string, string>);
      const resolver = worker(config);
      const declared = [];
      for (const name of ['a', 'b', 'c']) declared.push(await resolver.table(ref(name), { declareFor: 'job' }));
      await resolver.undeclare(ref('b'), 'job');
      const db = await native(properties);
      expect(await db.tableNames()).toEqual(['a', 'c']);
      await create(db, ['a']);
      expect(await collect(declared[0]!.store.names('data'))).toHaveLength(1);
    },
  );

  test('creates the namespaces of a new table, and refuses names that Lance would mangle', async () => {
    const { config, properties } = dir({ root: scratchFolder() });
    await worker(config).table(ref('a', 'b', 't'), { declareFor: 'job' });
    expect((await (await native(properties)).listNamespaces(['a'])).namespaces).toEqual(['b']);
    await expect(worker(config).table(ref('ünï'), { declareFor: 'job' })).rejects.toMatchObject(
      failure('InvalidInput', /ASCII/),
    );
  });
});

describe('rest', () => {
  async function existing() {
    const table = ref(uniqueName());
    const { store } = await worker(rest()).table(table, { declareFor: 'job' });
    proxy.reset();
    return { table, pinnedUri: store.uri };
  }

  test.each([
    ['throttling', catalogError(429, 21)],
    ['an outage', catalogError(503, 17)],
    ["a gateway's error page", answer(502, '<html>')],
    ['a concurrent modification', catalogError(409, 14)],
    ['a lost reply', loseReply],
  ])('after %s, a declaration starts again with a describe', async (_, fault) => {
    proxy.inject(/declare\?/, fault, 1);
    await worker(rest()).table(ref(uniqueName()), { declareFor: 'job' });
    expect(proxy.requests.slice(0, 3).map((line) => /(\w+)\?/.exec(line)![1])).toEqual([
      'describe',
      'declare',
      'describe',
    ]);
  });

  test.each([
    ['invalid input', catalogError(400, 13), 'InvalidInput'],
    ['a table in an invalid state', catalogError(409, 19), 'InvalidInput'],
    ['denied permission', catalogError(403, 15), 'PermissionDenied'],
    ['a missing login', answer(401), 'PermissionDenied'],
    ['a 404 from a wrong address', answer(404, 'Not Found'), 'InvalidInput'],
    ['a page that is not a catalog', answer(200, '<html>'), 'InvalidInput'],
    ['a long Retry-After', catalogError(429, 21, { 'retry-after': '60' }), 'Unavailable'],
  ])('%s is reported at once, and nothing is declared', async (_, fault, type) => {
    proxy.inject(/./, fault);
    await expect(worker(rest()).table(ref('t'), { declareFor: 'job' })).rejects.toMatchObject(failure(type));
    expect(proxy.requests).toHaveLength(1);
  });

  test('a job knows its declaration by its properties when the reply was lost', async () => {
    const [resolver, table] = [worker(rest()), ref(uniqueName(), 't')];
    await (await native(served)).createNamespace(table.id.slice(0, 1));
    proxy.inject(/declare\?/, loseReply, 1);
    await resolver.table(table, { declareFor: 'job' });
    await resolver.undeclare(table, 'job');
    await expect(resolver.table(table)).rejects.toMatchObject(failure('TableNotFound'));
  });

  test('a rival that stages while a job deregisters is stopped before it commits', async () => {
    const [resolver, table] = [worker(rest()), ref(uniqueName(), 't')];
    await (await native(served)).createNamespace(table.id.slice(0, 1));
    const rival = await resolver.table(table, { declareFor: 'failing' });
    let meanwhile: unknown;
    // The rival's clock is ahead of the store's.
    vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 600_000 });
    proxy.inject(/deregister\?/, async (request, forward) => {
      await rival.store.put('_staging/rival/plan', Uint8Array.of(1));
      meanwhile = await resolver.assertDeclared(table, rival).catch((error) => error);
      return forward(request);
    });
    await resolver.undeclare(table, 'failing');
    expect(meanwhile).toMatchObject(failure('Unavailable', /deregistering/));
    await expect(resolver.assertDeclared(table, rival)).rejects.toMatchObject(failure('JobLost'));
  });

  test('a declaration at a refused location is taken back', async () => {
    proxy.inject(
      /declare\?/,
      editJson((reply) => ({ ...reply, location: 's3+ddb://lake/t' })),
    );
    await expect(worker(rest()).table(ref(uniqueName()), { declareFor: 'job' })).rejects.toMatchObject(
      failure('UnsupportedTable'),
    );
    expect(calls('deregister')).toBe(1);
  });

  async function withManagedVersions() {
    const { table } = await existing();
    proxy.inject(
      /describe\?/,
      editJson((reply) => ({ ...reply, managed_versioning: true })),
    );
    return worker(rest()).table(table);
  }

  test('a version that the catalog knows only by its staged name gets its final name', async () => {
    const { store, managedVersions } = await withManagedVersions();
    const versions: object[] = [];
    proxy.inject(/version\/create/, async ({ body }) => void versions.push(JSON.parse(String(body))));
    proxy.inject(/version\/list/, async () => ({ status: 200, body: JSON.stringify({ versions }) }));
    const path = '_versions/18446744073709551614.manifest';

    await expect(managedVersions!.create(1, path, Uint8Array.of(7))).rejects.toMatchObject(failure('Unavailable'));
    expect(versions).toMatchObject([
      { naming_scheme: 'V2', manifest_path: expect.stringMatching(/^served\/t\w+\.lance\/_versions/) },
    ]);
    expect(await managedVersions!.latest()).toEqual({ version: 1, path });
    expect([...(await store.get(path))!]).toEqual([7]);
  });

  test('a refusal after the catalog has recorded a version does not pass for a failed commit', async () => {
    const { store, managedVersions } = await withManagedVersions();
    proxy.inject(/version\/create/, answer(200, '{}'));
    vi.spyOn(store, 'putIfAbsent').mockRejectedValue(new LanceError('StorageFull', 'No space is left.'));
    await expect(managedVersions!.create(9, '_versions/9.manifest', Uint8Array.of(7))).rejects.toMatchObject(
      failure('Unavailable', /could not be confirmed: No space/),
    );
  });

  test('a staged manifest stays when the catalog records it and still answers with a conflict', async () => {
    const { store, managedVersions } = await withManagedVersions();
    const versions: object[] = [];
    proxy.inject(/version\/create/, (request, forward) => {
      if (versions.length === 0) versions.push(JSON.parse(String(request.body)));
      return catalogError(409, 14)(request, forward);
    });
    proxy.inject(/version\/list/, async () => ({ status: 200, body: JSON.stringify({ versions }) }));
    const path = '_versions/18446744073709551614.manifest';
    for (const content of [7, 8]) await managedVersions!.create(1, path, Uint8Array.of(content));
    const contents = (await collect(store.walk('_versions'))).map(async ({ path }) => (await store.get(path))![0]);
    expect(await Promise.all(contents)).toEqual([7, 7]);
  });

  test('a table is declared in a catalog that refuses properties', async () => {
    const plain = await support.startRestCatalog({ root: scratchFolder(), manifest_enabled: 'false' });
    onTestFinished(plain.stop);
    const { store } = await worker(rest({ uri: plain.url })).table(ref('t'), { declareFor: 'job' });
    expect(store.uri).toMatch(/t\.lance$/);
  });

  test('a listing that holds the whole ids of deeper tables gives each table once', async () => {
    const page = (body: object) => answer(200, JSON.stringify(body));
    proxy.inject(/./, page({ namespaces: [] }));
    proxy.inject(/namespace\/s\/list/, page({ namespaces: ['in'] }));
    proxy.inject(/namespace\/s\/table\/list/, page({ tables: ['s$a', 's$in$b'] }));
    proxy.inject(/namespace\/s%24in\/table\/list/, page({ tables: ['s$in$b'] }));
    expect(await collect(worker(rest()).tables({ catalog: 'c', namespace: ['s'] }))).toEqual([
      ref('s', 'a'),
      ref('s', 'in', 'b'),
    ]);
  });

  test('the delimiter and the headers are sent', async () => {
    const authorized = proxy.inject(({ headers }) => headers['x-api-key'] === 'key', catalogError(404, 4));
    const resolver = worker(rest({ delimiter: '::', 'headers.x-api-key': 'key' }));
    await expect(resolver.table(ref('a b', 'c$d'))).rejects.toMatchObject(failure('TableNotFound'));
    expect([authorized.hits, proxy.requests]).toEqual([
      1,
      ['POST /v1/table/a%20b%3A%3Ac%24d/describe?delimiter=%3A%3A'],
    ]);
  });

  test('listings follow pages, below a root that refuses to list tables', async () => {
    const page = (body: object) => answer(200, JSON.stringify(body));
    proxy.inject(/./, catalogError(400, 13));
    proxy.inject(/namespace\/%24\/list/, page({ namespaces: ['s'] }));
    proxy.inject(/namespace\/s\/table\/list/, page({ tables: ['b'], page_token: 'next' }));
    proxy.inject(/page_token=next/, page({ tables: ['s$a'], page_token: '' }));
    expect(await collect(worker(rest()).tables({ catalog: 'c', namespace: [] }))).toEqual([
      ref('s', 'a'),
      ref('s', 'b'),
    ]);
  });

  test('TLS uses the configured authority and client certificate', async () => {
    const [key, cert] = ['key', 'cert'].map((name) => join(scratchFolder(), name)) as [string, string];
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=catalog'.split(' ');
    execFileSync('openssl', [...request, '-keyout', key, '-out', cert], { stdio: 'ignore' });
    const pem = { key: readFileSync(key), cert: readFileSync(cert), ca: readFileSync(cert), requestCert: true };
    const tls = createServer(pem, (_, reply) => reply.writeHead(404).end('{"code":4}')).listen(0, '127.0.0.1');
    onTestFinished(() => void tls.close());
    await once(tls, 'listening');
    const uri = `https://127.0.0.1:${(tls.address() as AddressInfo).port}`;
    const describeWith = (properties: object) =>
      worker(rest({ uri, 'tls.cert_file': cert, 'tls.key_file': key, ...properties })).table(ref('t'));

    await expect(describeWith({})).rejects.toMatchObject(failure('InvalidInput', /self.signed/));
    await expect(describeWith({ 'tls.ssl_ca_cert': cert })).rejects.toMatchObject(failure('InvalidInput', /Hostname/));
    await expect(describeWith({ 'tls.ssl_ca_cert': cert, 'tls.assert_hostname': 'false' })).rejects.toMatchObject(
      failure('TableNotFound'),
    );
  });

  describe('vended credentials', () => {
    const MINUTE = 60_000;
    async function setUp(lifetimeMs?: number) {
      const { table, pinnedUri } = await existing();
      vi.useFakeTimers({ toFake: ['Date'] });
      const vending = support.vendCredentials(proxy, storeProxy, minio, lifetimeMs);
      const wrong = { access_key_id: 'configured', secret_access_key: 'configured', session_token: 'configured' };
      const resolver = worker(rest(), { storage: { [minio.root]: wrong } });
      const task = async () => (await resolver.table(table, { pinnedUri })).store;
      const tasks = () =>
        Promise.all(Array.from({ length: 20 }, async () => (await task()).put('a', Uint8Array.of(1))));
      return { vending, resolver, task, tasks };
    }
    const pass = (ms: number) => vi.setSystemTime(Date.now() + ms);

    test('win over configured ones, are shared by tasks, and are renewed before they expire', async () => {
      const { vending, resolver, tasks } = await setUp(4 * MINUTE);
      await tasks();
      pass(MINUTE);
      await tasks();
      expect(calls('describe')).toBe(1);
      pass(2 * MINUTE);
      await tasks();
      expect([calls('describe'), vending.refusals.hits]).toEqual([2, 0]);
      expect(resolver.redact(vending.secrets.join(''))).toBe('[redacted]'.repeat(6));
    });

    test('are renewed by one call after a rejection', async () => {
      const { vending, tasks } = await setUp();
      await tasks();
      vending.revoke();
      await tasks();
      expect(calls('describe')).toBe(2);
    });

    test('are used through an outage of the catalog while they last', async () => {
      const { tasks } = await setUp(4 * MINUTE);
      await tasks();
      pass(3 * MINUTE);
      proxy.inject(/./, catalogError(503, 17, { 'retry-after': '60' }));
      await tasks();
      pass(2 * MINUTE);
      await expect(tasks()).rejects.toMatchObject(failure('Unavailable'));
    });

    test('that LanceDB fails with are renewed each time they have lapsed, and only then', async () => {
      const { task, vending } = await setUp();
      const renewed = [];
      for (const lapses of [false, true, true, true, true, false]) {
        const store = await task();
        await store.lanceOptions();
        if (lapses) vending.revoke();
        renewed.push(await store.renewLapsedCredentials());
      }
      expect([renewed, calls('describe')]).toEqual([[false, true, true, true, true, false], 5]);
    });

    test('that lack the right fail for good', async () => {
      const { task } = await setUp();
      storeProxy.inject(/./, support.s3Error(403, 'AccessDenied'));
      await expect((await task()).get('a')).rejects.toMatchObject(failure('PermissionDenied'));
    });

    test('are not needed by a worker with its own, whose tasks never call the catalog', async () => {
      const { table, pinnedUri } = await existing();
      const resolver = worker({ ...rest(), ownCredentials: true }, { storage: { [minio.root]: minio.options() } });
      await (await resolver.table(table, { pinnedUri })).store.put('a', Uint8Array.of(1));
      expect(proxy.requests).toEqual([]);
    });
  });
});
