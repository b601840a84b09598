import { describe, expect, it } from 'vitest';
import { expectRightAnswers, INDICES } from '../support/answers.js';
import { useLance } from '../support/harness.js';
import { latestOf, rows } from '../support/tables.js';
import { append, expectIndexed, expectKept, writeSample } from './support/judge.js';
import { NEWEST, SAME, usePylance } from './support/pylance.js';

const env = useLance();
const [same, newest] = [usePylance(SAME), usePylance(NEWEST)];

const MERGE = 'ds.optimize.optimize_indices(num_indices_to_merge=100)';
const compaction = (rows: number, defer: boolean) =>
  `ds.optimize.compact_files(target_rows_per_fragment=${rows}, defer_index_remap=${defer ? 'True' : 'False'})`;

/** The newest release would turn our indices on stable row ids into a kind that we refuse. */
const variants = (at: number) =>
  [
    { py: at % 2 ? same : newest, stable: false, defer: true },
    { py: at % 2 ? newest : same, stable: false, defer: false },
    { py: same, stable: true, defer: false },
  ].map((variant) => ({ ...variant, release: variant.py.release }));

const TYPES = [
  ...INDICES,
  { type: 'ngram', column: 'text' },
  { type: 'zonemap', column: 'id' },
  { type: 'bloomfilter', column: 'id' },
];

describe.each(TYPES)('our $type segments', (index) => {
  it.each(variants(TYPES.indexOf(index)))(
    'take turns with the upkeep of pylance $release (stable ids $stable, deferred remap $defer)',
    async ({ py, stable, defer }) => {
      const uri = env.newUri();
      const table = { uri };
      const step = (name, work) => expectKept(py, uri, name, work);
      await writeSample(py, uri, { fragments: 8, stable });
      await py.on(uri, 'ds.delete("id % 17 = 0")');
      await step('our build', () => env.lance.createIndex({ table, ...index, segmentRows: 400 }));
      await step('our compaction', () => env.lance.compact({ table, targetRows: 200, deferIndexRemap: defer }));
      await py.on(uri, 'ds.delete("id % 19 = 0")');
      await step('its compaction', () => py.on(uri, compaction(400, defer)));

      await append(py, uri, rows(800, 100));
      await step('our upkeep', () => env.lance.optimizeIndices({ table, segmentRows: 400 }));
      await expectIndexed(py, uri);
      await step('its merge', () => py.on(uri, MERGE));
      await step('our second compaction', () => env.lance.compact({ table, deferIndexRemap: defer }));
      await step('our drain', () => env.lance.optimizeIndices({ table, drainReuseIndex: true }));
      expect(new Set(latestOf(uri).segments.map(({ name }) => name))).toEqual(new Set([`${index.column}_idx`]));
      await expectIndexed(py, uri);
      if (INDICES.includes(index)) await expectRightAnswers(uri, index.type);
    },
  );
});

it('with stable row ids, rows that a compaction left out take no places in ranked answers', async () => {
  const uri = env.newUri();
  const table = { uri };
  await writeSample(same, uri, { stable: true });
  await env.lance.createIndex({ table, column: 'text', type: 'fts' });
  await env.lance.createIndex({ table, column: 'vector', type: 'ivf_flat', options: { numPartitions: 1 } });
  const search = `
    searches = [dict(full_text_query="delta", limit=10), dict(nearest=dict(column="vector", q=[0.5] * 16, k=10))]
    return [ds.to_table(**each).num_rows for each in searches]`;
  for (const predicate of ['id % 2 = 0', 'id < 200']) {
    await same.on(uri, 'ds.delete(predicate)', { predicate });
    expect(await env.lance.compact({ table })).toMatchObject({ changed: true, segmentsBuilt: 0 });
    expect(await same.on(uri, search)).toEqual([10, 10]);
  }
});
