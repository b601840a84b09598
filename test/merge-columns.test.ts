import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import { tableFromArrays, tableToIPC } from 'apache-arrow';
import { describe, expect, it } from 'vitest';
import { expectFullCoverage, expectRightAnswers, INDICES } from './support/answers.js';
import { aroundManifestPut, failureOf, raceCommit, useLance } from './support/harness.js';
import { runCommand } from './support/surface.js';
import {
  expectNoStrays,
  latestOf,
  makeTable,
  open,
  operationsSince,
  optimizeAndPrune,
  plain,
  row,
  rows,
  rowsOf,
} from './support/tables.js';

const env = useLance();
const DOUBLE = { columns: { double: 'id * 2' } };
const labelled = (ids: number[]) => ({ sources: [{ rows: ids.map((id) => ({ id, label: `l${id}` })) }], on: 'id' });

async function sample(options = {}) {
  const uri = env.newUri();
  const native = await makeTable(uri, options);
  return { uri, native, merge: (input) => env.lance.mergeColumns({ table: { uri }, ...input }) };
}

async function expectColumn(uri: string, name: string, valueOf: (row) => unknown) {
  const all = await rowsOf(uri);
  expect(all.length).toBeGreaterThan(0);
  expect(all.map((each) => [each.id, each[name]])).toEqual(all.map((each) => [each.id, valueOf(each)]));
  expectNoStrays(uri);
  return all;
}

describe.each([false, true])('with stable row ids %s', (stable) => {
  it('adds SQL columns in one version, with one new file a fragment and values beside their rows', async () => {
    const { uri, native, merge } = await sample({ stable });
    await native.delete('id % 7 = 0 OR id < 10');
    const [before, old] = [await rowsOf(uri), latestOf(uri)];
    const result = await merge({ columns: { double: 'id * 2', 'Loud text': 'upper("text")', again: 'tags' } });
    expect(result).toMatchObject({ versionAfter: old.version + 1, rowsWritten: before.length, fragmentsWritten: 4 });
    expect(await rowsOf(uri)).toEqual(
      before.map((each) => ({ ...each, double: each.id * 2, 'Loud text': each.text.toUpperCase(), again: each.tags })),
    );
    expect(operationsSince(uri, old.version)).toEqual(['merge']);
    expect(latestOf(uri).fragments.map(({ files }) => files.slice(0, -1))).toEqual(
      old.fragments.map(({ files }) => files),
    );
    expectNoStrays(uri);
  });

  it('joins on a key: unmatched rows get null, and fragments without a match get no file', async () => {
    const { uri, native, merge } = await sample({ stable });
    await native.delete('id IN (0, 4, 160)');
    const ids = [199, 4, 5, 161, 3, 9999];
    expect(await merge(labelled(ids))).toMatchObject({ columns: ['label'], rowsWritten: 4, fragmentsWritten: 2 });
    await expectColumn(uri, 'label', ({ id }) => (ids.includes(id) ? `l${id}` : null));
    expect(latestOf(uri).fragments.map(({ files }) => files.length)).toEqual([2, 1, 1, 2]);
  });

  describe.each([
    ['SQL', { columns: { label: `concat('l', CAST(id AS STRING))` } }],
    ['a join', labelled(rows(0, 300).map(({ id }) => id))],
  ])('%s', (_, input) => {
    const RIVALS = {
      'an append': (native) => native.add(rows(200, 20)),
      'a delete': (native) => native.delete('id % 3 = 0 OR id < 50'),
      'a compaction and a cleanup': optimizeAndPrune,
      'an update of what it reads': (native) => native.update({ where: 'id = 7', values: { id: 270 } }),
      'a column that takes its field id': (native) => native.addColumns([{ name: 'other', valueSql: 'day + 1' }]),
      'a column that was added and dropped': async (native) => {
        await native.addColumns([
          { name: 'a', valueSql: `'gone'` },
          { name: 'b', valueSql: 'day' },
        ]);
        await native.dropColumns(['a']);
      },
      'a restore that brings rows back': async (native) => {
        await native.checkout(5);
        await native.restore();
      },
    };
    it.each(Object.entries(RIVALS))('is right after %s gets in before its commit', async (_, rival) => {
      const { uri, native, merge } = await sample({ stable });
      await native.delete('id = 101');
      let expected;
      raceCommit(uri, async () => {
        await rival(native);
        expected = (await rowsOf(uri)).map((each) => ({ ...each, label: `l${each.id}` }));
      });
      expect(await merge(input)).toMatchObject({ conflicts: 1, rowsSkipped: 0 });
      expect(await rowsOf(uri)).toEqual(expected);
      await native.optimize();
      expect(await rowsOf(uri)).toEqual(expected);
    });
  });

  it.each(INDICES.filter(({ type }) => !/rq|hnsw_pq/.test(type)))(
    'recomputes a column under its $type index, which keeps every row and no old value',
    async (index) => {
      const { uri, native, merge } = await sample({ stable, fragments: 6, size: 100 });
      await env.lance.createIndex({ table: { uri }, ...index, segmentRows: 300 });
      await native.delete('id % 17 = 0');
      const [before, old] = [await rowsOf(uri), latestOf(uri)];
      const changed = (id) => id >= 100 && id < 290;
      const fresh = ({ id }) => row(id + 5000, { day: 77, text: 'zulu', tags: ['new'] })[index.column];
      const values = before
        .filter(({ id }) => changed(id))
        .map((each) => ({ id: each.id, [index.column]: fresh(each) }));
      const input =
        index.column === 'id'
          ? { columns: { id: 'id + 5000' }, filter: 'id >= 100 AND id < 290' }
          : { sources: [{ rows: values }], on: 'id' };
      expect(await merge({ ...input, ifExists: 'recompute' })).toMatchObject({ fragmentsWritten: 2, conflicts: 0 });

      expect(operationsSince(uri, old.version)).toEqual(['replace']);
      const expected = before.map((each) => (changed(each.id) ? { ...each, [index.column]: fresh(each) } : each));
      expect(await rowsOf(uri)).toEqual(expected.sort((left, right) => left.id - right.id));
      await expectRightAnswers(uri, index.type);
      await expectFullCoverage(uri);
      expectNoStrays(uri);
      await native.add(rows(600, 20));
      await native.optimize();
      await expectRightAnswers(uri, index.type);
    },
  );

  it('rebuilds the segments of an index that was created while it ran', async () => {
    const { uri, native, merge } = await sample({ stable });
    raceCommit(uri, () => native.createIndex('day', { config: lancedb.Index.bitmap() }));
    await merge({ columns: { day: '77' }, ifExists: 'recompute', filter: 'day = 3' });
    await expectColumn(uri, 'day', ({ id }) => (id % 5 === 3 ? 77 : id % 5));
    await expectRightAnswers(uri, 'bitmap');
    await expectFullCoverage(uri);
  });
});

