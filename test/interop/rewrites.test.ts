// Where a compaction or the upkeep after it could leave a table worse than it was.
import { describe, expect, it } from 'vitest';
import { failureOf, raceCommit, useLance } from '../support/harness.js';
import { latestOf, rows } from '../support/tables.js';
import { append, buildIndex, expectSound, writeSample } from './support/judge.js';
import { usePylance } from './support/pylance.js';

const env = useLance();
const py = usePylance();

describe('a dictionary column with narrow keys', () => {
  // With wide rows the files are large enough to be joined.
  const WRITE = `
    for part in range(3):
      kind = pa.array([f"{part}-{at % values}" for at in range(size)]).cast(pa.dictionary(pa.int8(), pa.string()))
      if nested: kind = pa.LargeListArray.from_arrays(range(size + 1), kind)
      schema = pa.schema([("id", pa.int64()), pa.field("the kind", kind.type, nullable=False), ("pad", pa.binary(width))])
      columns = [range(part * size, (part + 1) * size), kind, [os.urandom(width) for _ in range(size)]]
      lance.write_dataset(pa.table(columns, schema=schema), uri, mode="append" if part else "create")`;
  const read = (uri) => py.on(uri, 'return ds.to_table(columns=["the kind"], batch_size=10**6)[0].to_pylist()');

  it.each([
    { size: 200, width: 1, nested: false },
    { size: 200, width: 1, nested: true },
    { size: 32_768, width: 40, nested: false },
  ])('is compacted only if its keys can number all values: %o', async (shape) => {
    const [few, many] = [env.newUri(), env.newUri()];
    await py.run(WRITE, { uri: few, values: 20, ...shape });
    await py.run(WRITE, { uri: many, values: 100, ...shape });
    const before = [await read(few), await read(many)];
    expect((await env.lance.compact({ table: { uri: few } })).fragmentsAdded).toBe(1);
    const { message } = await failureOf(env.lance.compact({ table: { uri: many } }));
    expect(message).toMatch(/dictionary entries in column `the kind`/);
    expect([await read(few), await read(many)]).toEqual(before);
  });

  it.each([
    [20, 'written'],
    [100, 'refused'],
  ])('is appended to from sources with %i values each: %s', async (values, outcome) => {
    const [uri, source] = [env.newUri(), env.newUri()];
    for (const each of [uri, source]) await py.run(WRITE, { uri: each, values, size: 200, width: 1, nested: false });
    const before = await read(uri);
    const write = env.lance.write({ table: { uri }, mode: 'append', sources: [{ table: { uri: source } }] });
    if (outcome === 'refused') expect((await failureOf(write)).message).toMatch(/dictionary entries in column/);
    else await write;
    expect(await read(uri)).toEqual(outcome === 'refused' ? before : [...before, ...before]);
  });

  it('is not recomputed with more values than its keys can number', async () => {
    const uri = env.newUri();
    await py.run(WRITE, { uri, values: 20, size: 40_000, width: 1, nested: false });
    const before = await read(uri);
    const columns = { 'the kind': 'CAST(id / 300 AS STRING)' };
    const { message } = await failureOf(env.lance.mergeColumns({ table: { uri }, columns, ifExists: 'recompute' }));
    expect(message).toMatch(/dictionary entries in column/);
    expect(await read(uri)).toEqual(before);
  });

  it('is not added by SQL with more values than its keys can number', async () => {
    const uri = env.newUri();
    await py.run('lance.write_dataset(pa.table({"id": range(40_000)}), uri)', { uri });
    const add = (name, rowsEach) => {
      const sql = `arrow_cast(CAST(id / ${rowsEach} AS STRING), 'Dictionary(Int8, Utf8)')`;
      return env.lance.mergeColumns({ table: { uri }, columns: { [name]: sql } });
    };
    await add('few', 1000);
    expect((await failureOf(add('many', 300))).message).toMatch(/dictionary entries in column many/);
    expect(await py.on(uri, 'return ds.to_table().column_names')).toEqual(['id', 'few']);
  });
});

