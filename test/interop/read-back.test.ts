// Columns that Lance writes without an error, and may then fail to read.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { failureOf, useLance } from '../support/harness.js';
import { open } from '../support/tables.js';
import { usePylance } from './support/pylance.js';

const env = useLance();
const py = usePylance();

const REFUSED = { type: 'UnsupportedTable', message: expect.stringMatching(/cannot read back .* column c\./) };
const refusalOf = async (job) => {
  const { type, message } = await failureOf(job);
  return { type, message };
};

/** An Arrow file of an id and the column `c`, in batches of this many rows. */
async function sourceOf(column: string, batchRows = 1000) {
  const uri = `${env.newUri()}.arrow`;
  const code = `
    c = ${column}
    table = pa.table({"id": range(len(c)), "c": c})
    with pa.ipc.new_file(uri, table.schema) as file: file.write_table(table, max_chunksize=batch_rows)`;
  await py.run(code, { uri, batch_rows: batchRows });
  return [{ uri }];
}

const STRUCTS = 'pa.array([[{"a": 1}, {"a": 2}]] * 4, pa.list_(pa.struct({"a": pa.int32()}), 2))';

it.each([
  ['structs', STRUCTS],
  ['nulls', 'pa.array([[None, None]] * 4, pa.list_(pa.null(), 2))'],
])('creates no table with a fixed-size list of %s', async (_, column) => {
  const uri = env.newUri();
  const write = env.lance.write({ table: { uri }, mode: 'create', sources: await sourceOf(column) });
  expect(await refusalOf(write)).toEqual(REFUSED);
  expect(existsSync(join(uri, '_versions'))).toBe(false);
});

it('does not compact a column that can be read only from a file of its own', async () => {
  const uri = env.newUri();
  await py.run('lance.write_dataset(pa.table({"id": range(4)}), uri, max_rows_per_file=2)', { uri });
  await env.lance.mergeColumns({ table: { uri }, on: 'id', sources: await sourceOf(STRUCTS) });
  const before = await py.rows(uri);
  expect((await failureOf(env.lance.compact({ table: { uri } }))).message).toEqual(REFUSED.message);
  expect(await py.rows(uri)).toEqual(before);
});

it('neither compacts nor appends a dictionary of numbers whose entries Lance would store as runs', async () => {
  const uri = env.newUri();
  const write = `
    for part in range(8):
      rows = pa.table({"id": [2 * part, 2 * part + 1], "c": pa.array([1, None]).dictionary_encode()})
      lance.write_dataset(rows, uri, mode="append" if part else "create")`;
  await py.run(write, { uri });
  const before = await py.rows(uri);
  expect((await failureOf(env.lance.compact({ table: { uri } }))).message).toEqual(REFUSED.message);
  const sources = await sourceOf('pa.array([1, None] * 8)', 2);
  expect(await refusalOf(env.lance.write({ table: { uri }, mode: 'append', sources }))).toEqual(REFUSED);
  expect(await py.rows(uri)).toEqual(before);
});

describe('a struct without fields', () => {
  const EMPTY = { type: 'UnsupportedTable', message: expect.stringMatching(/Column c\S* is a struct without fields/) };
  const create = async (columns: string) => {
    const uri = env.newUri();
    await py.run(`lance.write_dataset(pa.table(${columns}), uri, max_rows_per_file=1)`, { uri });
    return uri;
  };

  it('is kept as the last column, where it can only be {}', async () => {
    const uri = await create('{"id": [0, 1], "c": [{}, {}]}');
    const append = (row) => env.lance.write({ table: { uri }, mode: 'append', sources: [{ rows: [row] }] });
    expect(await refusalOf(append({ id: 2 }))).toEqual({
      type: 'InvalidInput',
      message: expect.stringMatching(/"c" has a null/),
    });
    await append({ id: 2, c: {} });
    expect(await env.lance.compact({ table: { uri } })).toMatchObject({ fragmentsAdded: 1 });
    expect(await py.rows(uri)).toEqual([0, 1, 2].map((id) => ({ id, c: {} })));
  });

  it.each([
    ['before another column', 'for new in {"c": [{}, {}]}, {"d": [5, 6]}: ds.add_columns(pa.table(new).to_reader())'],
    ['with nulls', 'ds.add_columns(pa.field("c", pa.struct({})))'],
  ])('is not compacted %s', async (_, addColumns) => {
    const uri = await create('{"id": [0, 1]}');
    await py.on(uri, addColumns);
    const before = await py.rows(uri);
    expect(await refusalOf(env.lance.compact({ table: { uri } }))).toEqual(EMPTY);
    expect(await py.rows(uri)).toEqual(before);
  });

  it('is not written in a list', async () => {
    const sources = await sourceOf('pa.array([None, None], pa.list_(pa.struct({}), 1))');
    const { message } = await failureOf(env.lance.write({ table: { uri: env.newUri() }, mode: 'create', sources }));
    expect(message).toMatch(/struct without fields/);
  });

  it('is not merged on a key that comes after it', async () => {
    const uri = await create('{"id": [0, 1], "c": [{}, {}]}');
    await py.on(uri, 'ds.add_columns({"key": "id"})');
    const sources = [{ rows: [{ c: {}, key: 0 }] }];
    const merge = env.lance.mergeColumns({ table: { uri }, on: 'key', sources, ifExists: 'recompute' });
    expect(await refusalOf(merge)).toEqual(EMPTY);
  });
});

it.each(['id', 'c'])('appends to a dictionary column when %s is the primary key', async (key) => {
  const uri = env.newUri();
  const create = `
    types = {"id": pa.int64(), "c": pa.dictionary(pa.int8(), pa.string())}
    mark = {"lance-schema:unenforced-primary-key": "true"}
    schema = pa.schema([pa.field(name, type, False, mark if name == key else None) for name, type in types.items()])
    lance.write_dataset(pa.table({"id": [9], "c": ["old"]}, schema), uri)`;
  await py.run(create, { uri, key });
  await env.lance.write({ table: { uri }, mode: 'append', sources: [{ rows: [{ id: 0, c: 'new' }] }] });
  expect((await py.rows(uri)).map(({ c }) => c)).toEqual(['new', 'old']);
});

it('gives up at once on values that Lance refuses to write', async () => {
  const uri = env.newUri();
  const create = `
    lance.write_dataset(pa.table({"id": [1], "c": [{"a": None}]}), uri, data_storage_version="2.1")`;
  await py.run(create, { uri });
  const append = env.lance.write({ table: { uri }, mode: 'append', sources: [{ rows: [{ id: 2 }] }] });
  expect(await refusalOf(append)).toEqual({ type: 'UnsupportedTable', message: expect.stringMatching(/type Null/) });
  await (await open(uri)).dropColumns(['c']);
  const sources = await sourceOf('pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int32()))');
  const overwrite = env.lance.write({ table: { uri }, mode: 'overwrite', sources });
  expect(await refusalOf(overwrite)).toEqual({ type: 'UnsupportedTable', message: expect.stringMatching(/Map data/) });
});