it('stamps the rows of changed fragments with the version that it wins', async () => {
  const { uri, native, merge } = await sample({ stable: true });
  raceCommit(uri, () => native.delete('id = 1'));
  expect(await merge(labelled([60]))).toMatchObject({ versionAfter: 7 });
  const select = { id: 'id', created: '_row_created_at_version', updated: '_row_last_updated_at_version' };
  expect(await plain(native.query().where('id IN (0, 60)').select(select))).toEqual([
    { id: 0, created: 2, updated: 2 },
    { id: 60, created: 3, updated: 7 },
  ]);
});

it('fills only the nulls of each column, and makes no version when there are none', async () => {
  const { uri, merge } = await sample();
  await merge({ columns: { a: 'id', b: 'id' }, filter: 'id < 120', ifExists: 'fillNulls' });
  await merge({ columns: { b: 'CAST(NULL AS INT)' }, filter: 'id < 5', ifExists: 'recompute' });
  const fill = { columns: { a: '-1', b: '-2' }, ifExists: 'fillNulls' };
  expect(await merge(fill)).toMatchObject({ rowsWritten: 85, fragmentsWritten: 3 });
  await expectColumn(uri, 'a', ({ id }) => (id < 120 ? id : -1));
  await expectColumn(uri, 'b', ({ id }) => (id >= 5 && id < 120 ? id : -2));
  expect(await merge(fill)).toMatchObject({ changed: false, rowsWritten: 0 });
});

it('evaluates SQL only on live rows that match the filter', async () => {
  const { uri, native, merge } = await sample();
  await native.delete('id = 0');
  await merge({ columns: { a: '1000 / id' } });
  await merge({ columns: { b: '1000 / day' }, filter: 'day > 0' });
  await expectColumn(uri, 'b', ({ day }) => (day > 0 ? Math.floor(1000 / day) : null));
});

