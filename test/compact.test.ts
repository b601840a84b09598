import { randomBytes } from 'node:crypto';
import { readFileSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import {
  Binary,
  Field,
  FixedSizeList,
  Float32,
  Int32,
  makeData,
  makeVector,
  Schema,
  Table,
  tableFromArrays,
  Utf8,
  vectorFromArray,
} from 'apache-arrow';
import { describe, expect, it } from 'vitest';
import { parseContainer } from '../dist/lance/format/container.js';
import { expectFullCoverage, expectRightAnswers, expectScoresOfOneBuild, INDICES } from './support/answers.js';
import { aroundManifestPut, failureOf, raceCommit, useLance } from './support/harness.js';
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
  rewriteLatest,
  rows,
  rowsOf,
  SCHEMA,
} from './support/tables.js';

const env = useLance();
const compact = (uri, options = {}) => env.lance.compact({ table: { uri }, ...options });
const sizes = (uri) => latestOf(uri).fragments.map(({ physicalRows }) => physicalRows);

describe('planning', () => {
  it('merges into even fragments up to the target, in order and in one version, and a second run does nothing', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 12, size: 10 });
    const before = await rowsOf(uri);
    expect(await compact(uri, { targetRows: 50 })).toMatchObject({
      fragmentsRemoved: 12,
      fragmentsAdded: 3,
      rowsRewritten: 120,
    });
    expect(sizes(uri)).toEqual([40, 40, 40]);
    expect(await rowsOf(uri)).toEqual(before);
    expect((await native.query().toArray()).map(({ id }) => id)).toEqual(before.map(({ id }) => id));
    const files = filesOf(uri);
    expect(await compact(uri, { targetRows: 50 })).toMatchObject({ changed: false, versionAfter: 14 });
    expect(filesOf(uri)).toEqual(files);
    expect(operationsSince(uri, 13)).toEqual(['rewrite']);
    expectNoStrays(uri);
  });

  it('leaves fragments near the target alone, unless too much of them is deleted', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 3, size: 100 });
    await native.delete('id < 10 OR id >= 280');
    expect((await compact(uri, { targetRows: 120, deletionThreshold: 0.3 })).changed).toBe(false);
    await compact(uri, { targetRows: 120 });
    expect(latestOf(uri).fragments.map(({ id, physicalRows }) => [id, physicalRows])).toEqual([
      [0, 100],
      [1, 100],
      [3, 80],
    ]);
  });

  it('rewrites only what was added to a table of wide rows', async () => {
    const uri = env.newUri();
    const schema = new Schema([new Field('id', new Int32()), new Field('body', new Binary())]);
    const native = await (await lancedb.connect(dirname(uri))).createEmptyTable(basename(uri, '.lance'), schema);
    for (let round = 0; round < 4; round++) {
      for (let part = 0; part < 4; part++) await native.add([{ id: 4 * round + part, body: randomBytes(200_000) }]);
      expect((await compact(uri, { targetBytes: '1MB' })).fragmentsRemoved).toBe(4);
    }
    expect(sizes(uri)).toEqual([4, 4, 4, 4]);
  });

  it('keeps to a budget, and shows its plan without writing', async () => {
    const uri = env.newUri();
    await makeTable(uri, { fragments: 12, size: 10 });
    const files = filesOf(uri);
    const { plan } = await compact(uri, { targetRows: 40, dryRun: true });
    expect(plan).toMatchObject({
      tasks: 3,
      rows: 120,
      labels: [expect.stringContaining('0 to 3'), expect.anything(), expect.anything()],
    });
    expect(filesOf(uri)).toEqual(files);
    expect((await compact(uri, { targetRows: 40, maxFragments: 7 })).fragmentsRemoved).toBe(7);
    const limited = await compact(uri, { targetRows: 40, maxBytes: Math.round(plan.bytes * 0.21) });
    expect(limited.fragmentsRemoved).toBe(2);
  });

  it('in tiers, does not rewrite a large fragment for a few new rows', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 1, size: 500 });
    for (let at = 0; at < 5; at++) await native.add(rows(500 + 10 * at, 10));
    await compact(uri, { tiered: true });
    expect(sizes(uri)).toEqual([500, 50]);
  });
});

