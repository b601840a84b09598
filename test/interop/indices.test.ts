import { describe, expect, it } from 'vitest';
import { expectRightAnswers, INDICES } from '../support/answers.js';
import { useLance } from '../support/harness.js';
import { latestOf, rows } from '../support/tables.js';
import { append, buildIndex, expectIndexed, expectKept, writeSample } from './support/judge.js';
import { NEWEST, SAME, usePylance } from './support/pylance.js';

const env = useLance();
const [same, newest] = [usePylance(SAME), usePylance(NEWEST)];

const MERGE = 'ds.optimize.optimize_indices(num_indices_to_merge=100)';
const compaction = (rows: number, defer: boolean) =>
  `ds.optimize.compact_files(target_rows_per_fragment=${rows}, defer_index_remap=${defer ? 'True' : 'False'})`;

const VARIANTS = [
  { stable: false, defer: false },
  { stable: false, defer: true },
  { stable: true, defer: false },
].flatMap((variant) => [same, newest].map((py) => ({ ...variant, py, release: py.release })));

describe.each(INDICES)('our $type segments', (index) => {
  it.each(VARIANTS)(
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
      await expectRightAnswers(uri, index.type);
    },
  );
});

describe.each([same, newest])('an index that pylance $release made', (py) => {
  const TYPES = [
    ['id', 'ZONEMAP'],
    ['id', 'BLOOMFILTER'],
    ['text', 'NGRAM'],
    ['text', 'INVERTED'],
    ['id', 'BTREE'],
    ['day', 'BITMAP'],
    ['tags', 'LABEL_LIST'],
    ['vector', 'IVF_PQ'],
    ['vector', 'IVF_RQ'],
  ].flatMap(([column, type]) => [false, true].map((stable) => ({ column, type, stable })));

  it.each(TYPES)('is extended and compacted: $type (stable ids $stable)', async ({ column, type, stable }) => {
    const uri = env.newUri();
    await writeSample(py, uri, { stable });
    await buildIndex(py, uri, column, type);
    await append(py, uri, rows(1000, 100));
    await py.on(uri, 'ds.delete("id % 7 = 0"); ds.update({"text": "\'zulu\'", "day": "77"}, "id % 41 = 3")');
    for (const operation of ['optimizeIndices', 'compact']) {
      await expectKept(py, uri, operation, () => env.lance[operation]({ table: { uri } }));
      await expectIndexed(py, uri, operation);
    }
    expect(latestOf(uri).fragments).toHaveLength(1);
    await append(py, uri, rows(1100, 10));
    await expectKept(py, uri, 'its merge', () => py.on(uri, MERGE));
  });
});
