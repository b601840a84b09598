import { rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import {
  Field,
  FixedSizeList,
  Float16,
  Float32,
  Float64,
  makeData,
  makeVector,
  Table,
  tableFromArrays,
  Uint8,
} from 'apache-arrow';
import { describe, expect, it } from 'vitest';
import { readPartitions } from '../dist/activities/indices/vector.js';
import { storedCoverage } from '../dist/lance/indices.js';
import { LocalStore } from '../dist/storage/local.js';
import { expectFullCoverage, expectRightAnswers } from './support/answers.js';
import { failureOf, raceCommit, useLance } from './support/harness.js';
import {
  expectNoStrays,
  filesOf,
  idsOf,
  latestOf,
  makeTable,
  open,
  operationsSince,
  rewriteLatest,
  rows,
} from './support/tables.js';

const env = useLance();
const create = (uri, options = {}) =>
  env.lance.createIndex({ table: { uri }, column: 'id', type: 'BTree', ...options });
const optimize = (uri, options = {}) => env.lance.optimizeIndices({ table: { uri }, ...options });
const coverage = (uri) => latestOf(uri).segments.map((segment) => [...storedCoverage(latestOf(uri), segment)]);
const partitions = (uri) =>
  Promise.all(
    latestOf(uri).segments.map((segment) => readPartitions({ store: new LocalStore(uri) }, latestOf(uri), segment)),
  );
const createTable = async (uri, data) =>
  (await lancedb.connect(dirname(uri), { readConsistencyInterval: 0 })).createTable(basename(uri, '.lance'), data);

function vectors(count, type, values) {
  const child = makeData({ type, data: values.from({ length: count * 8 }, () => 1 + Math.random() * 200) });
  return new Table({
    vector: makeVector(makeData({ type: new FixedSizeList(8, new Field('item', type, true)), length: count, child })),
  });
}

describe('createIndex', () => {
  it('commits even, contiguous segments in one version; a small table gets one', async () => {
    const uri = env.newUri();
    await makeTable(uri, { fragments: 9, size: 10 });
    expect(await create(uri, { segmentRows: 40 })).toMatchObject({
      name: 'id_idx',
      segmentsBuilt: 3,
      rowsIndexed: 90,
      versionAfter: 11,
    });
    expect(coverage(uri)).toEqual([
      [0, 1, 2],
      [3, 4, 5],
      [6, 7, 8],
    ]);
    expect((await create(uri, { column: 'day', type: 'bitmap' })).segmentsBuilt).toBe(1);
    expectNoStrays(uri);
  });

  it('builds only what is missing when asked again, and a part when given fragment ids', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    const fts = { column: 'text', type: 'inverted', options: { withPosition: true, customStopWords: ['echo'] } };
    await create(uri, { ...fts, fragmentIds: [2, 0, 2] });
    expect(await create(uri, fts)).toMatchObject({ fragmentsIndexed: 2 });
    expect(coverage(uri)).toEqual([
      [0, 2],
      [1, 3],
    ]);
    expect((await create(uri, fts)).changed).toBe(false);
    const search = async (query) => (await (await open(uri)).query().fullTextSearch(query).limit(999).toArray()).length;
    expect(await search('echo')).toBe(0);
    expect(await search(new lancedb.PhraseQuery('bravo delta', 'text'))).toBe(
      (await idsOf(uri, `text LIKE '%bravo delta%'`)).length,
    );
  });

  it.each([
    [{ column: 'nope' }, /no column "nope". Its columns are: id, day/],
    [{ type: 'fts' }, /fts index cannot be built on id/],
    [{ column: 'text', type: 'fts', options: { language: 'Klingon' } }, /options.language.*English/],
    [{ column: 'text', type: 'ivf_pq' }, /cannot be built on text/],
    [{ column: 'vector', type: 'ivf_pq' }, /Too few rows.*at least 256.*200 rows/],
    [{ column: 'vector', type: 'ivf_flat', options: { numPartitions: 500 } }, /Too few rows.*at least 500/],
    [{ options: { numPartitions: 2 } }, /not an option of btree/],
    [{ type: 'hash' }, /type/],
    [{ fragmentIds: [] }, /fragmentIds/],
    [{ fragmentIds: [1, 9] }, /no fragment 9. Its fragments are: 0, 1, 2, 3/],
  ])('refuses %j before any work', async (options, message) => {
    const uri = env.newUri();
    await makeTable(uri);
    const files = filesOf(uri);
    expect(await failureOf(create(uri, options))).toMatchObject({
      type: 'InvalidInput',
      message: expect.stringMatching(message),
    });
    expect(filesOf(uri)).toEqual(files);
  });

  it('refuses other settings under a name that exists, unless it may replace it, which takes one version', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await create(uri, { column: 'text', type: 'fts', segmentRows: 100 });
    await create(uri, { column: 'vector', type: 'ivf_flat', options: { distanceType: 'cosine', numPartitions: 3 } });
    for (const [other, message] of [
      [{ column: 'text', type: 'fts', options: { stem: false } }, /has stem true/],
      [{ column: 'text' }, /is of type fts/],
      [{ name: 'text_idx' }, /is on column text/],
      [{ column: 'vector', type: 'ivf_flat' }, /has distanceType "cosine"/],
      [
        { column: 'vector', type: 'ivf_flat', options: { distanceType: 'cosine', numPartitions: 4 } },
        /has numPartitions 3/,
      ],
    ]) {
      expect((await failureOf(create(uri, other))).message).toMatch(message);
    }
    await create(uri, { column: 'text', replace: true, segmentRows: 50 });
    expect(operationsSince(uri, 7)).toEqual(['createIndex']);
    expect(await native.indexStats('text_idx')).toMatchObject({ indexType: 'BTREE', numIndices: 4 });
  });

  it('indexes nested columns and names that need quoting', async () => {
    const uri = env.newUri();
    const native = await createTable(uri, [{ meta: { userId: 1, bio: 'pilot' }, 'Odd name': 'a' }]);
    await create(uri, { column: 'meta.userId' });
    await create(uri, { column: 'meta.bio', type: 'fts' });
    await create(uri, { column: 'Odd name', type: 'bitmap' });
    await native.add([{ meta: { userId: 2, bio: 'sailor' }, 'Odd name': 'b' }]);
    await optimize(uri);
    expect((await native.listIndices()).map(({ name }) => name).sort()).toEqual([
      'Odd name_idx',
      'meta.bio_idx',
      'meta.userId_idx',
    ]);
    expect(await native.query().fullTextSearch('sailor').toArray()).toHaveLength(1);
    await expectFullCoverage(uri);
    expect(await native.query().where('meta.`userId` = 2').explainPlan()).toMatch(/ScalarIndexQuery/);
    expect(await native.countRows("meta.`userId` = 2 AND `Odd name` = 'b'")).toBe(1);
  });

  it.each([
    ['float16', new Float16(), Uint16Array, 'l2'],
    ['float64', new Float64(), Float64Array, 'dot'],
    ['float32', new Float32(), Float32Array, 'cosine'],
    ['uint8', new Uint8(), Uint8Array, 'hamming'],
  ])('shares one model among the segments over %s vectors', async (_, type, values, distanceType) => {
    const uri = env.newUri();
    const native = await createTable(uri, vectors(300, type, values));
    await native.add(vectors(3, type, values));
    await create(uri, {
      column: 'vector',
      type: 'ivf_flat',
      segmentRows: 300,
      options: { distanceType, numPartitions: 5 },
    });
    expect(await partitions(uri)).toEqual([5, 5]);
    await expectFullCoverage(uri);
  });

  it.each(['lance.task', 'lance.commit'])(
    'rebuilds the segments whose fragments were compacted before %s',
    async (activity) => {
      const uri = env.newUri();
      await makeTable(uri, { fragments: 8 });
      env.before(activity, () => env.lance.compact({ table: { uri }, targetRows: 100, maxFragments: 2 }));
      const job = await env.lance.start.createIndex({ table: { uri }, column: 'id', type: 'btree', segmentRows: 100 });
      expect(await job.result()).toMatchObject({ segmentsBuilt: 4, conflicts: 1 });
      expect(coverage(uri)).toEqual([[2, 3], [4, 5], [6, 7], [8]]);
      expect(operationsSince(uri, 9)).toEqual(['rewrite', 'createIndex']);
      await expectRightAnswers(uri, 'btree');
      expectNoStrays(uri);
    },
  );

  it('never overlaps an index of the same name that came meanwhile', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    raceCommit(uri, () => native.createIndex('id'));
    expect((await create(uri)).changed).toBe(false);
    expect(coverage(uri)).toEqual([[0, 1, 2, 3]]);
    expectNoStrays(uri);
  });
});