it('commits a long job in stages, and a group that keeps failing costs only itself', async () => {
  const uri = env.newUri();
  await makeTable(uri, { fragments: 20, size: 5 });
  rmSync(join(uri, 'data', latestOf(uri).fragments[6].files[0].path));
  const failure = await failureOf(compact(uri, { targetRows: 10, groupsPerCommit: 4 }));
  expect(failure).toMatchObject({
    type: 'PartlyFailed',
    message: expect.stringMatching(/18 fragments into 9.*2 fragments, 6 to 7.*Not found/i),
  });
  expect(operationsSince(uri, 21)).toEqual(['rewrite', 'rewrite', 'rewrite']);
  expect(sizes(uri)).toEqual([5, 5, ...Array(9).fill(10)]);
  expectNoStrays(uri);
});

describe.each([false, true])('beside other writers (stable row ids %s)', (stable) => {
  async function indexedTable() {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 12, size: 20, stable });
    await native.delete('id % 11 = 0');
    await native.createIndex('id');
    await native.createIndex('text', { config: lancedb.Index.fts() });
    return { uri, native };
  }
  async function expectIntact(uri, expected) {
    expect(await rowsOf(uri)).toEqual(expected);
    for (const type of ['btree', 'fts']) await expectRightAnswers(uri, type);
    expectNoStrays(uri);
  }

  it('carries rows that were deleted or updated meanwhile onto the new fragments, and redoes nothing', async () => {
    const { uri, native } = await indexedTable();
    let expected;
    aroundManifestPut(uri, async (put, nth) => {
      if (nth === 0) await native.delete('id % 7 = 0 OR (id >= 20 AND id < 40)');
      if (nth === 1) await native.update({ where: 'id % 9 = 1', values: { text: 'zulu' } });
      if (nth >= 2 && nth < 5) await native.delete(`id = ${100 + nth}`);
      expected = await rowsOf(uri);
      return put();
    });
    expect(await compact(uri, { targetRows: 80 })).toMatchObject({ fragmentsAdded: 3, conflicts: 5 });
    await expectIntact(uri, expected);
    await env.lance.optimizeIndices({ table: { uri } });
    await expectIntact(uri, expected);
  });

  it('replans only the group that another compaction took', async () => {
    const { uri } = await indexedTable();
    const expected = await rowsOf(uri);
    env.before('lance.commit', () => compact(uri, { targetRows: 80, maxFragments: 4 }));
    expect(await compact(uri, { targetRows: 80 })).toMatchObject({ fragmentsRemoved: 8, fragmentsAdded: 2 });
    await expectIntact(uri, expected);
    await expectFullCoverage(uri);
  });

  it('redoes its work when a column was added meanwhile', async () => {
    const { uri, native } = await indexedTable();
    env.before('lance.commit', () => native.addColumns([{ name: 'twice', valueSql: 'id * 2' }]));
    await compact(uri, { targetRows: 80 });
    expect(sizes(uri)).toHaveLength(3);
    expect(await idsOf(uri, 'twice IS NULL OR twice != id * 2')).toEqual([]);
    expectNoStrays(uri);
  });

  it.each(['bitmap', 'fm'])('keeps the rows of a %s index that came over part of a group meanwhile', async (type) => {
    const { uri, native } = await indexedTable();
    const expected = await rowsOf(uri);
    const index = { table: { uri }, type, name: 'late', column: type === 'fm' ? 'text' : 'day', fragmentIds: [0, 1] };
    env.before('lance.commit', () => env.lance.createIndex(index));
    await compact(uri, { targetRows: 80 });
    expect(sizes(uri)).toHaveLength(3);
    expect((await native.indexStats('late')).numIndexedRows).toBeGreaterThanOrEqual(36);
    await expectRightAnswers(uri, type);
    await expectIntact(uri, expected);
  });

  it('ends well when its pinned files are compacted and cleaned up under it', async () => {
    const { uri, native } = await indexedTable();
    const expected = await rowsOf(uri);
    env.before('lance.task', () => optimizeAndPrune(native));
    expect((await compact(uri, { targetRows: 80 })).fragmentsRemoved).toBe(0);
    await expectIntact(uri, expected);
  });
});

