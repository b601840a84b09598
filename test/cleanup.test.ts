import * as fs from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { connect, Index } from '@lancedb/lancedb';
import { expect, test, vi } from 'vitest';
import { encodeManifestFile } from '../dist/lance/format/manifest-file.js';
import { manifestPath } from '../dist/lance/format/paths.js';
import { writeJson } from '../dist/storage/json.js';
import { LocalStore } from '../dist/storage/local.js';
import { expectRightAnswers } from './support/answers.js';
import { failureOf, useLance } from './support/harness.js';
import { expectNoStrays, filesOf, idsOf, latestOf, makeTable, open, rows, versionsOf } from './support/tables.js';

const env = useLance();
const DAY = 86_400_000;
const numbers = (uri: string) => versionsOf(uri).map(({ version }) => version);
const bytesIn = (uri: string) => filesOf(uri).reduce((total, path) => total + fs.statSync(join(uri, path)).size, 0);
const clean = (uri: string, options = {}) => env.lance.cleanup({ table: { uri }, olderThan: 0, ...options });

/** Versions 1 to 4 hold the first 150 ids; version 5 replaces them all. */
async function replacedTable() {
  const uri = env.newUri();
  const table = await makeTable(uri, { fragments: 3 });
  await table.add(rows(1000, 5), { mode: 'overwrite' });
  return { uri, table };
}

async function countAt(uri: string, version: number | string) {
  const table = await open(uri);
  await table.checkout(version);
  return (await table.query().toArray()).length;
}

function plant(uri: string, path: string, ageMs: number) {
  fs.mkdirSync(dirname(join(uri, path)), { recursive: true });
  fs.writeFileSync(join(uri, path), 'x');
  fs.utimesSync(join(uri, path), new Date(), new Date(Date.now() - ageMs));
}

function rewrite(uri: string, version: number, manifest: object) {
  const snapshot = versionsOf(uri).find((each) => each.version === version);
  fs.writeFileSync(join(uri, '_versions', snapshot.name), encodeManifestFile(snapshot.with({ manifest })));
}

/** Wraps the first deletion in the table that has a path in `folder`. */
function aroundDelete(uri: string, folder: string, around: (remove: () => Promise<void>) => Promise<unknown>) {
  const original = LocalStore.prototype.delete;
  let done = false;
  vi.spyOn(LocalStore.prototype, 'delete').mockImplementation(async function (paths) {
    const remove = () => original.call(this, paths);
    if (done || this.uri !== uri || !paths.some((path) => path.startsWith(folder))) return remove();
    done = true;
    await around(remove);
  });
}

/** Starts an index build and holds its tasks until `resume`. */
async function pausedBuild(uri: string) {
  let [arrive, resume] = [(_?: unknown) => {}, (_?: unknown) => {}];
  const [arrived, resumed] = [new Promise((done) => (arrive = done)), new Promise((done) => (resume = done))];
  const job = await env.lance.start.createIndex({ table: { uri }, column: 'id', type: 'btree', segmentRows: 50 });
  env.beforeActivity = ({ activityType, workflowExecution }) =>
    activityType === 'lance.task' && workflowExecution.workflowId === job.id && (arrive(), resumed);
  await arrived;
  return { job, resume };
}

test('by default only versions older than a week go, and a run with nothing to do writes nothing', async () => {
  const { uri } = await replacedTable();
  const put = vi.spyOn(LocalStore.prototype, 'putIfAbsent');
  expect(await env.lance.cleanup({ table: { uri } })).toMatchObject({ changed: false, bytesFreed: 0, versionAfter: 5 });
  expect(put).not.toHaveBeenCalled();
  const daysAgo = (days: number) => ({
    $typeName: 'Instant',
    seconds: BigInt(Math.floor((Date.now() - days * DAY) / 1000)),
    nanos: 0,
  });
  [9, 8, 6].forEach((days, at) => rewrite(uri, at + 1, { timestamp: daysAgo(days) }));
  expect(await env.lance.cleanup({ table: { uri } })).toMatchObject({ changed: true, versionsRemoved: 2 });
  expect(await countAt(uri, 3)).toBe(100);
});

test('a dry run reports the bytes that the real run then frees, and keepVersions spares the newest', async () => {
  const { uri } = await replacedTable();
  const before = bytesIn(uri);
  const dry = await clean(uri, { dryRun: true });
  expect([dry.changed, bytesIn(uri)]).toEqual([false, before]);
  const first = await clean(uri, { keepVersions: 2 });
  expect([numbers(uri), await countAt(uri, 4)]).toEqual([[4, 5], 150]);
  const second = await clean(uri);
  expect([first.bytesFreed + second.bytesFreed, before - bytesIn(uri)]).toEqual([dry.bytesFreed, dry.bytesFreed]);
  expect(await idsOf(uri)).toHaveLength(5);
});

