// A cleanup that finds no room for its staging.
import * as fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { dirname, join } from 'node:path';
import { CancelledFailure } from '@temporalio/client';
import { expect, it, onTestFinished, vi } from 'vitest';
import { encodeManifestFile } from '../../dist/lance/format/manifest-file.js';
import { manifestPath } from '../../dist/lance/format/paths.js';
import { writeJson } from '../../dist/storage/json.js';
import { LocalStore } from '../../dist/storage/local.js';
import { failureOf, untilActivityCancelled, useLance } from '../support/harness.js';
import { expectNoStrays, filesOf, latestOf, makeTable, open, rows, versionsOf } from '../support/tables.js';
import { Plot, SABOTAGED, type Call } from './support/saboteur.js';

const env = useLance({}, SABOTAGED);
const numbers = (uri: string) => versionsOf(uri).map(({ version }) => version);
const bytesIn = (uri: string) => filesOf(uri).reduce((total, path) => total + fs.statSync(join(uri, path)).size, 0);
const clean = (uri: string) => env.lance.cleanup({ table: { uri }, olderThan: 0 });
const deletesFiles = ({ method, path }: Call) => method === 'delete' && !/_versions|_staging/.test(path);

/** Versions 1 to 4 hold 0 to 150 rows, and version 5 replaces them. The disk is full from the first call at `from`. */
async function onFullDisk(from = /./) {
  const uri = join(env.newUri(), 'table.lance');
  const table = await makeTable(uri, { fragments: 3 });
  await table.add(rows(1000, 5), { mode: 'overwrite' });
  const fill = () =>
    new Plot(dirname(uri), 'fill disk', ({ method, path }) => method.startsWith('put') && from.test(path));
  return { uri, table, plot: fill(), fill };
}

async function countAt(uri: string, version: number | string) {
  const table = await open(uri);
  await table.checkout(version);
  return (await table.query().toArray()).length;
}

/** Wraps a function of `node:fs/promises` until the end of the test. */
function aroundFs(name: string, around: (call: () => Promise<unknown>, ...args: string[]) => Promise<unknown>) {
  const original = fs.promises[name];
  const spy = vi
    .spyOn(fs.promises, name as never)
    .mockImplementation((...args) => around(() => original(...args), ...args));
  syncBuiltinESMExports();
  onTestFinished(() => (spy.mockRestore(), syncBuiltinESMExports()));
}

it.each([/job\.json/, /pinned/, /round-0/])('frees the disk when there is no room for %s', async (from) => {
  const { uri } = await onFullDisk(from);
  const before = bytesIn(uri);
  expect(await clean(uri)).toMatchObject({ changed: true, versionsRemoved: 4, bytesFreed: before - bytesIn(uri) });
  expect([numbers(uri), await countAt(uri, 5)]).toEqual([[5], 5]);
  expectNoStrays(uri);
});

it('is what a maintenance run does after its other steps have failed for space', async () => {
  const { uri, table } = await onFullDisk();
  for (let part = 1; part < 9; part++) await table.add(rows(1000 + 5 * part, 5));
  const failure = await failureOf(env.lance.maintain({ table: { uri }, policy: { cleanup: { olderThan: 0 } } }));
  expect(failure.message).toMatch(/compact failed.*cleanup done/);
  expect(numbers(uri)).toEqual([13]);
  expectNoStrays(uri);
});

it("keeps what a tag, a clone, a running job's pin and its commit need", async () => {
  const { uri, table, plot, fill } = await onFullDisk();
  await plot.wake();
  for (const id of [2000, 3000, 4000]) await table.add(rows(id, 1), { mode: 'overwrite' });
  await (await table.tags()).create('kept', 2);
  const clone = env.newUri();
  await env.lance.clone({ table: { uri }, target: { uri: clone }, version: 3 });
  const store = new LocalStore(uri);
  for (const path of ['job.json', 'commit-0-data/6.attempt.json']) {
    await writeJson(store, `_staging/foreign-job/${path}`, { format: 1 });
  }
  fs.copyFileSync(join(uri, manifestPath(4, 'v2')), join(uri, '_staging/foreign-job/pinned-1.manifest'));
  fill();
  expect(await clean(uri)).toMatchObject({ versionsRemoved: 2, versionsHeld: 5, stagingRemoved: 0 });
  expect(await Promise.all(numbers(uri).map((version) => countAt(uri, version)))).toEqual([50, 100, 150, 1, 1, 1]);
  expect(await (await open(clone)).query().toArray()).toHaveLength(100);
});