describe('indices', () => {
  it("leaves them fit for LanceDB's own compaction", async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await native.createIndex('id');
    await native.createIndex('text', { config: lancedb.Index.fts() });
    await compact(uri);
    await native.delete('id >= 150');
    await native.optimize();
    for (const type of ['btree', 'fts']) await expectRightAnswers(uri, type);
  });

  it.each(INDICES.filter(({ type }) => /btree|fts|ivf/.test(type)))(
    'gives a $type segment the new row addresses in the same version, without indexing anything',
    async (index) => {
      const uri = env.newUri();
      const native = await makeTable(uri, { fragments: 8, size: 100 });
      await env.lance.createIndex({ table: { uri }, ...index });
      await native.add(rows(800, 10));
      raceCommit(uri, () => native.add(rows(810, 10)));
      expect(await compact(uri, { targetRows: 200, maxFragments: 6 })).toMatchObject({
        fragmentsAdded: 3,
        segmentsBuilt: 0,
      });
      expect(operationsSince(uri, 12)).toEqual(['reserve', 'rewrite']);
      const { segments } = latestOf(uri);
      await env.lance.optimizeIndices({ table: { uri } });
      expect(latestOf(uri).segments[0]).toEqual(segments[0]);
      await expectFullCoverage(uri);
      await expectRightAnswers(uri, index.type);
      expectNoStrays(uri);

      await native.delete('id % 3 = 0');
      await optimizeAndPrune(native);
      await expectRightAnswers(uri, index.type);
    },
  );

  it('remaps large segments past a few deleted rows, whose entries never answer', async () => {
    const uri = env.newUri();
    const part = (from) => {
      const id = Int32Array.from({ length: 35_000 }, (_, at) => from + at);
      const child = makeData({
        type: new Float32(),
        data: Float32Array.from({ length: 8 * id.length }, (_, at) => id[at >> 3]),
      });
      const vectors = makeData({
        type: new FixedSizeList(8, new Field('item', child.type, true)),
        length: id.length,
        child,
      });
      return new Table({
        id: makeVector(id),
        text: vectorFromArray(
          [...id].map((each) => `w${each}`),
          new Utf8(),
        ),
        vector: makeVector(vectors),
      });
    };
    const native = await (
      await lancedb.connect(dirname(uri), { readConsistencyInterval: 0 })
    ).createTable(basename(uri, '.lance'), part(0));
    await native.add(part(35_000));
    await native.createIndex('id');
    await native.createIndex('text', { config: lancedb.Index.fts() });
    await native.createIndex('vector', { config: lancedb.Index.ivfFlat({ numPartitions: 2 }) });
    await native.delete('id % 100 = 1');
    const expectAnswers = async () => {
      const ids = async (query) => (await plain(query)).map(({ id }) => id);
      expect(await idsOf(uri, 'id >= 50000 AND id < 50004')).toEqual([50000, 50002, 50003]);
      expect(await native.countRows('id >= 0')).toBe(69_300);
      expect(await ids(native.query().fullTextSearch('w50001 w50002 w1'))).toEqual([50002]);
      expect(await ids(native.vectorSearch(Array(8).fill(50001)).limit(2))).toEqual([50000, 50002]);
    };
    expect(await compact(uri)).toMatchObject({ fragmentsAdded: 1, segmentsBuilt: 0 });
    await expectFullCoverage(uri);
    await expectAnswers();
    await native.add(part(70_000).slice(0, 1));
    await native.optimize();
    await native.delete('id = 70000');
    await expectAnswers();
  });

  it('leaves their files untouched on request, and answers through the reuse index', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 8 });
    await native.createIndex('id');
    await native.createIndex('text', { config: lancedb.Index.fts() });
    const files = filesOf(join(uri, '_indices'));
    expect((await compact(uri, { deferIndexRemap: true })).segmentsBuilt).toBe(0);
    expect(filesOf(join(uri, '_indices'))).toEqual(files);
    await expectFullCoverage(uri);
    await expectScoresOfOneBuild(uri);
  });

  it.each([false, true])(
    'compacts across interleaved segments with full coverage (stable row ids %s)',
    async (stable) => {
      const uri = env.newUri();
      await makeTable(uri, { fragments: 32, size: 5, stable });
      for (let first = 0; first < 4; first++) {
        const fragmentIds = Array.from({ length: 8 }, (_, at) => first + 4 * at);
        await env.lance.createIndex({ table: { uri }, column: 'text', type: 'fts', fragmentIds });
      }
      expect(latestOf(uri).segments).toHaveLength(4);
      await compact(uri);
      expect(sizes(uri)).toEqual([160]);
      await expectFullCoverage(uri);
      await expectScoresOfOneBuild(uri);
    },
  );

  it('rebuilds all of them when one cannot read through the reuse index, and keeps full-text scores', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 4, size: 20 });
    await native.add(rows(80, 200));
    await native.createIndex('text', { name: 'substring', config: lancedb.Index.fm() });
    await native.createIndex('text', { config: lancedb.Index.fts() });
    await native.delete('id = 1');
    await compact(uri, { targetRows: 200, deferIndexRemap: true });
    expect(operationsSince(uri, 9)).toEqual(['reserve', 'rewrite', 'createIndex', 'createIndex']);
    await expectFullCoverage(uri);
    await expectRightAnswers(uri, 'fm');
    await expectScoresOfOneBuild(uri);
  });

  it('leaves alone what an index of an unknown type covers, and says so', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await native.createIndex('id');
    for (const from of [200, 250]) await native.add(rows(from, 50));
    rewriteLatest(uri, (s) =>
      s.with({ segments: s.segments.map((each) => ({ ...each, details: { ...each.details, typeUrl: '/x.Novel' } })) }),
    );
    expect(await compact(uri)).toMatchObject({ heldBackBy: ['id_idx'], fragmentsRemoved: 2 });
    expect(sizes(uri)).toEqual([50, 50, 50, 50, 100]);
  });

  it('moves a long reuse history out of the manifest, and reads it back', async () => {
    const uri = env.newUri();
    const id = Int32Array.from({ length: 1_000_000 }, (_, at) => at);
    const native = await (
      await lancedb.connect(dirname(uri))
    ).createTable(basename(uri, '.lance'), tableFromArrays({ id }));
    await native.add(tableFromArrays({ id: id.map((each) => each + 1_000_000) }));
    await native.createIndex('id');
    await native.delete('id % 3 = 0');
    await compact(uri, { deferIndexRemap: true });
    expect(filesOf(uri).filter((path) => path.endsWith('details.binpb'))).toHaveLength(1);
    expect((await env.lance.overwriteWhere({ table: { uri }, predicate: 'id = 1500001' })).fragmentsScanned).toBe(1);
    expect(await idsOf(uri, 'id >= 1500000 AND id < 1500005')).toEqual([1500002, 1500004]);
  });
});