test('with a tag on an early version, the files on disk are those that the kept versions name', async () => {
  const uri = env.newUri();
  const table = await makeTable(uri, { fragments: 6 });
  await (await table.tags()).create('first', 2);
  await table.createIndex('id', { config: Index.btree() });
  await table.delete('id % 7 = 0');
  await env.lance.compact({ table: { uri } });
  await env.lance.createIndex({ table: { uri }, column: 'id', type: 'btree', replace: true });
  expect(await clean(uri)).toMatchObject({ changed: true, versionsHeld: 1 });
  expect(await clean(uri)).toMatchObject({ changed: false });
  expect([numbers(uri).length, await countAt(uri, 'first')]).toEqual([2, 50]);
  expectNoStrays(uri);
  expect(fs.readdirSync(join(uri, '_indices'))).toHaveLength(latestOf(uri).segments.length);
  await expectRightAnswers(uri, 'btree');
});

test('a branch keeps its files however it spells the table, until it is deleted', async () => {
  const { uri, table } = await replacedTable();
  const branch = await (await table.branches()).create('team/a', undefined, 4);
  await branch.add(rows(150, 1));
  await clean(uri);
  expect(await (await (await (await open(uri)).branches()).checkout('team/a')).query().toArray()).toHaveLength(151);
  // Lance writes a new branch's manifest before its entry.
  fs.rmSync(join(uri, '_refs'), { recursive: true });
  await clean(uri);
  expect(filesOf(join(uri, 'data'))).toHaveLength(4);
});

test('files that no version lists go only after a week, and files of other kinds never', async () => {
  const { uri } = await replacedTable();
  const segment = '_indices/00000000-0000-4000-8000-000000000000';
  const old = ['data/a.lance', 'data/a/1.blob', '_deletions/1-1-1.bin', `${segment}/x`, '_versions/.tmp1'];
  const foreign = ['data/notes.txt', 'data/t.lance/data/b.lance', '_indices/README', 'mine.lance', '_staging/x/y'];
  for (const path of [...old, ...foreign]) plant(uri, path, 8 * DAY);
  plant(uri, 'data/in-flight.lance', 6 * DAY);
  await clean(uri);
  expect(filesOf(uri)).toEqual(expect.arrayContaining([...foreign, 'data/in-flight.lance']));
  expect([...old, 'data/a', segment].filter((path) => fs.existsSync(join(uri, path)))).toEqual([]);
});

test("a worker whose clock is weeks ahead of the store's deletes nothing new", async () => {
  const { uri } = await replacedTable();
  plant(uri, 'data/in-flight.lance', 0);
  const [before, now] = [filesOf(uri), Date.now];
  vi.spyOn(Date, 'now').mockImplementation(() => now() + 30 * DAY);
  expect(await env.lance.cleanup({ table: { uri } })).toMatchObject({ changed: false });
  expect(filesOf(uri)).toEqual(before);
});

test.each([
  ['DamagedTable', 'an unreadable manifest', (uri) => fs.truncateSync(join(uri, manifestPath(3, 'v2')), 40)],
  ['UnsupportedTable', 'an unknown feature', (uri) => rewrite(uri, 3, { readerFlags: 1n << 14n })],
  ['DamagedTable', 'an unreadable tag', (uri) => plant(uri, '_refs/tags/a.json', 0)],
  ['DamagedTable', 'an unreadable branch', (uri) => plant(uri, 'tree/b/_versions/1.manifest', 0)],
  [
    'UnsupportedTable',
    'a data folder that is a link',
    (uri) => {
      fs.renameSync(join(uri, 'data'), `${uri}-data`);
      fs.symlinkSync(`${uri}-data`, join(uri, 'data'));
    },
  ],
])('it fails with %s and deletes nothing if the table has %s', async (type, _, damage) => {
  const { uri } = await replacedTable();
  damage(uri);
  const before = filesOf(uri);
  expect(await failureOf(clean(uri))).toMatchObject({ type });
  expect(filesOf(uri)).toEqual(before);
});

test('a version that the first listing missed keeps its files', async () => {
  const { uri } = await replacedTable();
  const names = LocalStore.prototype.names;
  const listing = vi.spyOn(LocalStore.prototype, 'names').mockImplementation(async function* (folder) {
    for await (const name of names.call(this, folder)) if (`${folder}/${name}` !== manifestPath(4, 'v2')) yield name;
  });
  aroundDelete(uri, '_versions', (remove) => (listing.mockRestore(), remove()));
  await clean(uri);
  expect(await countAt(uri, 4)).toBe(150);
});

test('a table that is dropped and made again during the survey keeps its latest version', async () => {
  const { uri } = await replacedTable();
  const walk = LocalStore.prototype.walk;
  let remaking;
  vi.spyOn(LocalStore.prototype, 'walk').mockImplementation(async function* (folder) {
    await (remaking ??= fs.promises.rm(uri, { recursive: true }).then(() => makeTable(uri, { fragments: 2 })));
    yield* walk.call(this, folder);
  });
  await clean(uri);
  expect(await idsOf(uri)).toHaveLength(100);
});