it('puts back a version that is tagged in the instant before it goes', async () => {
  const { uri, table } = await onFullDisk();
  aroundFs('rename', async (rename, from) => {
    if (from.endsWith(manifestPath(3, 'v2'))) await (await table.tags()).create('late', 3);
    return rename();
  });
  expect(await clean(uri)).toMatchObject({ versionsRemoved: 3 });
  expect(await countAt(uri, 'late')).toBe(100);
  expectNoStrays(uri);
});

it.each(['is still full', 'has room again'])('puts it back after a crash too, when the disk %s', async (disk) => {
  const { uri, table, plot } = await onFullDisk();
  let died = false;
  aroundFs('rename', async (rename, from, to) => {
    if (from.endsWith(manifestPath(3, 'v2'))) await (await table.tags()).create('late', 3);
    if (died || !to.endsWith(manifestPath(3, 'v2'))) return rename();
    died = true;
    if (disk === 'has room again') await plot.wake();
    throw new Error('The worker died.');
  });
  await clean(uri);
  expect([died, await countAt(uri, 'late')]).toEqual([true, 100]);
  expectNoStrays(uri);
});

it('spares the latest version of a table that is dropped and made again during the survey', async () => {
  const { uri } = await onFullDisk();
  const walk = LocalStore.prototype.walk;
  let [inPlace, remaking] = [false, undefined];
  aroundFs('stat', (stat, path) => ((inPlace ||= path === join(uri, '_versions')), stat()));
  vi.spyOn(LocalStore.prototype, 'walk').mockImplementation(async function* (folder) {
    if (inPlace)
      await (remaking ??= fs.promises.rm(uri, { recursive: true }).then(() => makeTable(uri, { fragments: 2 })));
    yield* walk.call(this, folder);
  });
  await clean(uri);
  expect(await countAt(uri, 3)).toBe(100);
});

it('comes back for the versions whose new names did not fit', async () => {
  const { uri } = await onFullDisk();
  let refusals = 2;
  const noSpace = Object.assign(new Error('no space left'), { code: 'ENOSPC' });
  aroundFs('rename', (rename) => (refusals-- > 0 ? Promise.reject(noSpace) : rename()));
  expect(await clean(uri)).toMatchObject({ versionsRemoved: 4 });
  expectNoStrays(uri);
});

it.each(['is still full', 'has room again'])('finishes after a crash halfway, when the disk %s', async (disk) => {
  const { uri, plot } = await onFullDisk();
  let seen;
  plot.beforeCall = async (call) => {
    if (seen || !deletesFiles(call)) return;
    seen = [numbers(uri), await (await open(uri)).countRows()];
    if (disk === 'has room again') await plot.wake();
    throw new Error('The worker died.');
  };
  await clean(uri);
  expect(seen).toEqual([[5], 5]);
  expectNoStrays(uri);
});

it('deletes nothing when it wakes after it was cancelled', async () => {
  const { uri, plot: full } = await onFullDisk();
  const before = filesOf(uri);
  const isClock = ({ method, path }: Call) => method === 'delete' && path.includes('/.tmp');
  const plot = new Plot(dirname(uri), 'freeze', isClock);
  plot.beforeCall = (call) => full.around(call, async () => {});
  const started = env.lance.start.cleanup({ table: { uri }, olderThan: 0 });
  plot.meanwhile = () => started.then((job) => job.cancel().then(() => untilActivityCancelled(job.handle)));
  expect(await failureOf((await started).result())).toBeInstanceOf(CancelledFailure);
  await plot.wake();
  expect([plot.struck, filesOf(uri)]).toEqual([true, before]);
});

it("goes by the disk's clock when the worker's is weeks ahead", async () => {
  const { uri } = await onFullDisk();
  const [before, now] = [filesOf(uri), Date.now];
  vi.spyOn(Date, 'now').mockImplementation(() => now() + 30 * 86_400_000);
  expect(await env.lance.cleanup({ table: { uri } })).toMatchObject({ changed: false });
  expect(filesOf(uri)).toEqual(before);
});

it('reads a long history on the spot when the results of tasks might not fit', async () => {
  const { uri, plot } = await onFullDisk(/task-0/);
  const last = latestOf(uri);
  for (let version = 6; version <= 600; version++) {
    const bytes = encodeManifestFile(last.with({ manifest: { version: BigInt(version) } }));
    fs.writeFileSync(join(uri, manifestPath(version, 'v2')), bytes);
  }
  aroundFs('statfs', async () => ({ blocks: 1000, bavail: 10, bsize: 4096 }));
  await clean(uri).catch((error) => expect(error.type).toBe('StorageFull'));
  expect([plot.struck, numbers(uri)]).toEqual([true, [600]]);
  expectNoStrays(uri);
});
