import { setTimeout } from 'node:timers/promises';
import * as lancedb from '@lancedb/lancedb';
import { describe, expect, it } from 'vitest';
import { expectRightAnswers } from './support/answers.js';
import { failureOf, raceCommit, useLance } from './support/harness.js';
import {
  expectNoStrays,
  filesOf,
  idsOf,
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
const NEW = rows(1000, 3, { day: 3 });
const replace = (uri, options = {}) =>
  env.lance.overwriteWhere({ table: { uri }, predicate: 'day = 3', sources: [{ rows: NEW }], ...options });
const notDay3 = (all) => all.filter(({ day }) => day !== 3);

it('replaces the matching rows in one version, and leaves the addresses and indices of the others', async () => {
  const uri = env.newUri();
  const native = await makeTable(uri);
  await native.add(rows(200, 10, { day: 3 }));
  await native.delete('id % 4 = 0');
  await native.createIndex('id');
  const addresses = () => plain(native.query().where('day != 3').select(['id', '_rowaddr']));
  const [before, segments] = [await addresses(), latestOf(uri).segments];

  expect(await replace(uri)).toMatchObject({ versionBefore: 8, versionAfter: 9, rowsDeleted: 37, rowsWritten: 3 });
  expect(operationsSince(uri, 8)).toEqual(['update']);
  expect(await idsOf(uri, 'day = 3')).toEqual([1000, 1001, 1002]);
  expect(await addresses()).toEqual(before);
  expect(latestOf(uri).segments).toEqual(segments);
  expect(latestOf(uri).fragments.map(({ id }) => id)).toEqual([0, 1, 2, 3, 5]);
  await expectRightAnswers(uri, 'btree');

  const once = await rowsOf(uri);
  expect(await replace(uri)).toMatchObject({ rowsDeleted: 3 });
  expect(await rowsOf(uri)).toEqual(once);
  expectNoStrays(uri);
});

it('only deletes without input, and makes no version when nothing matches either', async () => {
  const uri = env.newUri();
  await makeTable(uri);
  expect(await replace(uri, { sources: [] })).toMatchObject({ rowsDeleted: 40, rowsWritten: 0 });
  expect(await replace(uri, { sources: undefined })).toMatchObject({ changed: false, versionAfter: 6 });
  expect(operationsSince(uri, 5)).toEqual(['delete']);
});

it('adds to the large deletion files that Lance writes as bitmaps', async () => {
  const uri = env.newUri();
  const native = await makeTable(uri, { fragments: 1, size: 12_000 });
  await native.delete('id % 2 = 0');
  expect(latestOf(uri).fragments[0].deletions.isBitmap).toBe(true);
  await replace(uri, { sources: [] });
  expect(await native.countRows()).toBe(4800);
});

it('visits only the fragments that an index points to, and those it does not cover', async () => {
  const uri = env.newUri();
  const native = await makeTable(uri, { fragments: 10, size: 10 });
  await native.createIndex('id');
  await native.add(rows(25, 1));
  const result = await replace(uri, { predicate: 'id >= 25 AND id < 35', sources: [] });
  expect(result).toMatchObject({ fragmentsScanned: 3, rowsDeleted: 11 });
});

describe('checking the input', () => {
  it('counts and shows rows outside the predicate, NULL included, and commits nothing', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    const files = filesOf(uri);
    const sources = [{ rows: [...NEW, row(2000, { day: 4 }), row(2001, { day: null })] }];
    const failure = await failureOf(replace(uri, { sources }));
    expect(failure).toMatchObject({ type: 'InvalidInput', nonRetryable: true });
    expect(failure.message).toMatch(/^2 of the new rows do not satisfy .*day: 4, id: 2000.*day: NULL, id: 2001/);
    expect(filesOf(uri)).toEqual(files);
    expect(await replace(uri, { sources, validatePredicate: false })).toMatchObject({ rowsWritten: 5 });
  });
});