it('keeps the bytes of a blob column whose mark was removed from the table', async () => {
  const uri = env.newUri();
  const write = `
    schema = pa.schema([("id", pa.int64()), pa.field("blob", pa.large_binary(), metadata={"lance-encoding:blob": "true"})])
    for part in range(3):
      blobs = pa.table([range(30 * part, 30 * part + 30), [None, *(os.urandom(50_000) for _ in range(28)), None]], schema=schema)
      ds = lance.write_dataset(blobs, uri, mode="append" if part else "create", data_storage_version="2.1")
    ds.update_field_metadata({"blob": {"lance-encoding:blob": None}})`;
  await py.run(write, { uri });
  const before = await py.rows(uri);
  expect((await env.lance.compact({ table: { uri } })).fragmentsAdded).toBe(1);
  expect(await py.rows(uri)).toEqual(before);
});

it.each([
  ['vector', 'IVF_FLAT', 100, 'nearest=dict(column="vector", q=[0.5] * 16, k=100, nprobes=2)'],
  ['text', 'INVERTED', 200, 'full_text_query="delta", limit=100'],
])('a search of %s finds as many rows after updated fragments are compacted', async (column, type, updated, query) => {
  const uri = env.newUri();
  await writeSample(py, uri, { fragments: 2 });
  await append(py, uri, rows(200, 400));
  await buildIndex(py, uri, column, type);
  const update = 'ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns").execute(sample(patch))';
  await py.on(uri, update, { patch: rows(0, updated).map((each) => ({ id: each.id, [column]: each[column] })) });
  await env.lance.compact({ table: { uri }, targetRows: 400 });
  await env.lance.optimizeIndices({ table: { uri }, numIndicesToMerge: 0 });
  expect(await py.on(uri, `return ds.to_table(columns=["id"], ${query}).num_rows`)).toBe(100);
  await expectSound(py, uri);
});

describe('the fragment reuse index', () => {
  it.each([['id'], ['id', 'day']].map((columns) => ({ columns })))(
    "lets Lance's compaction commit after $columns stopped needing it",
    async ({ columns }) => {
      const uri = env.newUri();
      const table = { uri };
      await writeSample(py, uri, { fragments: 6, size: 20 });
      await env.lance.createIndex({ table, column: 'id', type: 'btree', fragmentIds: [0, 1] });
      await env.lance.createIndex({ table, column: 'day', type: 'btree', fragmentIds: [2, 3] });
      await env.lance.compact({ table, targetRows: 40, deferIndexRemap: true, groupsPerCommit: 1, maxFragments: 4 });
      await env.lance.createIndex({ table, column: 'day', type: 'btree', fragmentIds: [4, 5] });
      await py.on(uri, 'held["early"] = ds');
      for (const column of columns) await env.lance.createIndex({ table, column, type: 'btree', replace: true });
      expect(latestOf(uri).segments).toHaveLength(columns.length === 1 ? 4 : 2);
      await py.run('held["early"].optimize.compact_files(target_rows_per_fragment=40, defer_index_remap=True)');
      expect(latestOf(uri).fragments).toHaveLength(3);
      await expectSound(py, uri);
    },
  );

  it('names no fragment id that a later append can get', async () => {
    const uri = env.newUri();
    await py.run('lance.write_dataset(pa.table({"id": np.arange(2_400_000)}), uri, max_rows_per_file=10**7)', { uri });
    await buildIndex(py, uri, 'id', 'BTREE');
    await py.on(uri, 'ds.delete("id < 250000")');
    // The rewrite gives two fragments, and the second loses all its rows before it lands.
    raceCommit(uri, () => py.on(uri, 'ds.delete("id > 1200000")'));
    await env.lance.compact({ table: { uri }, deferIndexRemap: true });
    expect(await py.on(uri, 'ds.insert(pa.table({"id": [7]})); return ds.count_rows("id = 7")')).toBe(1);
  });
});
