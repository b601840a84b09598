import { existsSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { connect } from '@lancedb/lancedb';
import { expect, onTestFinished, test, vi } from 'vitest';
import { seenFrom } from '../dist/activities/clone/shallow.js';
import { LocalStore } from '../dist/storage/local.js';
import { expectFullCoverage, expectRightAnswers } from './support/answers.js';
import { aroundManifestPut, failureOf, raceCommit, useLance } from './support/harness.js';
import {
  expectNoStrays,
  filesOf,
  idsOf,
  latestOf,
  makeTable,
  open,
  rewriteLatest,
  rows,
  rowsOf,
  versionsOf,
} from './support/tables.js';

const env = useLance();
const clean = (table: { uri: string }) => env.lance.cleanup({ table, olderThan: 0 });
const holdsOn = async (table: { uri: string }) => (await env.lance.inspect({ table })).clones;

async function pair(options = {}) {
  const [table, target] = [{ uri: env.newUri() }, { uri: env.newUri() }];
  return { table, target, native: await makeTable(table.uri, options) };
}

test('it clones the latest version, a version or a tag without copying data, and the tables then differ', async () => {
  const { table, target, native } = await pair();
  await (await native.tags()).create('early', 2);
  expect(await env.lance.clone({ table, target, dryRun: true })).toMatchObject({ changed: false, sourceVersion: 5 });
  expect([existsSync(target.uri), await holdsOn(table)]).toEqual([false, []]);
  for (const [choice, count] of [
    [{}, 200],
    [{ version: 3 }, 100],
    [{ tag: 'early' }, 50],
  ] as const) {
    const uri = env.newUri();
    expect(await env.lance.clone({ table, target: { uri }, ...choice })).toMatchObject({
      changed: true,
      versionAfter: 1,
    });
    expect(existsSync(join(uri, 'data'))).toBe(false);
    await (await open(uri)).add(rows(500, 1));
    expect(await idsOf(uri)).toHaveLength(count + 1);
  }
  expect(await idsOf(table.uri)).toHaveLength(200);
});

test('wrong input is refused, and leaves neither a table nor a hold', async () => {
  const { table, target } = await pair();
  const other = (await pair()).table;
  for (const [input, type, message] of [
    [{ version: 9 }, 'InvalidInput', /no version 9.*latest is 5/],
    [{ tag: 'x' }, 'InvalidInput', /no tag "x"/],
    [{ tag: 'x', version: 1 }, 'InvalidInput', /either/],
    [{ target: table }, 'InvalidInput', /apart/],
    [{ target: { uri: `${table.uri}/data/c.lance` } }, 'InvalidInput', /apart/],
    [{ target: other }, 'TableExists', /another table/],
    [{ table: { uri: env.newUri() } }, 'TableNotFound', /no Lance table/],
  ] as const) {
    const failure = await failureOf(env.lance.clone({ table, target, ...input }));
    expect([failure.type, failure.message]).toEqual([type, expect.stringMatching(message)]);
  }
  raceCommit(target.uri, () => makeTable(target.uri, { fragments: 0 }));
  expect(await failureOf(env.lance.clone({ table, target }))).toMatchObject({ type: 'TableExists' });
  expect(await holdsOn(table)).toEqual([]);
});

test("a retry or a repeat makes one clone with one hold, and the source's idempotency keys are not the clone's", async () => {
  const { table, target } = await pair();
  const write = { mode: 'append' as const, idempotencyKey: 'k', sources: [{ rows: rows(200, 1) }] };
  await env.lance.write({ table, ...write });
  aroundManifestPut(target.uri, (put, nth) => (nth === 0 ? Promise.reject(new Error('The worker died.')) : put()));
  expect(await env.lance.clone({ table, target })).toMatchObject({ changed: true, sourceVersion: 6 });
  expect(await env.lance.clone({ table, target })).toMatchObject({ changed: false });
  expect(await holdsOn(table)).toEqual([{ uri: target.uri, version: 6 }]);
  expect(await env.lance.write({ table: target, ...write })).toMatchObject({ changed: true });
});

test('a clone and a branch outlive a cleanup of the source, and the space returns once they are released', async () => {
  const { table, target, native } = await pair();
  await env.lance.clone({ table, target, version: 3 });
  await (await native.branches()).create('b', undefined, 3);
  await native.add(rows(1000, 1), { mode: 'overwrite' });
  await clean(table);
  expect(await rowsOf(target.uri)).toHaveLength(100);
  expect(await (await (await native.branches()).checkout('b')).query().toArray()).toHaveLength(100);

  expect((await failureOf(env.lance.releaseClone({ table, target }))).message).toMatch(/still reads.*latest version/);
  rmSync(target.uri, { recursive: true });
  expect(await env.lance.releaseClone({ table, target })).toMatchObject({ changed: true, holdsReleased: 1 });
  await (await native.branches()).delete('b');
  await clean(table);
  expect(filesOf(join(table.uri, 'data'))).toHaveLength(1);
});

test.each([
  ['a path', () => env.folder],
  ['a file URL', () => pathToFileURL(env.folder).href],
  ['a relative path', () => `./${basename(env.folder)}`],
])("LanceDB's optimize() on the source, opened by %s, neither throws nor breaks the clone", async (_, spelling) => {
  const { table, target, native } = await pair();
  await native.delete('id = 3');
  await native.createIndex('id');
  const { hold } = await env.lance.clone({ table, target });
  await native.add(rows(1000, 1), { mode: 'overwrite' });
  const home = process.cwd();
  process.chdir(dirname(env.folder));
  onTestFinished(() => process.chdir(home));
  const source = await (await connect(spelling())).openTable(basename(table.uri, '.lance'));
  expect((await source.optimize({ cleanupOlderThan: new Date(Date.now() + 1000) })).prune.oldVersionsRemoved).toBe(6);
  expect(await rowsOf(target.uri)).toHaveLength(199);
  await expectRightAnswers(target.uri, 'btree');
  expect(await (await (await source.branches()).checkout(hold)).query().toArray()).toHaveLength(199);
});

test("Lance's automatic cleanup of branches leaves the hold whole", async () => {
  const { table, target, native } = await pair();
  const settings = Object.entries({ interval: '1', older_than: '0s', referenced_branch: 'true' });
  const config = Object.fromEntries(settings.map(([key, value]) => [`lance.auto_cleanup.${key}`, value]));
  rewriteLatest(table.uri, (latest) => latest.with({ manifest: { config } }));
  await env.lance.clone({ table, target });
  await (await open(table.uri)).add(rows(1000, 1), { mode: 'overwrite' });
  await native.add(rows(2000, 1));
  expect(versionsOf(table.uri).map(({ version }) => version)).not.toContain(4);
  expect(await rowsOf(target.uri)).toHaveLength(200);
});

test('a hold is not released under a clone that is being made, or was made again since the check', async () => {
  const { table, target } = await pair();
  const release = () => env.lance.releaseClone({ table, target }).catch(({ message }) => message);
  let early;
  raceCommit(target.uri, async () => (early = await release()));
  await env.lance.clone({ table, target });
  expect(early).toMatch(/the job that is making it/);

  rmSync(target.uri, { recursive: true });
  const put = LocalStore.prototype.put;
  let cloning;
  vi.spyOn(LocalStore.prototype, 'put').mockImplementation(async function (path, bytes) {
    if (this.uri === table.uri && path.includes('/pinned-')) await (cloning ??= env.lance.clone({ table, target }));
    return put.call(this, path, bytes);
  });
  expect(await release()).toMatch(/latest version/);
  expect(await holdsOn(table)).toHaveLength(1);
});

test('a hold stays while a tag or a branch of the source rests on it', async () => {
  const { table, target, native } = await pair();
  const { hold } = await env.lance.clone({ table, target });
  const [tags, branches] = [await native.tags(), await native.branches()];
  const held = await branches.checkout(hold);
  await (await held.tags()).create('t', await held.version());
  await branches.create('child', hold);
  await branches.create(`${hold}/below`);
  const { holdsReleased, holdKeptFor } = await env.lance.detachClone({ table: target });
  expect([holdsReleased, holdKeptFor.length]).toEqual([0, 3]);
  expect((await failureOf(env.lance.releaseClone({ table, target }))).message).toMatch(/the source's tag t/);
  await tags.delete('t');
  for (const name of ['child', `${hold}/below`]) await branches.delete(name);
  expect(await env.lance.releaseClone({ table, target })).toMatchObject({ holdsReleased: 1 });
});

test('a version that is cleaned up just before the hold is placed is not cloned', async () => {
  const { table, target } = await pair();
  const put = LocalStore.prototype.put;
  let cleaning;
  vi.spyOn(LocalStore.prototype, 'put').mockImplementation(async function (path, bytes) {
    if (path.startsWith('tree/')) await (cleaning ??= clean(table));
    return put.call(this, path, bytes);
  });
  expect(await failureOf(env.lance.clone({ table, target, version: 3 }))).toMatchObject({ type: 'Conflict' });
  expect([existsSync(target.uri), await holdsOn(table)]).toEqual([false, []]);
});

test.each([false, true])(
  'indices answer right in a clone that is compacted, detached and left alone (stable row ids: %s)',
  async (stable) => {
    const { table, target, native } = await pair({ fragments: 8, stable });
    const check = async () => {
      for (const type of ['btree', 'fts']) await expectRightAnswers(target.uri, type);
    };
    await env.lance.createIndex({ table, column: 'id', type: 'btree' });
    await env.lance.createIndex({ table, column: 'text', type: 'fts' });
    await native.delete('id % 11 = 0');
    await env.lance.compact({ table, targetRows: 100, deferIndexRemap: true });
    await env.lance.compact({ table, targetRows: 200, deferIndexRemap: true });
    await native.delete('id = 100');
    await env.lance.clone({ table, target });
    expect(latestOf(target.uri).segments.some(({ name }) => name === '__lance_frag_reuse')).toBe(!stable);
    await check();
    await (await open(target.uri)).add(rows(400, 10));
    await env.lance.mergeColumns({ table: target, columns: { twice: 'id * 2' } });
    const before = await rowsOf(target.uri);

    expect(await env.lance.detachClone({ table: target })).toMatchObject({ changed: true, holdsReleased: 1 });
    expect(await env.lance.detachClone({ table: target })).toMatchObject({ changed: false });
    rmSync(table.uri, { recursive: true });
    await check();
    await env.lance.compact({ table: target, deferIndexRemap: true });
    await check();
    await env.lance.optimizeIndices({ table: target, drainReuseIndex: true });
    await (await open(target.uri)).optimize();
    await clean(target);
    await check();
    await expectFullCoverage(target.uri);
    expect(await rowsOf(target.uri)).toEqual(before);
    expectNoStrays(target.uri);
  },
);

test('a delete that lands while a clone is detached is kept', async () => {
  const { table, target } = await pair();
  await env.lance.clone({ table, target });
  const stale = await (await connect(env.folder)).openTable(basename(target.uri, '.lance'));
  raceCommit(target.uri, async () => (await open(target.uri)).delete('id < 10'));
  await env.lance.detachClone({ table: target });
  await stale.delete('id = 60');
  rmSync(table.uri, { recursive: true });
  expect(await rowsOf(target.uri)).toHaveLength(189);
  expect(latestOf(target.uri).fragments).toHaveLength(4);
});

test('the hold stays for as long as a clone of the clone reads the first source', async () => {
  const { table, target, native } = await pair();
  const second = { uri: env.newUri() };
  await env.lance.clone({ table, target });
  await env.lance.clone({ table: target, target: second });
  const kept = { holdsReleased: 0, holdKeptFor: [`its clone ${second.uri}`] };
  expect(await env.lance.detachClone({ table: target })).toMatchObject(kept);
  await native.add(rows(1000, 1), { mode: 'overwrite' });
  await clean(table);
  await env.lance.detachClone({ table: second });
  expect(await env.lance.detachClone({ table: target })).toMatchObject({ holdsReleased: 1 });
  await clean(table);
  expect([filesOf(join(table.uri, 'data')).length, (await rowsOf(second.uri)).length]).toEqual([1, 200]);
});

test('a hold stays for the files that its table only passes on', async () => {
  const { table, target, native } = await pair();
  const [second, third] = [{ uri: env.newUri() }, { uri: env.newUri() }];
  await env.lance.clone({ table, target });
  await env.lance.clone({ table: target, target: second });
  await env.lance.clone({ table: second, target: third });
  await expect(env.lance.releaseClone({ table: second, target: third })).rejects.toThrow('its latest version');
  for (const each of [second, target]) {
    expect(await env.lance.detachClone({ table: each })).toMatchObject({ holdsReleased: 0 });
  }
  await native.add(rows(1000, 1), { mode: 'overwrite' });
  await clean(table);
  expect(await rowsOf(third.uri)).toHaveLength(200);
});

test('a version from before a clone was detached is cloned only while its hold lasts, or without one', async () => {
  const { table, target } = await pair();
  const early = () => ({ table: target, target: { uri: env.newUri() }, version: 1 });
  await env.lance.clone({ table, target });
  await env.lance.compact({ table: target });
  const second = { uri: env.newUri() };
  await env.lance.clone({ ...early(), target: second });
  await env.lance.detachClone({ table: second });
  await env.lance.detachClone({ table: target });
  await expect(env.lance.clone(early())).rejects.toMatchObject({
    type: 'InvalidInput',
    message: expect.stringContaining('reads files of another table'),
  });
  // Nor does it help that the latest version has files under some other base path.
  rewriteLatest(target.uri, (latest) => seenFrom(latest, target.uri));
  await expect(env.lance.clone(early())).rejects.toThrow('reads files of another table');
  expect(await holdsOn(target)).toEqual([]);
  expect(await env.lance.clone({ ...early(), hold: false })).toMatchObject({ changed: true });
});

test('a version whose table is detached just before the hold is placed is not cloned', async () => {
  const { table, target } = await pair();
  const second = { uri: env.newUri() };
  await env.lance.clone({ table, target });
  const put = LocalStore.prototype.put;
  let detaching;
  vi.spyOn(LocalStore.prototype, 'put').mockImplementation(async function (path, bytes) {
    if (path.startsWith('tree/')) await (detaching ??= env.lance.detachClone({ table: target }));
    return put.call(this, path, bytes);
  });
  expect(await failureOf(env.lance.clone({ table: target, target: second }))).toMatchObject({ type: 'Conflict' });
  expect([existsSync(second.uri), await holdsOn(target)]).toEqual([false, []]);
});

test("a clone's own cleanup leaves the source alone, and without a hold nothing is written there", async () => {
  const { table, target } = await pair();
  const before = filesOf(table.uri);
  await env.lance.clone({ table, target, hold: false });
  await env.lance.compact({ table: target });
  expect(await clean(target)).toMatchObject({ versionsRemoved: 1 });
  expect(filesOf(table.uri)).toEqual(before);
});