describe.each([false, true])('beside other writers (stable row ids %s)', (stable) => {
  const RIVALS = {
    'an append': [(native) => native.add(rows(500, 10)), 42],
    'an update into the predicate': [(native) => native.update({ where: 'id = 0', values: { day: 3 } }), 41],
    'an update out of the predicate': [(native) => native.update({ where: 'id = 3', values: { day: 0 } }), 39],
    'a delete': [(native) => native.delete('id < 10'), 38],
    'a compaction and a cleanup': [optimizeAndPrune, 40],
    'an overwrite': [(native) => native.add(rows(0, 10), { mode: 'overwrite' }), 2],
  };

  it.each(Object.keys(RIVALS))('acts as if it ran wholly after %s', async (name) => {
    const uri = env.newUri();
    const native = await makeTable(uri, { stable });
    const [rival, rowsDeleted] = RIVALS[name];
    let between;
    raceCommit(uri, async () => {
      await rival(native);
      between = await rowsOf(uri);
    });
    expect(await replace(uri)).toMatchObject({ rowsDeleted });
    expect((await rowsOf(uri)).map(({ id }) => id)).toEqual([...notDay3(between), ...NEW].map(({ id }) => id));
    expectNoStrays(uri);
  });

  it('deletes matching rows that a restore brought back', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { stable });
    await native.delete('id = 3');
    raceCommit(uri, () => native.checkout(5).then(() => native.restore()));
    await replace(uri);
    expect(await idsOf(uri, 'day = 3')).toEqual([1000, 1001, 1002]);
  });
});

it('lets a native writer that holds an older version rebase without bringing rows back', async () => {
  const uri = env.newUri();
  await makeTable(uri);
  const stale = await (await lancedb.connect(env.folder)).openTable(uri.slice(env.folder.length + 1, -'.lance'.length));
  await replace(uri);
  await stale.delete('id = 0');
  expect(await idsOf(uri, 'day = 3 OR id = 0')).toEqual([1000, 1001, 1002]);
});

it('finishes beside a writer that appends 20 times a second, and no version shows a gap', async () => {
  const uri = env.newUri();
  const native = await makeTable(uri, { fragments: 100, size: 20 });
  let appending = true;
  const appender = (async () => {
    for (let id = 5000; appending; id += 5) await Promise.all([native.add(rows(id, 5)), setTimeout(50)]);
  })();
  const { versionAfter } = await replace(uri, { rowsPerFragment: 1 }).finally(() => (appending = false));
  await appender;
  const reader = await open(uri);
  await reader.checkout(versionAfter);
  expect((await plain(reader.query().where('day = 3'))).map(({ id }) => id)).toEqual([1000, 1001, 1002]);
  await reader.checkout(versionAfter - 1);
  expect(await reader.countRows('day = 3 AND id < 1000')).toBe(200);
});

it('leaves the outcome of some serial order when eight run at once', async () => {
  const uri = env.newUri();
  await makeTable(uri);
  const jobs = Array.from({ length: 8 }, (_, at) => ({ day: at % 3, added: rows(1000 + 10 * at, 2, { day: at % 3 }) }));
  const results = await Promise.all(
    jobs.map(({ day, added }) => replace(uri, { predicate: `day = ${day}`, sources: [{ rows: added }] })),
  );
  const inOrder = jobs.toSorted(
    (left, right) => results[jobs.indexOf(left)].versionAfter - results[jobs.indexOf(right)].versionAfter,
  );
  for (const day of [0, 1, 2]) {
    expect(await idsOf(uri, `day = ${day}`)).toEqual(
      inOrder.findLast((job) => job.day === day).added.map(({ id }) => id),
    );
  }
  expectNoStrays(uri);
});

describe('readVersion', () => {
  it.each([
    ['added', (native) => native.add(rows(503, 1))],
    ['deleted', (native) => native.delete('id = 3')],
    ['updated', (native) => native.update({ where: 'id = 3', values: { text: 'other' } })],
    [
      'updated and then compacted',
      (native) => native.update({ where: 'id = 3', values: { text: 'other' } }).then(() => native.optimize()),
    ],
  ])('fails when matching rows were %s since, before the job or during it', async (_, change) => {
    for (const during of [false, true]) {
      const uri = env.newUri();
      const native = await makeTable(uri);
      if (during) raceCommit(uri, () => change(native));
      else await change(native);
      expect((await failureOf(replace(uri, { readVersion: 5 }))).type).toBe('Conflict');
      expect(await idsOf(uri, 'id >= 1000')).toEqual([]);
      expectNoStrays(uri);
    }
  });

  it('is not put off by changes to other rows, nor by compaction', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await native.add(rows(500, 1));
    await native.delete('id = 1');
    raceCommit(uri, () => native.optimize());
    expect(await replace(uri, { readVersion: 5 })).toMatchObject({ rowsDeleted: 40 });
  });

  it('fails when that version is gone or not there yet', async () => {
    const uri = env.newUri();
    await optimizeAndPrune(await makeTable(uri));
    expect((await failureOf(replace(uri, { readVersion: 4 }))).message).toMatch(/Version 4 was cleaned up/);
    expect((await failureOf(replace(uri, { readVersion: 99 }))).type).toBe('InvalidInput');
  });
});
