import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { DefaultLogger } from '@temporalio/worker';
import { Binary, Table, tableToIPC, vectorFromArray } from 'apache-arrow';
import { afterAll, afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { LocalStore } from '../../dist/storage/local.js';
import { collect } from '../../src/storage/store.js';
import { failureOf, useLance } from '../support/harness.js';
import { rows } from '../support/tables.js';
import { idsIn, newRows, range } from './support/behaviour.js';
import * as support from './support/index.js';
import { bucketPlace, catalogPlace, type Place } from './support/places.js';
import { failure, resolverFor, uniqueName } from './support/resolver.js';

const { catalogError, loseReply, s3Error } = support;
const minio = await support.startMinio();
const onMinio = (folder: string) => support.dirProperties(`${minio.root}/${folder}`, minio.options());
const server = await support.startRestCatalog({ ...onMinio('rest'), table_version_tracking_enabled: 'true' });
const [store, catalog] = await Promise.all([support.startProxy(minio.url), support.startProxy(server.url)]);

afterEach(() => {
  store.reset();
  catalog.reset();
});
afterAll(() => Promise.all([store, catalog, server, minio].map((service) => service.stop())));

const INDEX_IN_FOUR_TASKS = { column: 'id', type: 'btree', segmentRows: 100 };
const MANIFEST_STAGED = /^PUT .*\.manifest-/;
const MANIFEST_PUT = /^PUT (?!.*_staging).*_versions\/\d+\.manifest\?/;
const storedThenFailed: support.Fault = async (request, forward) => {
  await forward(request);
  return s3Error(500, 'InternalError')(request, forward);
};

/** Each of these makes version 5 of the sample table. */
const COMMITS = [
  ['write', { mode: 'append', ...newRows(400) }, range(0, 430)],
  ['overwriteWhere', { predicate: 'id >= 300', ...newRows(300) }, range(0, 330)],
  ['compact', {}, range(0, 400)],
] as const;

function commitsOnce(env: ReturnType<typeof useLance>, place: Place, inject: () => { hits: number }) {
  test.each(COMMITS)('%s commits once', async (operation, input, ids) => {
    const name = uniqueName();
    const table = await place.make(name);
    const fault = inject();
    const { changed, versionAfter } = await env.lance[operation]({ table, ...input } as never);
    expect([changed, fault.hits > 0]).toEqual([true, true]);
    const versions = await (await place.open(name)).listVersions();
    expect(versions.map(({ version }) => version)).toEqual(range(1, versionAfter + 1));
    expect(versionAfter).toBe(5);
    expect(await idsIn(place.open(name))).toEqual(ids);
  });
}

describe('on S3', () => {
  const place = bucketPlace(minio, store.url);
  const env = useLance(place.config);

  describe('when the manifest is stored and the answer is an error', () =>
    commitsOnce(env, place, () => store.inject(MANIFEST_PUT, storedThenFailed, 1)));

  describe('when every seventh request is throttled', () =>
    commitsOnce(env, place, () => store.inject(() => store.requests.length % 7 === 0, s3Error(503, 'SlowDown'))));

  test.each([
    [1, false],
    [70, true],
  ])('%i MB are written, and compacted, in a view in the store: %s', async (megabytes, inStore) => {
    const [name, uri] = [uniqueName(), join(env.folder, uniqueName())];
    const table = place.ref(name);
    const bodies = range(0, 10 * megabytes).map(() => randomBytes(105_000));
    writeFileSync(uri, tableToIPC(new Table({ body: vectorFromArray(bodies, new Binary()) }), 'file'));
    const sizes = { rowsPerFragment: bodies.length / 2, bytesPerFragment: '64MB' };
    const jobs = [
      () => env.lance.write({ table, mode: 'create', sources: [{ uri }], ...sizes }),
      () => env.lance.compact({ table }),
    ];
    for (const job of jobs) {
      store.reset();
      expect(await job()).toMatchObject({ changed: true });
      expect(store.requests.some((line) => /^PUT .*view\.lance\/_versions/.test(line))).toBe(inStore);
    }
    const stored = await (await place.open(name)).query().toArray();
    expect(Buffer.concat(stored.map(({ body }) => body)).equals(Buffer.concat(bodies))).toBe(true);
  });

  test('a job with nothing to do lists one page and writes nothing', async () => {
    const table = await place.make(uniqueName());
    expect(await env.lance.optimizeIndices({ table })).toMatchObject({ changed: false });
    expect(store.requests.filter((line) => !line.startsWith('GET') || line.includes('list-type'))).toEqual([
      expect.stringMatching(/delimiter=.*_versions/),
    ]);
  });
});

describe('on a store that ignores put-if-absent', async () => {
  const careless = await support.startProxy(minio.url);
  afterAll(careless.stop);
  const place = bucketPlace(minio, careless.url);
  const env = useLance(place.config);

  test('nothing is committed', async () => {
    const name = uniqueName();
    const table = await place.make(name);
    careless.inject(/^PUT/, (request, forward) =>
      forward(request).then((reply) => (reply.status === 412 ? { status: 200 } : reply)),
    );
    await expect(env.lance.write({ table, mode: 'append', ...newRows(400) })).rejects.toMatchObject(
      failure('UnsupportedTable', /put-if-absent/),
    );
    expect(await (await place.open(name)).version()).toBe(4);
  });
});

describe('through a REST catalog that vends credentials and manages versions', async () => {
  const apiKey = 'catalog-api-key';
  const properties = { uri: catalog.url, 'headers.x-api-key': apiKey };
  const place = await catalogPlace({ impl: 'rest', properties }, ['sales'], { files: '', native: { uri: server.url } });
  const env = useLance(place.config);
  const describes = () => catalog.requests.filter((line) => line.includes('/describe?')).length;
  const VERSION_CREATE = /version\/create/;
  let vending: support.Vending;
  beforeEach(() => void (vending = support.vendCredentials(catalog, store, minio)));

  describe('when the reply to CreateTableVersion is lost', () =>
    commitsOnce(env, place, () => catalog.inject(VERSION_CREATE, loseReply, 1)));

  describe('when a gateway repeats CreateTableVersion and passes on a conflict', () => {
    const repeated: support.Fault = (request, forward) =>
      forward(request).then(() => catalogError(409, 14)(request, forward));
    commitsOnce(env, place, () => catalog.inject(VERSION_CREATE, repeated, 1));
  });

  describe('when CreateTableVersion is throttled', () =>
    commitsOnce(env, place, () => catalog.inject(VERSION_CREATE, catalogError(429, 21, { 'retry-after': '1' }), 1)));

  test('a table whose versions the catalog has not recorded is not taken for missing', async () => {
    const name = uniqueName();
    const table = await place.make(name);
    const unrecorded = catalog.inject(/version\/list/, support.answer(200, JSON.stringify({ versions: [] })));
    expect(await env.lance.write({ table, mode: 'append', ...newRows(400) })).toMatchObject({ versionAfter: 5 });
    await expect(env.lance.write({ table, mode: 'create', ...newRows(500) })).rejects.toMatchObject(
      failure('TableExists'),
    );
    expect(unrecorded.hits).toBeGreaterThan(0);
  });

  test('a commit that loses to LanceDB is rebased', async () => {
    const name = uniqueName();
    const table = await place.make(name);
    const overtaken: support.Fault = async (request, forward) => {
      await (await place.open(name)).add(rows(430, 5));
      return forward(request);
    };
    catalog.inject(VERSION_CREATE, overtaken, 1);
    const result = await env.lance.write({ table, mode: 'append', ...newRows(400) });
    expect(result).toMatchObject({ versionAfter: 6, conflicts: 1 });
    expect(await idsIn(place.open(name))).toEqual(range(0, 435));
  });

  test('the catalog is not asked once a task', async () => {
    const table = await place.make(uniqueName());
    const job = await env.lance.start.createIndex({ table, ...INDEX_IN_FOUR_TASKS });
    await job.result();
    expect((await env.events(job.id, 'activityTaskCompleted')).length).toBeGreaterThanOrEqual(6);
    expect(describes()).toBeLessThanOrEqual(3);
  });

  test('a job outlives credentials that lapse in our hands and in those of LanceDB', async () => {
    const name = uniqueName();
    const table = await place.make(name);
    env.before('lance.task', () => vending.revoke());
    const lapse: support.Fault = (request, forward) => (
      vending.revoke(),
      s3Error(400, 'ExpiredToken')(request, forward)
    );
    const inLanceDb = store.inject(({ url }) => /\/data\/[^?]*$/.test(url), lapse, 1);
    await env.lance.createIndex({ table, ...INDEX_IN_FOUR_TASKS });
    expect([vending.refusals.hits > 0, inLanceDb.hits]).toEqual([true, 1]);
    expect(await (await place.open(name)).indexStats('id_idx')).toMatchObject({ numIndexedRows: 400 });
  });

  test('a create whose declaration is not acknowledged succeeds', async () => {
    const name = uniqueName();
    catalog.inject(/declare\?/, loseReply, 1);
    await env.lance.write({ table: place.ref(name), mode: 'create', ...newRows(0) });
    expect(await idsIn(place.open(name))).toEqual(range(0, 30));
  });

  test('no secret reaches history, logs, errors or staging, even from a store that echoes it', async () => {
    const logged = vi.spyOn(DefaultLogger.prototype, 'log');
    const table = await place.make(uniqueName());
    const { store: files } = await resolverFor({ catalogs: { c: { impl: 'dir', properties: onMinio('rest') } } }).table(
      table,
    );
    const seen: unknown[] = [];
    const echo: support.Fault = (request, forward) =>
      support.answer(
        403,
        `<Error><Code>AccessDenied</Code><Message>${vending.secrets.slice(-3).join(' ')}</Message></Error>`,
      )(request, forward);

    // LanceDB is refused in the first job, and our own client in the second.
    for (const refused of [/^GET .*\/data\/[^?]*$/, MANIFEST_STAGED]) {
      const rule = store.inject(refused, async (request, forward) => {
        for (const { path } of await collect(files.walk('_staging')))
          seen.push(Buffer.from((await files.get(path)) ?? []).toString());
        return echo(request, forward);
      });
      const job = await env.lance.start.overwriteWhere({ table, predicate: 'id >= 300', ...newRows(400) });
      const error = await failureOf(job.result());
      expect(error).toMatchObject(failure('PermissionDenied', /\[redacted\]/));
      const history = await env.client.workflow.getHandle(job.id).fetchHistory();
      seen.push(error, JSON.stringify(history), payloadsOf(history));
      Object.assign(rule, { times: 0 });
    }
    const text = inspect([seen, logged.mock.calls], { depth: 20, maxStringLength: null, maxArrayLength: null });
    expect(text).toContain('Activity failed');
    expect([apiKey, ...vending.secrets].filter((secret) => text.includes(secret))).toEqual([]);
  });
});

/** The text of every payload, which JSON shows in base64. */
function payloadsOf(value: unknown): string[] {
  if (value instanceof Uint8Array) return [Buffer.from(value).toString()];
  return value && typeof value === 'object' ? Object.values(value).flatMap(payloadsOf) : [];
}

describe.each([
  ['the root of a dir catalog on a disk', (root: string) => [{ impl: 'dir', properties: { root } }, []]],
  ['a namespace of a dir catalog on S3', () => [{ impl: 'dir', properties: onMinio('busy') }, ['sales']]],
  ['a REST catalog', () => [{ impl: 'rest', properties: { uri: server.url } }, ['busy']]],
] as [string, (root: string) => [never, string[]]][])('in %s', (_, where) => {
  let place: Place;
  const env = useLance(async ({ folder }) => (place = await catalogPlace(...where(folder), { files: '' })).config);
  const write = (name: string, mode: 'create' | 'overwrite', from: number) =>
    env.lance.write({ table: place.ref(name), mode, sources: [{ rows: rows(from, 3) }] });
  const outcome = (job: Promise<unknown>) =>
    job.then(
      () => 'done',
      (error) => error.type ?? error.message,
    );

  test('a table that is dropped and made again fails the job and keeps its new rows', async () => {
    const name = uniqueName();
    const table = await place.make(name);
    env.before('lance.commit', () => place.drop(name).then(() => place.make(name)));
    await expect(env.lance.createIndex({ table, ...INDEX_IN_FOUR_TASKS })).rejects.toMatchObject(failure('JobLost'));
    expect(await (await place.open(name)).version()).toBe(4);
    expect(await idsIn(place.open(name))).toEqual(range(0, 400));
  });

  test('of 16 creates of one table, one wins and its rows stay', async () => {
    const name = uniqueName();
    const outcomes = await Promise.all(range(0, 16).map((n) => outcome(write(name, 'create', n * 10))));
    expect(outcomes.toSorted()).toEqual([...Array(15).fill('TableExists'), 'done']);
    const from = outcomes.indexOf('done') * 10;
    expect(await idsIn(place.open(name))).toEqual(range(from, from + 3));
  });

  test('16 overwrites of a missing table all commit', async () => {
    const name = uniqueName();
    const results = await Promise.all(range(0, 16).map((n) => write(name, 'overwrite', n * 10)));
    const versions = results.map(({ versionAfter }) => versionAfter);
    expect(versions.toSorted((a, b) => a - b)).toEqual(range(1, 17));
    const from = versions.indexOf(16) * 10;
    expect(await idsIn(place.open(name))).toEqual(range(from, from + 3));
  });

  test('16 creates, overwrites and drops at once lose nothing and leave no broken table', async () => {
    const names = (count: number) => range(0, count).map(uniqueName);
    const [created, overwritten, dropped] = [names(4), names(4), names(4)];
    // In a root, any folder is a table, so a commit in the midst of a drop can leave one behind, as Lance's own can.
    const contested = names(where('')[1].length > 0 ? 2 : 0);
    await Promise.all([...dropped, ...contested].map((name) => write(name, 'create', 0)));
    await Promise.all([
      ...created.map((name) => write(name, 'create', 10)),
      ...overwritten.map((name) => write(name, 'overwrite', 10)),
      ...dropped.map(place.drop),
      ...contested.flatMap((name) => [outcome(write(name, 'overwrite', 10)), place.drop(name)]),
    ]);

    const listed = await place.names();
    expect(dropped.filter((name) => listed.includes(name))).toEqual([]);
    for (const name of [...created, ...overwritten, ...contested.filter((name) => listed.includes(name))]) {
      expect([listed.includes(name), await idsIn(place.open(name))]).toEqual([true, [10, 11, 12]]);
    }
  });
});

describe('in the root of a dir catalog on a disk', () => {
  let place: Place;
  const env = useLance(
    async ({ folder: root }) =>
      (place = await catalogPlace({ impl: 'dir', properties: { root } }, [], { files: '' })).config,
  );

  test('a job that goes on writing after a drop leaves no table behind', async () => {
    const name = uniqueName();
    const table = await place.make(name);
    const { put } = LocalStore.prototype;
    let dropping: Promise<void> | undefined;
    vi.spyOn(LocalStore.prototype, 'put').mockImplementation(async function (path, bytes) {
      await (dropping ??= place.drop(name));
      return put.call(this, path, bytes);
    });
    await failureOf(env.lance.write({ table, mode: 'append', ...newRows(400) }));
    expect(await place.names()).not.toContain(name);
  });
});