test('a write through an old handle is not lost when the version hint lagged behind', async () => {
  const uri = env.newUri();
  const table = await makeTable(uri, { fragments: 1 });
  const old = await (await connect(env.folder)).openTable(basename(uri, '.lance'));
  await (await table.tags()).create('kept', 2);
  for (const id of [100, 200]) await table.add(rows(id, 1));
  // Older releases of Lance do not write the hint, and nobody does on a full disk.
  fs.writeFileSync(join(uri, '_versions/latest_version_hint.json'), '{"version":2}');
  await clean(uri);
  await old.add(rows(300, 1));
  expect(await idsOf(uri, 'id >= 100')).toEqual([100, 200, 300]);
});

test('a tag made just before its version is deleted gets the version back', async () => {
  const { uri, table } = await replacedTable();
  aroundDelete(uri, '_versions', async (remove) => {
    await (await table.tags()).create('late', 3);
    await remove();
  });
  expect(await clean(uri)).toMatchObject({ versionsRemoved: 3 });
  expect(await countAt(uri, 'late')).toBe(100);
});

test('a restore made while versions are deleted keeps its files', async () => {
  const { uri, table } = await replacedTable();
  aroundDelete(uri, '_versions', async (remove) => {
    await table.checkout(3);
    await table.restore();
    await table.add(rows(2000, 1), { mode: 'overwrite' });
    await remove();
  });
  await clean(uri);
  expect(await countAt(uri, 6)).toBe(100);
});

test('an attempt that dies after the manifests are gone is resumed, and the files follow', async () => {
  const { uri } = await replacedTable();
  aroundDelete(uri, '_versions', (remove) => remove().then(() => Promise.reject(new Error('The worker died.'))));
  expect(await clean(uri)).toMatchObject({ versionsRemoved: 4 });
  expectNoStrays(uri);
});

test('a running job keeps its version and its staging through a cleanup without retention', async () => {
  const uri = env.newUri();
  await makeTable(uri);
  const { job, resume } = await pausedBuild(uri);
  await env.lance.compact({ table: { uri } });
  expect(await clean(uri)).toMatchObject({ versionsHeld: 1, stagingRemoved: 0 });
  expect(await countAt(uri, 5)).toBe(200);
  resume();
  await job.result();
  await expectRightAnswers(uri, 'btree');
});

test("a terminated job's pin lapses and its staging goes", async () => {
  const uri = env.newUri();
  await makeTable(uri);
  const { job, resume } = await pausedBuild(uri);
  await env.lance.compact({ table: { uri } });
  await job.handle.terminate();
  expect((await env.lance.inspect({ table: { uri } })).staging).toMatchObject({ leftoverJobs: 1, runningJobs: 0 });
  expect(await clean(uri)).toMatchObject({ versionsHeld: 0, stagingRemoved: 1 });
  expectNoStrays(uri);
  expect(numbers(uri)).toHaveLength(1);
  resume();
});

test('a job of another server counts as running until it has been silent for a week', async () => {
  const { uri } = await replacedTable();
  // A workflow of this id has ended on this server, which says nothing about the other.
  const ended = await env.lance.start.inspect({ table: { uri } });
  await ended.result();
  const workflow = { namespace: 'default', id: ended.id, runId: crypto.randomUUID() };
  await writeJson(new LocalStore(uri), '_staging/foreign-job/job.json', { format: 1, workflow });
  fs.copyFileSync(join(uri, manifestPath(3, 'v2')), join(uri, '_staging/foreign-job/pinned-1.manifest'));
  expect(await clean(uri)).toMatchObject({ stagingRemoved: 0 });
  expect(await countAt(uri, 3)).toBe(100);
  for (const path of filesOf(join(uri, '_staging'))) fs.utimesSync(join(uri, '_staging', path), 1e9, 1e9);
  expect(await clean(uri)).toMatchObject({ stagingRemoved: 1, versionsRemoved: 1 });
  expectNoStrays(uri);
});

test('a long history is read and deleted by several tasks', async () => {
  const { uri } = await replacedTable();
  const last = latestOf(uri);
  for (let version = 6; version <= 2100; version++) {
    const bytes = encodeManifestFile(last.with({ manifest: { version: BigInt(version) } }));
    fs.writeFileSync(join(uri, manifestPath(version, 'v2')), bytes);
  }
  const job = await env.lance.start.cleanup({ table: { uri }, olderThan: 0 });
  expect(await job.result()).toMatchObject({ versionsRemoved: 2099 });
  const scheduled = await env.events(job.id, 'activityTaskScheduled');
  expect(scheduled.filter(({ activityType }) => activityType.name === 'lance.task')).toHaveLength(5 + 3);
  expectNoStrays(uri);
  expect(await idsOf(uri)).toHaveLength(5);
});