describe.each([false, true])(
  'a restore that brings deleted rows back during a build (stable row ids: %s)',
  (stable) => {
    it.each([
      ['createIndex', create, undefined],
      ['createIndex, where as many other rows go', create, 'id = 151'],
      ['optimizeIndices', optimize, undefined],
    ])('leaves no row out of the index of %s', async (_, build, deletedAfterwards) => {
      const uri = env.newUri();
      const native = await makeTable(uri, { stable });
      if (build === optimize) await create(uri, { fragmentIds: [0] });
      const whole = latestOf(uri).version;
      await native.delete('id = 150');
      raceCommit(uri, async () => {
        await native.checkout(whole);
        await native.restore();
        if (deletedAfterwards) await native.delete(deletedAfterwards);
      });
      await build(uri);
      await expectFullCoverage(uri);
      expect(await (await open(uri)).countRows('id = 150')).toBe(1);
    });
  },
);

it('drops a segment of an earlier round whose rows an update has moved under their stable ids', async () => {
  const uri = env.newUri();
  const native = await makeTable(uri, { stable: true });
  raceCommit(uri, async () => {
    await native.update({ where: 'id = 7', values: { id: 1007 } });
    await native.delete('id >= 150 AND id < 200');
  });
  await create(uri, { segmentRows: 50 });
  await expectFullCoverage(uri);
  const table = await open(uri);
  expect([await table.countRows('id = 7'), await table.countRows('id = 1007')]).toEqual([0, 1]);
});

