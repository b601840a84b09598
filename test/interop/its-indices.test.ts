// Indices that pylance made.
import { describe, expect, it } from 'vitest';
import { useLance } from '../support/harness.js';
import { latestOf, rows } from '../support/tables.js';
import { append, buildIndex, expectIndexed, expectKept, writeSample } from './support/judge.js';
import { expectLosslessManifests } from './support/manifests.js';
import { NEWEST, OLDER, SAME, usePylance } from './support/pylance.js';

const env = useLance();
const [same, newest, oldest] = [SAME, NEWEST, OLDER[0]].map(usePylance);

const ONLY_IN_PYTHON = { ZONEMAP: 'id', BLOOMFILTER: 'id', NGRAM: 'text' };
const OTHERS = { BTREE: 'id', BITMAP: 'day', LABEL_LIST: 'tags', INVERTED: 'text', IVF_PQ: 'vector' };
const cases = (types, py, stable = false) =>
  Object.entries(types).map(([type, column]) => ({ type, column, py, stable, release: py.release }));

describe('an index from pylance', () => {
  it.each([
    ...cases({ ...ONLY_IN_PYTHON, ...OTHERS }, same),
    ...cases({ BLOOMFILTER: 'id', NGRAM: 'text', ...OTHERS }, newest),
    ...cases({ ...ONLY_IN_PYTHON, BTREE: 'id', BITMAP: 'day' }, oldest),
    ...cases(ONLY_IN_PYTHON, same, true),
  ])('$release is extended and compacted: $type (stable ids $stable)', async ({ py, column, type, stable }) => {
    const uri = env.newUri();
    await writeSample(py, uri, { stable });
    await buildIndex(py, uri, column, type);
    await append(py, uri, rows(1000, 100));
    await py.on(uri, `ds.delete("id % 7 = 0"); ds.update({"text": "'zulu'", "day": "77"}, "id % 41 = 3")`);
    expectLosslessManifests(uri);
    for (const operation of ['optimizeIndices', 'compact']) {
      await expectKept(py, uri, operation, () => env.lance[operation]({ table: { uri } }));
      await expectIndexed(py, uri, operation);
    }
    expect(latestOf(uri).fragments).toHaveLength(1);
  });

  it.each([
    ['ZONEMAP', 'id', 'nested.id = 1001', false],
    ['BLOOMFILTER', 'id', 'nested.id = 1001', true],
    ['NGRAM', 'text', "contains(nested.text, 'row 1001')", true],
  ])('on a nested column is extended and compacted: %s', async (type, field, filter, stable) => {
    const uri = env.newUri();
    const code = `
      def part(first):
          rows = shaped("plain", first, 100)
          return pa.table({"id": rows["id"], "nested": rows.to_struct_array()})
      ds = lance.write_dataset(part(0), uri, enable_stable_row_ids=stable)
      ds.create_scalar_index("nested." + field, type)
      ds.insert(part(1000))
      ds.delete("id % 5 = 0")`;
    await same.run(code, { uri, type, field, stable });
    for (const operation of ['optimizeIndices', 'compact']) {
      await env.lance[operation]({ table: { uri } });
      await expectIndexed(same, uri, operation);
      // Lance plans a nested column's filter with no other type.
      const plan = await same.on(uri, 'return ds.scanner(filter=filter).explain_plan()', { filter });
      expect(plan.includes('ScalarIndex')).toBe(type === 'ZONEMAP');
      expect(await same.rows(uri, { filter })).toMatchObject([{ id: 1001 }]);
    }
  });

  it('on a nested column follows the values that mergeColumns changes', async () => {
    const [uri, patch] = [env.newUri(), env.newUri()];
    const code = `
      def part(values):
          return pa.table({"id": range(len(values)), "nested": [{"x": each} for each in values]})
      lance.write_dataset(part([1, 2, 3]), uri).create_scalar_index("nested.x", "BTREE")
      lance.write_dataset(part([3]), patch)`;
    await same.run(code, { uri, patch });
    const sources = [{ table: { uri: patch } }];
    await env.lance.mergeColumns({ table: { uri }, sources, on: 'id', ifExists: 'recompute' });
    await expectIndexed(same, uri);
    expect(await same.rows(uri, { filter: 'nested.x != 2' })).toMatchObject([{ id: 0 }, { id: 2 }]);
    expect(await same.rows(uri, { filter: 'nested.x = 1' })).toEqual([]);
  });

  it.each([
    ['ZONEMAP in a newer format', newest, 'plain', 'ds.create_scalar_index("id", "ZONEMAP")'],
    [
      'IVF_PQ without details',
      oldest,
      'float16',
      'ds.create_index("vector", "IVF_PQ", num_partitions=2, num_sub_vectors=2, max_iters=1)',
    ],
    ['IVF_SQ', same, 'float16', 'ds.create_index("vector", "IVF_SQ", num_partitions=2)'],
    ['IVF_HNSW_FLAT', same, 'float16', 'ds.create_index("vector", "IVF_HNSW_FLAT", num_partitions=2)'],
    [
      'JSON',
      same,
      'json',
      'ds.create_scalar_index("doc", lance.indices.IndexConfig("json", dict(target_index_type="btree", path="x")))',
    ],
  ])('of type %s is reported and left alone', async (_, py, shape, build) => {
    const uri = env.newUri();
    await py.run(`ds = lance.write_dataset(shaped(shape, 0, 300), uri, max_rows_per_file=100)\n${build}`, {
      uri,
      shape,
    });
    await py.on(uri, 'for first in (300, 310): ds.insert(shaped(shape, first, 10))', { shape });
    const { segments } = latestOf(uri);
    expect(await env.lance.optimizeIndices({ table: { uri } })).toMatchObject({
      changed: false,
      indices: [{ skipped: expect.stringMatching(/unknown or legacy/) }],
    });
    expect(await env.lance.compact({ table: { uri } })).toMatchObject({
      heldBackBy: [segments[0].name],
      fragmentsRemoved: 2,
    });
    expect(latestOf(uri).segments).toEqual(segments);
    expect(await py.on(uri, 'return len(contents(ds))')).toBe(320);
  });

  it.each([
    ['float16', 'l2'],
    ['uint8', 'hamming'],
    ['multi-vector', 'cosine'],
  ])('on a %s column finds each vector after our upkeep', async (shape, metric) => {
    const uri = env.newUri();
    const make = `
      ds = lance.write_dataset(shaped(shape, 0, 300), uri, max_rows_per_file=100)
      ds.create_index("vector", "IVF_FLAT", metric=metric, num_partitions=2)
      ds.insert(shaped(shape, 300, 20))
      ds.delete("id % 7 = 0")`;
    await same.run(make, { uri, shape, metric });
    const search = `
      queries = [np.array(shaped(shape, id, 1)["vector"][0].as_py()) for id in (1, 150, 310)]
      nearest = [dict(column="vector", q=q, k=1, nprobes=10, metric=metric) for q in queries]
      return [ds.to_table(columns=["id"], nearest=each)["id"][0].as_py() for each in nearest]`;
    for (const operation of ['optimizeIndices', 'compact']) {
      expect((await env.lance[operation]({ table: { uri } })).changed).toBe(true);
      await expectIndexed(same, uri);
      expect(await same.on(uri, search, { shape, metric })).toEqual([1, 150, 310]);
    }
  });
});
