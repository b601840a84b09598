// Lists of numbers are read by this package's own code, so every way in which pyarrow and DuckDB store them is compared.
import { execFileSync } from 'node:child_process';
import { expect, it } from 'vitest';
import { useLance } from '../support/harness.js';
import { usePylance } from './support/pylance.js';
import { ensureDuckDb } from './support/releases.js';

const env = useLance();
const pylance = usePylance();

const WRITE = `
  import numpy as np, pyarrow.parquet as pq
  random = np.random.default_rng(7)

  def lists(lengths, dtype, kinds=None, mask=None, large=False):
      offsets = np.concatenate([[0], np.cumsum(lengths)])
      values = random.integers(0, kinds, offsets[-1]) if kinds else random.normal(0, 1e4, offsets[-1])
      make = pa.LargeListArray if large else pa.ListArray
      return make.from_arrays(pa.array(offsets, pa.int64() if large else pa.int32()), values.astype(dtype), mask=mask)

  same, ragged = np.full(rows, 24), random.integers(1, 60, rows)
  required = pa.list_(pa.field("item", pa.float32(), nullable=False))
  table = pa.table({
      "first": lists(same, "f4").cast(pa.list_(pa.float32(), 24)),
      "id": np.arange(rows),
      "halves": pa.FixedSizeListArray.from_arrays(random.normal(0, 1, rows * 5).astype("f2"), 5),
      "doubles": lists(ragged, "f8", large=True),
      "kind": pa.array([f"k{at % 3}" for at in range(rows)]).dictionary_encode(),
      "tokens": lists(ragged, "i4", kinds=50_000),
      "ones": lists(np.ones(rows, int), "u4", kinds=1),
      "longs": lists(same, "i8", kinds=3),
      "at": pa.array(np.arange(rows), pa.timestamp("us", "Asia/Tokyo")),
      "point": pa.array([{"x": at, "path": [at, 1.5]} for at in range(rows)]),
      "small": lists(ragged, "i1", kinds=100),
      "one_null": lists(np.where(np.arange(rows) == rows - 9, 0, 7), "f4", mask=pa.array(np.arange(rows) == rows - 9)),
      "one_empty": lists(np.where(np.arange(rows) == 5, 0, 7), "f4"),
      "long_rows": lists(np.where(np.arange(rows) % 1000 == 95, 20_000, 2), "f4").cast(required),
  })
  pq.write_table(table.select(only or table.column_names), path, **settings)`;

const COMPARE = `
  import pyarrow.parquet as pq
  wanted, stored = pq.read_table(path), ds.to_table()
  differs = lambda name: not stored[name].equals(wanted[name].cast(stored[name].type))
  return [stored.column_names == wanted.column_names, list(filter(differs, wanted.column_names))]`;

it.each([
  ['its defaults', 5000, {}],
  ['a row group that is read in windows', 16_000, { compression: 'none', data_page_size: 9000 }],
  [
    'small pages, dictionaries and row groups',
    5000,
    { data_page_size: 500, dictionary_pagesize_limit: 4000, row_group_size: 1700 },
  ],
  ['version 2 pages and Zstandard', 5000, { data_page_version: '2.0', compression: 'zstd', data_page_size: 9000 }],
  ['version 2 pages without dictionaries', 5000, { data_page_version: '2.0', use_dictionary: false }],
  [
    'format 1.0 with gzip and old list names',
    1200,
    { version: '1.0', compression: 'gzip', use_compliant_nested_type: false },
  ],
  [
    'split byte streams and LZ4',
    1200,
    { use_dictionary: false, use_byte_stream_split: ['first.list.element'], compression: 'lz4' },
  ],
  ['no Arrow schema, with checksums', 1200, { store_schema: false, write_page_checksum: true }],
  ['only vectors', 1200, {}, ['first', 'doubles']],
])('keeps every value of a Parquet file that pyarrow wrote with %s', async (_, rows, settings, only = null) => {
  const [uri, path] = [env.newUri(), `${env.newUri()}.parquet`];
  await pylance.run(WRITE, { path, rows, settings, only });
  await env.lance.write({ table: { uri }, mode: 'create', sources: [{ uri: path }], bytesPerFragment: '2MB' });
  expect(await pylance.on(uri, COMPARE, { path })).toEqual([true, []]);
});

it.each([
  ['v1', 10_000],
  ['v2', 10_000],
  ['v2', 130_000],
])('keeps every value of a Parquet file that DuckDB wrote as %s with %i rows', async (version, rows) => {
  const [uri, path] = [env.newUri(), `${env.newUri()}.parquet`];
  const query = `
    SELECT i AS id, md5(i::text) || md5((-i)::text) AS text, nullif(i * 3, 9000)::int AS gaps, [i, i * 7] AS pair,
      {'a': i, 'b': 'x' || i} AS point, [random(), random(), random(), random()]::float[] AS scores, random() AS score
    FROM range(${rows}) AS t(i)`;
  const copy = `COPY (${query}) TO '${path}' (parquet_version ${version}, compression uncompressed)`;
  execFileSync(await ensureDuckDb(), ['-c', 'import duckdb, sys; duckdb.sql(sys.argv[1])', copy]);
  await env.lance.write({ table: { uri }, mode: 'create', sources: [{ uri: path }], bytesPerFragment: '2MB' });
  expect(await pylance.on(uri, COMPARE, { path })).toEqual([true, []]);
});