it('recomputes once when the reply to its commit is lost, and once for a key', async () => {
  const { uri, merge } = await sample();
  aroundManifestPut(uri, async (put, nth) => ((await put()) && nth === 0 ? Promise.reject(new Error('lost')) : true));
  const input = { columns: { day: 'day + 10' }, ifExists: 'recompute', idempotencyKey: 'k' };
  expect(await merge(input)).toMatchObject({ changed: true, versionAfter: 6 });
  expect(await merge(input)).toMatchObject({ repeated: true, versionAfter: 6 });
  await expectColumn(uri, 'day', ({ id }) => (id % 5) + 10);
});

it('shares hundreds of fragments among a few tasks, and redoes those that are compacted meanwhile', async () => {
  const { uri, native, merge } = await sample({ fragments: 0 });
  await env.lance.write({ table: { uri }, mode: 'append', sources: [{ rows: rows(0, 420) }], rowsPerFragment: 2 });
  expect(await merge({ ...DOUBLE, dryRun: true })).toMatchObject({ changed: false, plan: { tasks: 3, rows: 420 } });
  env.before('lance.task', () => optimizeAndPrune(native));
  expect(await merge(DOUBLE)).toMatchObject({ fragmentsWritten: 1 });
  await expectColumn(uri, 'double', ({ id }) => id * 2);
});

it('finishes beside a steady appender, with a value for every row of its version', async () => {
  const { uri, native, merge } = await sample();
  let next = 200;
  aroundManifestPut(uri, async (put, nth) => {
    if (nth < 5) await native.add(rows((next += 10), 10));
    return put();
  });
  expect(await merge(DOUBLE)).toMatchObject({ rowsWritten: 250, rowsSkipped: 0 });
  await expectColumn(uri, 'double', ({ id }) => id * 2);
});

it('recomputes an indexed column of a clone, with our cleanup before each step', async () => {
  const { uri: original, native } = await sample();
  await native.delete('id < 5');
  await env.lance.createIndex({ table: { uri: original }, column: 'day', type: 'bitmap', segmentRows: 50 });
  const table = { uri: env.newUri() };
  await env.lance.clone({ table: { uri: original }, target: table });
  env.beforeActivity = ({ workflowType, activityType }) =>
    workflowType === 'lanceMergeColumns' &&
    activityType === 'lance.commit' &&
    env.lance.cleanup({ table, olderThan: 0, keepVersions: 1 });
  await env.lance.mergeColumns({ table, columns: { day: '77' }, ifExists: 'recompute', filter: 'day = 3' });
  await expectColumn(table.uri, 'day', ({ id }) => (id % 5 === 3 ? 77 : id % 5));
  await expectRightAnswers(table.uri, 'bitmap');
  await expectFullCoverage(table.uri);
  expect(await rowsOf(original)).toEqual(rows(5, 195));
});

it('adds a column to a table without rows, and one of only nulls', async () => {
  const { uri, native, merge } = await sample({ fragments: 0 });
  await merge(DOUBLE);
  await native.add(rows(0, 3));
  await merge({ columns: { nothing: 'CAST(NULL AS STRING)' } });
  expect(await rowsOf(uri)).toMatchObject(rows(0, 3).map(({ id }) => ({ id, double: null, nothing: null })));
});

it('joins a source of several tasks and hash tables, into files of several pieces', async () => {
  const count = 1_100_000;
  const [uri, file] = [env.newUri(), join(env.folder, 'large.arrow')];
  const keys = Int32Array.from({ length: count }, (_, at) => count - 1 - at);
  const source = tableFromArrays({ id: keys, half: Float64Array.from(keys, (id) => id / 2) });
  writeFileSync(file, tableToIPC(source, 'file'));
  await env.lance.write({
    table: { uri },
    mode: 'create',
    sources: [{ rows: [{ id: 5 }, { id: -1 }, { id: count - 1 }] }],
  });
  const native = await open(uri);
  await native.add(tableFromArrays({ id: BigInt64Array.from({ length: 40_000 }, (_, at) => BigInt(at * 27)) }));
  await native.delete('id >= 27 AND id < 500000');
  raceCommit(uri, () => native.add([{ id: 777_777n }]));
  await env.lance.mergeColumns({ table: { uri }, sources: [{ uri: file }], on: 'id' });
  expect(await native.countRows('half * 2 = CAST(id AS DOUBLE)')).toBe((await native.countRows()) - 1);

  const wide = `repeat(CAST(id + 10000000 AS STRING), 300)`;
  await env.lance.mergeColumns({ table: { uri }, columns: { wide }, filter: 'id > 0' });
  await env.lance.mergeColumns({ table: { uri }, columns: { plain: wide } });
  expect(await native.countRows(`wide = ${wide} AND plain = wide`)).toBe(await native.countRows('id > 0'));
  expect(latestOf(uri).fragments.map(({ files }) => files.length)).toEqual([4, 4, 4]);
  expectNoStrays(uri);
});

