import { Utf8 } from 'apache-arrow';
import { afterAll, describe, expect, it } from 'vitest';
import { dirProperties, startMinio } from '../stores/support/index.js';
import { failureOf, raceCommit, useLance } from '../support/harness.js';
import { rows } from '../support/tables.js';
import { buildIndex, expectIndexed, expectSound, writeSample } from './support/judge.js';
import { usePylance } from './support/pylance.js';

const shout = {
  inputs: ['text'],
  outputs: { loud: new Utf8() },
  run: (batch) => ({ loud: [...batch.getChild('text')].map((text) => text.toUpperCase()) }),
};
const env = useLance({ functions: { shout } });
const py = usePylance();

async function sample(options = {}) {
  const uri = env.newUri();
  await writeSample(py, uri, options);
  return { uri, merge: (input) => env.lance.mergeColumns({ table: { uri }, ...input }) };
}

describe.each([false, true])('with stable row ids %s', (stable) => {
  it.each(['2.0', '2.1', '2.2'])(
    'pylance validates, reads and compacts merged columns of format %s',
    async (version) => {
      const { uri, merge } = await sample({ stable, data_storage_version: version });
      await py.on(uri, 'ds.delete("id % 7 = 0")');
      // The staged files then have other field ids inside than the table gives them.
      raceCommit(uri, () => py.on(uri, 'ds.add_columns({"rival": "day + 1"})'));
      await merge({ columns: { double: 'id * 2', again: 'tags' } });
      await merge({ on: 'id', sources: [{ rows: [{ id: 150, joined: ['a', 'b'] }] }] });
      await merge({ function: 'shout' });
      await merge({ columns: { again: `['new']`, day: '77' }, ifExists: 'recompute', filter: 'id < 150' });

      const expected = rows(0, 400)
        .filter(({ id }) => id % 7 !== 0)
        .map((each) => ({
          ...each,
          ...{ rival: each.day + 1, double: each.id * 2, again: each.tags, loud: each.text.toUpperCase() },
          ...{ joined: each.id === 150 ? ['a', 'b'] : null },
          ...(each.id < 150 && { again: ['new'], day: 77 }),
        }));
      expect(await py.rows(uri)).toEqual(expected);
      await py.on(uri, 'ds.optimize.compact_files(compaction_mode="try_binary_copy")');
      expect(await py.rows(uri)).toEqual(expected);
    },
  );

  it.each([
    ['day', 'BTREE', '77'],
    ['day', 'ZONEMAP', '77'],
    ['day', 'BLOOMFILTER', '77'],
    ['text', 'NGRAM', `'zulu'`],
    ['text', 'INVERTED', `'zulu'`],
    ['tags', 'LABEL_LIST', `['new']`],
  ])("recomputes %s under pylance's %s index", async (column, type, sql) => {
    const { uri, merge } = await sample({ stable });
    await buildIndex(py, uri, column, type);
    await py.on(uri, 'ds.optimize.compact_files(target_rows_per_fragment=200, defer_index_remap=defer)', {
      defer: !stable && type === 'BTREE',
    });
    await py.on(uri, 'ds.optimize.optimize_indices()');
    await merge({ columns: { [column]: sql }, ifExists: 'recompute', filter: 'id >= 100 AND id < 150' });
    await expectSound(py, uri);
    await expectIndexed(py, uri);
    await py.on(uri, 'ds.insert(sample(added))\nlance.dataset(uri).optimize.optimize_indices()', {
      added: rows(400, 20),
    });
    await expectSound(py, uri);
  });

  it.each([
    ['day', 'BTREE', '77'],
    ['tags', 'LABEL_LIST', `['new']`],
  ])('an index on %s that pylance built from the old values is not committed', async (column, type, sql) => {
    const { uri, merge } = await sample({ stable });
    await py.on(uri, 'held[uri] = ds');
    await merge({ columns: { [column]: sql }, ifExists: 'recompute', filter: 'id < 150' });
    await expect(py.run('held[uri].create_scalar_index(column, type)', { uri, column, type })).rejects.toThrow(
      /conflict/i,
    );
    await expectSound(py, uri);
  });

  it('pylance appends and deletes from a version before the merge', async () => {
    const { uri, merge } = await sample({ stable });
    await py.on(uri, 'held["append"], held["delete"] = ds, lance.dataset(uri)');
    await merge({ columns: { double: 'id * 2' } });
    await merge({ columns: { day: '77' }, ifExists: 'recompute' });
    await py.run('held["append"].insert(sample(added))\nheld["delete"].delete("id < 399")', { added: rows(400, 1) });
    expect(await py.rows(uri, { columns: ['id', 'day', 'double'] })).toEqual([
      { id: 399, day: 77, double: 798 },
      { id: 400, day: 0, double: null },
    ]);
  });
});

