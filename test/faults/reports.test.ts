// Scenarios of troubles that Lance users have reported, which need more rows than the main suite can afford.
import { basename, dirname, join } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import { Field, FixedSizeList, Float32, makeData, makeVector, Table, Utf8, vectorFromArray } from 'apache-arrow';
import { expect, it, onTestFinished } from 'vitest';
import { expectFullCoverage } from '../support/answers.js';
import { useLance } from '../support/harness.js';
import { DIMENSIONS, filesOf, latestOf, open, plain, row } from '../support/tables.js';
import { LONG } from './support/random.js';

const env = useLance();

it.each([true, false])(
  'compacts 50 fragments under a BTREE and a full-text index, and only a remap writes index files (deferred: %s)',
  async (deferIndexRemap) => {
    const size = LONG ? 100_000 : 5000;
    const textOf = (id: number) => `w${id % 4999}`;
    const words = vectorFromArray(Array.from(idsFrom(0, size), textOf), new Utf8());
    const { uri, native } = await tableOf(50, size, () => ({ text: words }));
    await native.createIndex('id');
    await native.createIndex('text', { config: lancedb.Index.fts() });
    const files = filesOf(join(uri, '_indices'));
    const memory = watchCommitMemory();

    const result = await env.lance.compact({ table: { uri }, deferIndexRemap });
    console.log(
      `${50 * size} rows, deferred ${deferIndexRemap}: the commit added ${memory.addedMb()} MB to the process`,
    );
    expect(result).toMatchObject({ fragmentsRemoved: 50, segmentsBuilt: 0 });
    const written = filesOf(join(uri, '_indices')).filter((path) => !files.includes(path));
    expect(written.length === 0).toBe(deferIndexRemap);
    await expectFullCoverage(uri);
    const table = await open(uri);
    const matching = (test) =>
      Array.from(idsFrom(0, 50 * size).filter(test), (id) => ({ id, text: textOf(id % size) }));
    const range = table.query().where(`id >= ${49 * size - 50} AND id < ${49 * size + 50}`);
    expect(await plain(range)).toEqual(matching((id) => id >= 49 * size - 50 && id < 49 * size + 50));
    const hits = table.query().fullTextSearch('w77').limit(1e6);
    expect(await plain(hits)).toMatchObject(matching((id) => textOf(id % size) === 'w77'));
  },
  600_000,
);

it.each([
  { type: 'ivf_pq', refine: 1, options: { numPartitions: 8, numSubVectors: 8, maxIterations: 5 } },
  // One bit a dimension finds too few of the nearest for a fair comparison, unless more candidates are ranked.
  { type: 'ivf_rq', refine: 20, options: { numPartitions: 8 } },
])(
  'keeps the recall of one $type build when segments are merged in pairs, and the results again',
  async ({ refine, ...index }) => {
    const columns = (ids) => ({ vector: vectorsOf(ids) });
    const { uri, native, add } = await tableOf(1, 5000, columns);
    const table = { uri };
    const segmentsAfter = async (numIndicesToMerge: number) => {
      await env.lance.optimizeIndices({ table, numIndicesToMerge });
      return latestOf(uri).segments.length;
    };
    await env.lance.createIndex({ table, column: 'vector', ...index });
    await add(1);
    expect([await segmentsAfter(0), await segmentsAfter(2)]).toEqual([2, 1]);
    await add(2);
    await segmentsAfter(0);
    await add(3);
    expect([await segmentsAfter(0), await segmentsAfter(2), await segmentsAfter(2)]).toEqual([3, 2, 1]);
    await expectFullCoverage(uri);
    const merged = await recallOf(await open(uri), refine);

    const build = index.type === 'ivf_pq' ? lancedb.Index.ivfPq : lancedb.Index.ivfRq;
    await native.createIndex('vector', { config: build(index.options), replace: true });
    const single = await recallOf(native, refine);
    console.log(`${index.type}: recall@10 is ${merged} after the merges, and ${single} after one build`);
    expect(merged).toBeGreaterThan(0.8 * single);
  },
);

const idsFrom = (from: number, count: number) => Int32Array.from({ length: count }, (_, at) => from + at);

/** A table with ids from 0 and these further columns. `add` appends the fragment of that number. */
async function tableOf(fragments: number, size: number, columns: (ids: Int32Array) => object) {
  const uri = env.newUri();
  const part = (at: number, ids = idsFrom(at * size, size)) => new Table({ id: makeVector(ids), ...columns(ids) });
  const database = await lancedb.connect(dirname(uri), { readConsistencyInterval: 0 });
  const native = await database.createTable(basename(uri, '.lance'), part(0));
  const add = (at: number) => native.add(part(at));
  for (let at = 1; at < fragments; at++) await add(at);
  return { uri, native, add };
}

function vectorsOf(ids: Int32Array) {
  const child = makeData({ type: new Float32(), data: Float32Array.from([...ids].flatMap((id) => row(id).vector)) });
  const type = new FixedSizeList(DIMENSIONS, new Field('item', child.type, true));
  return makeVector(makeData({ type, length: ids.length, child }));
}

/** With all partitions probed, so that it rests on the stored codes alone. */
async function recallOf(table, refine: number) {
  let hits = 0;
  for (let query = 0; query < 100; query++) {
    const search = () =>
      table
        .vectorSearch(row(1e6 + query).vector)
        .select(['id', '_distance'])
        .limit(10);
    const [exact, found] = await Promise.all([
      plain(search().bypassVectorIndex()),
      plain(search().nprobes(8).refineFactor(refine)),
    ]);
    hits += found.filter(({ id }) => exact.some((each) => each.id === id)).length;
  }
  return hits / 1000;
}

/** How far resident memory rises above what it was when the first commit began. */
function watchCommitMemory() {
  let [start, peak] = [0, 0];
  env.before('lance.commit', () => (start = peak = process.memoryUsage.rss()));
  const timer = setInterval(() => (peak = Math.max(peak, process.memoryUsage.rss())), 5);
  onTestFinished(() => clearInterval(timer));
  return { addedMb: () => Math.round((peak - start) / 2 ** 20) };
}
