// Checks that an index answers as a scan of the same rows does.
import * as lancedb from '@lancedb/lancedb';
import { expect } from 'vitest';
import { open, plain, row, SCHEMA } from './tables.js';

/** Each type of index, with the column of the sample table that it goes on. */
export const INDICES = [
  { type: 'btree', column: 'id' },
  { type: 'bitmap', column: 'day' },
  { type: 'label_list', column: 'tags' },
  { type: 'fts', column: 'text' },
  { type: 'fm', column: 'text' },
  ...['ivf_flat', 'ivf_pq', 'ivf_rq', 'ivf_hnsw_pq', 'ivf_hnsw_sq'].map((type) => ({
    type,
    column: 'vector',
    options: { numPartitions: 2, ...(type.endsWith('pq') && { numSubVectors: 8, maxIterations: 5 }) },
  })),
];

const FILTERS = {
  btree: [
    ['id >= 90 AND id < 777', ({ id }) => id >= 90 && id < 777],
    ['id > 1000', ({ id }) => id > 1000],
  ],
  bitmap: [
    ['day = 3', ({ day }) => day === 3],
    ['day = 77', ({ day }) => day === 77],
  ],
  label_list: [[`array_has_any(tags, ['u2', 'new'])`, ({ tags }) => tags.includes('u2') || tags.includes('new')]],
  fm: [
    [`contains(text, 'vo del')`, ({ text }) => text.includes('vo del')],
    [`contains(text, 'zulu')`, ({ text }) => text.includes('zulu')],
  ],
};

/** Queries fetch a payload column, so that a wrong row address shows. */
export async function expectRightAnswers(uri: string, type: string) {
  const table = await open(uri);
  const all = await plain(table.query());
  if (type === 'fts') {
    for (const word of ['delta', 'zulu']) {
      const found = await plain(table.query().fullTextSearch(word).select(['id', 'text', '_score']).limit(1e6));
      const expected = all.filter(({ text }) => text.includes(word));
      expect(found.map(({ id, text }) => [id, text])).toEqual(expected.map(({ id, text }) => [id, text]));
    }
  } else if (type.startsWith('ivf')) {
    expect(await recall(table, all)).toBeGreaterThanOrEqual(type === 'ivf_flat' ? 1 : 0.9);
  } else {
    for (const [filter, test] of FILTERS[type])
      expect(await plain(table.query().where(filter)), filter).toEqual(all.filter(test));
  }
}

/** No row is left out of any index. */
export async function expectFullCoverage(uri: string) {
  const table = await open(uri);
  const indices = await table.listIndices();
  expect(indices.length).toBeGreaterThan(0);
  for (const { name } of indices) expect((await table.indexStats(name)).numUnindexedRows, name).toBe(0);
}

/** BM25 scores are those of one native build over the same rows. */
export async function expectScoresOfOneBuild(uri: string) {
  const table = await open(uri);
  const reference = await (
    await lancedb.connect('memory://')
  ).createTable('r', await plain(table.query()), { schema: SCHEMA, mode: 'overwrite' });
  await reference.createIndex('text', { config: lancedb.Index.fts() });
  const scores = async (each) =>
    (await plain(each.query().fullTextSearch('delta echo').select(['id', '_score']).limit(1e6))).map(
      ({ id, _score }) => [id, _score.toFixed(4)],
    );
  expect(await scores(table)).toEqual(await scores(reference));
}

async function recall(table, all) {
  let hits = 0;
  for (let query = 0; query < 10; query++) {
    const { vector } = row(1e6 + query);
    const distance = (each) => each.vector.reduce((total, value, at) => total + (value - vector[at]) ** 2, 0);
    const nearest = all.toSorted((left, right) => distance(left) - distance(right)).slice(0, 10);
    const found = await plain(
      table.vectorSearch(vector).nprobes(100).ef(400).refineFactor(20).limit(10).select(['id', '_distance']),
    );
    expect(new Set(found.map(({ id }) => id)).size).toBe(10);
    hits += found.filter(({ id }) => nearest.some((each) => each.id === id)).length;
  }
  return hits / 100;
}