it('joins another table on text, gives rows with one key the same value, and matches no null', async () => {
  const [{ uri, native, merge }, other] = [await sample(), env.newUri()];
  await native.update({ where: 'id = 3', valuesSql: { text: 'NULL' } });
  await native.update({ where: 'id < 3', values: { text: `it's` } });
  const source = [`it's`, null, null].map((text) => ({ text, about: { size: 4, words: ['a', 'b'] } }));
  await env.lance.write({ table: { uri: other }, mode: 'create', sources: [{ rows: source }] });
  await merge({ sources: [{ table: { uri: other } }], on: 'text' });
  await expectColumn(uri, 'about', ({ id }) => (id < 3 ? source[0].about : null));
});

it.each([
  [{ columns: { day: '1' } }, /"day" already exists.*fillNulls/],
  [{ columns: { day: '1', a: '2' }, ifExists: 'recompute' }, /both add columns \(a\) and change existing ones \(day\)/],
  [{ columns: { day: `'x'` }, ifExists: 'recompute' }, /"day" \(int32\) cannot take "x"/],
  [{ columns: { id: 'CAST(NULL AS INT)' }, ifExists: 'recompute' }, /"id" is required/],
  [{ columns: { a: 'nope + 1' } }, /column "a".*nope/],
  [{ columns: { a: '1 / day' } }, /Divide by zero/],
  [{ columns: { a: '1 / day' }, filter: 'id < 9' }, /Divide by zero/],
  [{ columns: { a: 'CAST(text AS INT)' } }, /Cannot cast/],
  [{ columns: { a: 'id day' } }, /column "a"/],
  [{ columns: { a: 'random()' } }, /can differ between tasks/],
  [{ columns: { _rowid: '1' } }, /name cannot be/],
  [{ ...DOUBLE, filter: 'id = 1) OR (true' }, /Invalid filter/],
  [{ ...DOUBLE, function: 'f' }, /exactly one of/],
  [{ function: 'toString' }, /"toString" is not registered/],
  [{ sources: labelled([1]).sources }, /needs both/],
  [{ ...labelled([1]), on: 'day' }, /need the key "day"/],
  [{ ...labelled([1]), on: 'ID' }, /no column "ID"/],
  [labelled([1, 9999, 2, 9999]), /duplicate key.*id = 9999/],
])('refuses %j and changes nothing', async (input, message) => {
  const { uri, merge } = await sample({ fragments: 1 });
  expect(await failureOf(merge(input))).toMatchObject({
    type: 'InvalidInput',
    message: expect.stringMatching(message),
  });
  expect(latestOf(uri).version).toBe(2);
  expectNoStrays(uri);
});

it.each([
  ['takes the name', (native) => native.addColumns([{ name: 'a', valueSql: '0' }]), /added a column "a"/],
  ['drops what it reads', (native) => native.dropColumns(['day']), /dropped the column "day"/],
])('fails when another writer %s', async (_, rival, message) => {
  const { uri, native, merge } = await sample();
  raceCommit(uri, () => rival(native));
  const failure = await failureOf(merge({ columns: { a: 'day' } }));
  expect(failure).toMatchObject({ type: 'Conflict', message: expect.stringMatching(message) });
  expectNoStrays(uri);
});

it('takes columns from the command line', async () => {
  const { uri } = await sample({ fragments: 1 });
  const flags = ['--set', 'even=id % 2 = 0', '--set', 'next=id + 1', '--where', 'id < 2', '--if-exists', 'fill-nulls'];
  const { stdout } = await runCommand(['merge-columns', uri, ...flags], env.folder);
  expect(stdout).toMatch(/^Wrote even, next for 2 rows in 1 fragment/);
  await expectColumn(uri, 'even', ({ id }) => (id < 2 ? id === 0 : null));
  expect(await runCommand(['merge-columns', uri, '--set', 'a=1', 'a=2'], env.folder)).toMatchObject({ status: 2 });
});