it('keeps the values of every type exact, when joined and when other rows are recomputed', async () => {
  const [uri, source] = [env.newUri(), env.newUri()];
  const build = `
    import decimal
    def column(value, type):
        return pa.array([value, None, value], type)
    table = pa.table({
        "id": [0, 1, 2],
        "big": column(2**63 - 1, pa.int64()),
        "money": column(decimal.Decimal("12345678901234567890.12"), pa.decimal128(30, 2)),
        "at": column(1700000000123456789, pa.timestamp("ns", "Asia/Tokyo")),
        "date": column(19000, pa.date32()),
        "half": column(np.float16(1.5), pa.float16()),
        "bytes": column(b"\\xff\\x00", pa.large_binary()),
        "large": column([1, None], pa.large_list(pa.int8())),
        "pairs": column([("a", 1)], pa.map_(pa.string(), pa.int32())),
        "nested": column({"v": [0.5, 2], "s": None}, pa.struct({"v": pa.list_(pa.float32(), 2), "s": pa.string()})),
        "kind": column("x", pa.string()).dictionary_encode(),
        "doc": column('{"a":1}', pa.json_()),
    })`;
  await py.run(`${build}\n    lance.write_dataset(table, source)\n    lance.write_dataset(table.select(["id"]), uri)`, {
    uri,
    source,
  });
  const same = () =>
    py.on(
      uri,
      `
      ds.validate()
      ours, theirs = ds.to_table(), lance.dataset(source).to_table()
      return [name for name in theirs.column_names if not ours[name].cast(theirs[name].type).equals(theirs[name])]`,
      { source },
    );
  await env.lance.mergeColumns({ table: { uri }, on: 'id', sources: [{ table: { uri: source } }] });
  expect(await same()).toEqual([]);
  const one = { table: { uri: source }, filter: 'id = 2' };
  await env.lance.mergeColumns({ table: { uri: source }, on: 'id', sources: [one], ifExists: 'recompute' });
  expect(await same()).toEqual([]);
});

it('adds SQL to a fragment of any length, and refuses other merges into one that LanceDB cannot write', async () => {
  const uri = env.newUri();
  await py.run('lance.write_dataset(pa.table({"id": np.arange(1_100_000)}), uri, max_rows_per_file=2_000_000)', {
    uri,
  });
  await py.on(uri, 'ds.delete("id < 100000")');
  await env.lance.mergeColumns({ table: { uri }, columns: { double: 'id * 2' } });
  expect(await py.on(uri, 'ds.validate()\nreturn ds.count_rows("double = id * 2")')).toBe(1_000_000);
  const failure = await failureOf(env.lance.mergeColumns({ table: { uri }, columns: { a: 'id' }, filter: 'id > 5' }));
  expect(failure).toMatchObject({ type: 'UnsupportedTable', message: expect.stringContaining('1100000 rows') });
});

describe('on MinIO, through a catalog', async () => {
  const minio = await startMinio();
  afterAll(() => minio.stop());
  const [root, options] = [`${minio.root}/columns`, minio.options()];
  const catalogs = { c: { impl: 'dir', properties: dirProperties(root, options) } };
  const remote = useLance({ catalogs, functions: { shout } });

  it.each([false, true])('pylance validates what each kind of merge leaves (stable ids %s)', async (stableRowIds) => {
    const table = { catalog: 'c', id: [`t${stableRowIds}`] };
    const { lance } = remote;
    await lance.write({ table, mode: 'create', sources: [{ rows: rows(0, 60) }], rowsPerFragment: 20, stableRowIds });
    await lance.overwriteWhere({ table, predicate: 'id % 7 = 0' });
    await lance.mergeColumns({ table, columns: { double: 'id * 2' } });
    await lance.mergeColumns({ table, on: 'id', sources: [{ rows: [{ id: 22, joined: 'yes' }] }] });
    await lance.mergeColumns({ table, function: 'shout' });
    await lance.createIndex({ table, column: 'double', type: 'btree' });
    await lance.mergeColumns({ table, columns: { double: '-1' }, ifExists: 'recompute', filter: 'id < 20' });

    const code = `
      from lance.namespace import DirectoryNamespace
      catalog = DirectoryNamespace(**properties)
      ds = lance.dataset(namespace_client=catalog, table_id=id, storage_options=options)
      ds.validate()
      return ds.to_table(["id", "double", "joined", "loud"], filter="double >= 0").to_pylist()`;
    expect(await py.run(code, { properties: catalogs.c.properties, id: table.id, options })).toEqual(
      rows(20, 40)
        .filter(({ id }) => id % 7 !== 0)
        .map(({ id, text }) => ({ id, double: 2 * id, joined: id === 22 ? 'yes' : null, loud: text.toUpperCase() })),
    );
  });
});