it.each([
  ['a later job', undefined],
  ['its next round', 'id >= 150 AND id < 200'],
])('keeps old entries from %s when a restore brings an update back during a build', async (_, setback) => {
  const uri = env.newUri();
  const native = await makeTable(uri, { stable: true });
  const restore = (version) => native.checkout(version).then(() => native.restore());
  const { version: updated } = await native.update({ where: 'id = 7', values: { id: 1007 } });
  await restore(updated - 1);
  raceCommit(uri, () => restore(updated).then(() => setback && native.delete(setback)));
  await create(uri, { segmentRows: 50 });
  await optimize(uri, { numIndicesToMerge: 0 });
  await expectFullCoverage(uri);
  const table = await open(uri);
  expect([await table.countRows('id = 7'), await table.countRows('id = 1007')]).toEqual([0, 1]);
});

describe('a worker with eight task slots', () => {
  const wide = useLance({ maxConcurrentTasks: 8 });

  it("builds many BTREE segments at once without exhausting Lance's memory pool", async () => {
    const uri = wide.newUri();
    const part = tableFromArrays({ id: Float64Array.from({ length: 200_000 }, Math.random) });
    const native = await createTable(uri, part);
    for (let at = 1; at < 8; at++) await native.add(part);
    const job = await wide.lance.start.createIndex({
      table: { uri },
      column: 'id',
      type: 'btree',
      segmentRows: 200_000,
    });
    expect((await job.result()).segmentsBuilt).toBe(8);
    expect((await wide.events(job.id, 'activityTaskStarted')).filter(({ attempt }) => attempt > 1)).toEqual([]);
  });
});

