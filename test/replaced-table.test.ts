// Another table takes the place of a job's own, at the moments when the job's staging cannot show it.
import { cpSync, renameSync, rmSync } from 'node:fs';
import { LancePlugin } from 'temporal-lance';
import { expect, it, vi } from 'vitest';
import { Driver } from '../dist/activities/job/driver.js';
import { LocalStore } from '../dist/storage/local.js';
import { aroundManifestPut, failureOf, raceCommit, useLance } from './support/harness.js';
import { filesOf, idsOf, makeTable, optimizeAndPrune, rows, rowsOf } from './support/tables.js';

const env = useLance();
const sources = [{ rows: rows(1000, 2) }];
const append = (uri) => env.lance.write({ table: { uri }, mode: 'append', sources });

function moveOver(from: string, to: string) {
  rmSync(to, { recursive: true });
  renameSync(from, to);
}

/** A table at version 3, and another that `replace` moves into its place. */
async function twoTables(makeOther: (other: string, uri: string) => unknown) {
  const [uri, other] = [env.newUri(), env.newUri()];
  await makeTable(uri, { fragments: 2, size: 5 });
  await makeOther(other, uri);
  const [files, content] = [filesOf(other), await rowsOf(other)];
  return {
    uri,
    replace: () => moveOver(other, uri),
    async expectUntouched() {
      expect(filesOf(uri)).toEqual(files);
      expect(await rowsOf(uri)).toEqual(content);
    },
  };
}

const withFragments = (fragments: number) => (uri: string) => makeTable(uri, { fragments, size: 7 });

/** Runs `action` once a job has planned, before it writes anything. */
function beforeStaging(action: () => unknown) {
  let running;
  for (const method of ['put', 'putIfAbsent'] as const) {
    const write = LocalStore.prototype[method];
    vi.spyOn(LocalStore.prototype, method).mockImplementation(async function (path, bytes) {
      if (path.startsWith('_staging/')) await (running ??= Promise.resolve(action()));
      return write.call(this, path, bytes);
    });
  }
}

it.each([
  ['write', { mode: 'overwrite', sources }, 1],
  ['write', { mode: 'append', sources }, 2],
  ['overwriteWhere', { predicate: 'day = 3' }, 3],
  ['createIndex', { column: 'id', type: 'btree' }, 2],
  ['mergeColumns', { columns: { twice: 'id * 2' } }, 2],
  ['compact', {}, 2],
])('%s (case %#) leaves alone a table that came while it planned', async (operation, options, fragments) => {
  const { uri, replace, expectUntouched } = await twoTables(withFragments(fragments));
  beforeStaging(replace);
  expect((await failureOf(env.lance[operation]({ table: { uri }, ...options }))).type).toBe('JobLost');
  await expectUntouched();
});

it('makes no clone of a source that was replaced meanwhile, and leaves no hold in the new one', async () => {
  const { uri, replace, expectUntouched } = await twoTables(withFragments(2));
  const target = { uri: env.newUri() };
  beforeStaging(replace);
  expect((await failureOf(env.lance.clone({ table: { uri }, target }))).type).toBe('JobLost');
  await expectUntouched();
});

it('does not take a cleanup of the version that it planned on for another table', async () => {
  const uri = env.newUri();
  const native = await makeTable(uri);
  beforeStaging(() => optimizeAndPrune(native));
  await append(uri);
  expect(await idsOf(uri)).toHaveLength(202);
});

it.each([
  ['a table with fewer versions', withFragments(1)],
  ['a table with as many versions', withFragments(2)],
  ['an earlier copy', (other, uri) => cpSync(uri, other, { recursive: true })],
])('takes its manifest back out of %s that came just before the put', async (_, makeOther) => {
  const { uri, replace, expectUntouched } = await twoTables(makeOther);
  raceCommit(uri, async () => replace());
  const outcome = await append(uri).catch((error) => error);
  await expectUntouched();
  expect(outcome.type).toBe('JobLost');
});

it('does not bring back a table that was dropped just before the put', async () => {
  const uri = env.newUri();
  await makeTable(uri, { fragments: 1 });
  raceCommit(uri, async () => rmSync(uri, { recursive: true }));
  expect((await failureOf(append(uri))).type).toBe('JobLost');
  await makeTable(uri, { fragments: 1 });
  expect(await idsOf(uri)).toHaveLength(50);
});

it('removes no version of a table that came just after the put', async () => {
  const { uri, replace, expectUntouched } = await twoTables(withFragments(5));
  aroundManifestPut(uri, (put) => put().finally(replace));
  await failureOf(append(uri));
  await expectUntouched();
});

it('keeps a commit whose staging alone went just before the put', async () => {
  const uri = env.newUri();
  await makeTable(uri);
  raceCommit(uri, async () => rmSync(`${uri}/_staging`, { recursive: true }));
  await append(uri);
  expect(await idsOf(uri)).toHaveLength(202);
});

it('runs the plan that counts, and not one that its worker made for the table before', async () => {
  const [uri, other] = [env.newUri(), env.newUri()];
  const create = (uri, row) => env.lance.write({ table: { uri }, mode: 'create', sources: [{ rows: [row] }] });
  await create(uri, { id: 0, a: 'a', b: 'b' });
  await create(other, { id: 0, b: 'b', a: 'a' });
  // This worker's plan goes unreported, and another worker plans again and commits.
  const { activities } = new LancePlugin({}, { workflows: false }).configureWorker({ taskQueue: env.taskQueue });
  const { plan } = Driver.prototype;
  vi.spyOn(Driver.prototype, 'plan').mockImplementationOnce(async function (request) {
    await plan.call(this, request);
    moveOver(other, uri);
    return activities['lance.plan'](request);
  });
  const commit = vi.spyOn(Driver.prototype, 'commit').mockImplementationOnce(activities['lance.commit']);
  const wide = [1, 2, 3].map((id) => ({ id, a: 'a', b: 'b'.repeat(2000) }));
  await env.lance.write({ table: { uri }, mode: 'append', sources: [{ rows: wide }], bytesPerFragment: '1KB' });
  expect(commit).toHaveBeenCalled();
  expect(await idsOf(uri, "a = 'a'")).toEqual([0, 1, 2, 3]);
});