it('keeps stable row ids and row versions, and added and dropped columns', async () => {
  const uri = env.newUri();
  const native = await makeTable(uri, { stable: true });
  await native.addColumns([{ name: 'twice', valueSql: 'id * 2' }]);
  await native.dropColumns(['tags']);
  await native.update({ where: 'id % 7 = 0', values: { day: 9 } });
  await native.delete('id % 13 = 0');
  const read = () =>
    plain(
      native
        .query()
        .select(['id', 'day', 'twice', '_rowid', '_row_created_at_version', '_row_last_updated_at_version']),
    );
  const before = await read();
  await compact(uri);
  expect(sizes(uri)).toHaveLength(1);
  expect(await read()).toEqual(before);
});

it.each([
  ['2.1', false],
  ['2.2', true],
])(
  'joins the pages of large files of format %s, and every row reads as before (stable row ids %s)',
  async (version, stable) => {
    const uri = env.newUri();
    const storageOptions = { new_table_data_storage_version: version };
    const native = await makeTable(uri, { fragments: 0, stable, storageOptions });
    const wide = (each) => ({
      ...each,
      text: each.id % 7 ? randomBytes(8000).toString('base64') : null,
      tags: each.id % 5 ? each.tags : null,
    });
    for (const from of [0, 200, 400]) await native.add(rows(from, 200).map(wide));
    const columns = [...SCHEMA.names, ...(stable ? ['_rowid', '_row_created_at_version'] : [])];
    const read = async () => [
      await plain(native.query().select(columns)),
      await plain(native.takeOffsets([3, 199, 200, 599])),
    ];
    const before = await read();
    await compact(uri);
    const { files } = latestOf(uri).fragments[0];
    expect(
      parseContainer(readFileSync(join(uri, 'data', files[0].path))).columns[0].pages.map((page) => page.firstRow),
    ).toEqual([0n, 200n, 400n]);
    expect(await read()).toEqual(before);
    expectNoStrays(uri);

    await native.delete('id % 2 = 0');
    await optimizeAndPrune(native);
    expect(await plain(native.query().select(columns))).toEqual(before[0].filter(({ id }) => id % 2));
  },
);

it('compacts a shallow clone without touching its source', async () => {
  const [source, uri] = [env.newUri(), env.newUri()];
  const native = await makeTable(source);
  await native.delete('id % 11 = 0');
  await native.createIndex('id');
  await (await lancedb.connect(env.folder)).cloneTable(basename(uri, '.lance'), source);
  const files = filesOf(source);
  await env.lance.overwriteWhere({ table: { uri }, predicate: 'id = 1' });
  await compact(uri);
  expect(await rowsOf(uri)).toEqual((await rowsOf(source)).slice(1));
  await expectRightAnswers(uri, 'btree');
  expect((await (await open(uri)).indexStats('id_idx')).numUnindexedRows).toBe(0);
  expect(filesOf(source)).toEqual(files);
});