describe('optimizeIndices', () => {
  it('covers new rows of all indices in one version, and leaves data and old segments as they are', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { size: 100 });
    await native.createIndex('id');
    await native.createIndex('text', { config: lancedb.Index.fts() });
    await native.createIndex('vector', { config: lancedb.Index.ivfPq({ numSubVectors: 8 }) });
    for (const from of [400, 410]) await native.add(rows(from, 10));
    const before = latestOf(uri);
    const { indices } = await optimize(uri);
    expect(indices).toHaveLength(3);
    for (const index of indices)
      expect(index).toMatchObject({ segmentsBefore: 1, segmentsAfter: 2, fragmentsBefore: 4, fragmentsAfter: 6 });
    expect(operationsSince(uri, before.version)).toEqual(['createIndex']);
    expect(latestOf(uri).fragments).toEqual(before.fragments);
    expect(latestOf(uri).segments.slice(0, 3)).toEqual(before.segments);
    expect(await optimize(uri)).toMatchObject({
      changed: false,
      indices: Array(3).fill({ segmentsAfter: 2, fragmentsAfter: 6 }),
    });
  });

  it('reads none of the documents of a full-text index to extend it', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await native.createIndex('text', { config: lancedb.Index.fts() });
    await native.add(rows(200, 10));
    for (const path of filesOf(uri).filter((path) => path.includes('part_'))) rmSync(join(uri, path));
    expect((await optimize(uri)).indices).toMatchObject([{ fragmentsAfter: 5 }]);
  });

  it('fills an index that was made on an empty table', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 0 });
    await create(uri, { column: 'text', type: 'fts' });
    await native.createIndex('vector', { config: lancedb.Index.ivfPq({ numSubVectors: 8 }) });
    await native.add(rows(0, 205));
    expect((await optimize(uri)).indices.map(({ fragmentsAfter }) => fragmentsAfter)).toEqual([1, 0]);
    expect((await optimize(uri)).changed).toBe(false);
    await native.add(rows(205, 200));
    await optimize(uri);
    await expectFullCoverage(uri);
    for (const type of ['fts', 'ivf_pq']) await expectRightAnswers(uri, type);
  });

  it('merges small segments in tiers, and never the large one', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 1, size: 500 });
    await create(uri);
    const counts = [];
    for (let tick = 0; tick < 5; tick++) {
      await native.add(rows(500 + 10 * tick, 10));
      counts.push((await optimize(uri)).indices[0].segmentsAfter);
    }
    expect(counts).toEqual([2, 3, 4, 2, 3]);
    expect(coverage(uri)).toEqual([[0], [1, 2, 3, 4], [5]]);
    expect((await optimize(uri, { numIndicesToMerge: 0 })).changed).toBe(false);
    await optimize(uri, { numIndicesToMerge: 2 });
    expect(coverage(uri)).toEqual([[0], [1, 2, 3, 4, 5]]);
    await expectRightAnswers(uri, 'btree');
  });

  it('does not count stale fragment ids, and heals them only along with other work', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await create(uri);
    await native.delete('id < 50');
    expect(await optimize(uri)).toMatchObject({ changed: false, indices: [{ fragmentsBefore: 3, fragmentsAfter: 3 }] });
    await native.add(rows(200, 10));
    await optimize(uri);
    expect(coverage(uri)).toEqual([[1, 2, 3, 4]]);
  });

  it('drains and drops the reuse index once it has grown long', async () => {
    const uri = env.newUri();
    await makeTable(uri, { fragments: 16, size: 5 });
    await create(uri);
    await env.lance.compact({
      table: { uri },
      targetRows: 10,
      deferIndexRemap: true,
      groupsPerCommit: 1,
      maxFragments: 14,
    });
    expect((await optimize(uri)).changed).toBe(false);
    await env.lance.compact({ table: { uri }, targetRows: 10, deferIndexRemap: true });
    await optimize(uri);
    expect(latestOf(uri).segments.map(({ name }) => name)).toEqual(['id_idx']);
    await expectRightAnswers(uri, 'btree');
  });

  it('retrains a vector index whose table has far outgrown its model', async () => {
    const uri = env.newUri();
    const add = (count) => vectors(count, new Float32(), Float32Array);
    const native = await createTable(uri, add(300));
    await create(uri, { column: 'vector', type: 'ivf_flat' });
    await native.add(add(10_000));
    await optimize(uri);
    expect(await partitions(uri)).toEqual([1, 1]);
    await native.add(add(15_000));
    await optimize(uri, { segmentRows: 15_000 });
    expect(await partitions(uri)).toEqual([6, 6]);
  });

  it('checks the names it is given', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await native.createIndex('id');
    await native.createIndex('day');
    await native.add(rows(200, 10));
    expect((await failureOf(optimize(uri, { indices: [] }))).type).toBe('InvalidInput');
    expect((await failureOf(optimize(uri, { indices: ['nope'] }))).message).toMatch(
      /no index named nope. Its indices are: id_idx, day_idx/,
    );
    expect((await optimize(uri, { indices: ['id_idx', 'id_idx'] })).indices).toHaveLength(1);
    expect((await native.indexStats('day_idx')).numUnindexedRows).toBe(10);
  });

  it('reports zeros for an index that was dropped meanwhile, and does not bring it back', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await native.createIndex('id');
    await native.add(rows(200, 10));
    raceCommit(uri, () => native.dropIndex('id_idx'));
    expect((await optimize(uri)).indices).toMatchObject([{ segmentsBefore: 1, segmentsAfter: 0, fragmentsAfter: 0 }]);
    expect(await native.listIndices()).toEqual([]);
    expectNoStrays(uri);
  });

  it('reports an index of an unknown type and leaves it as it is', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await native.createIndex('id');
    await native.add(rows(200, 10));
    rewriteLatest(uri, (s) =>
      s.with({ segments: s.segments.map((each) => ({ ...each, details: { ...each.details, typeUrl: '/x.Novel' } })) }),
    );
    const files = filesOf(join(uri, '_indices'));
    expect(await optimize(uri)).toMatchObject({
      changed: false,
      indices: [{ skipped: expect.stringContaining('/x.Novel') }],
    });
    expect(filesOf(join(uri, '_indices'))).toEqual(files);
  });

  it('does not answer from the old value of a row that was updated under stable row ids', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { stable: true });
    await create(uri, { column: 'day', type: 'bitmap' });
    await native.update({ where: 'id = 3', values: { day: 77 } });
    await optimize(uri, { numIndicesToMerge: 0 });
    await expectRightAnswers(uri, 'bitmap');
  });
});
