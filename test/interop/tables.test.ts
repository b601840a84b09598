// Tables that pylance wrote, from release 0.38 on. The release that wrote a table also judges it.
import { describe, expect, it } from 'vitest';
import { failureOf, useLance } from '../support/harness.js';
import { filesOf, latestOf } from '../support/tables.js';
import { expectLosslessManifests } from './support/manifests.js';
import { NEWEST, OLDER, SAME, usePylance, type Pylance } from './support/pylance.js';

const env = useLance();
const all = [...OLDER, SAME, NEWEST].map(usePylance);
const since = (major: number) => all.filter(({ release }) => parseInt(release) >= major);

const write = (options = '') =>
  `ds = lance.write_dataset(shaped(shape, 0, 120), uri, max_rows_per_file=30, ${options})`;
const format = (version: string) => write(`data_storage_version="${version}"`);
const STABLE = write('enable_stable_row_ids=True');
const INDEXED = 'ds.create_scalar_index("id", "BTREE"); ds.delete("id % 13 = 0")';
const bases = (root: string) =>
  write(`initial_bases=[lance.DatasetBasePath(uri + "-base", "b", ${root})], target_bases=["b"]`);

/** `make` leaves ids below 120 at `uri`, or returns where. `from` is the first major release that can. */
const TABLES = [
  { name: 'V1 manifest names', make: write('enable_v2_manifest_paths=False') },
  { name: 'its own index and deletions', make: `${write()}\n${INDEXED}` },
  {
    name: 'its own reuse index',
    make: `${write()}\n${INDEXED}\nds.optimize.compact_files(target_rows_per_fragment=60, defer_index_remap=True)`,
    from: 7,
  },
  { name: 'stable row ids', make: `${STABLE}\nds.delete("id % 13 = 0")\nds.update({"text": "'new'"}, "id % 10 = 5")` },
  ...['scalars', 'dictionary', 'nested'].flatMap((shape) => [
    { name: `${shape} columns in format 2.0`, shape, make: format('2.0') },
    { name: `${shape} columns in format 2.1`, shape, make: format('2.1') },
    { name: `${shape} columns in format 2.2`, shape, make: format('2.2'), from: 7 },
  ]),
  { name: 'a map column', shape: 'map', make: format('2.2'), from: 7 },
  { name: 'a JSON column', shape: 'json', make: write(), from: 2 },
  ...['float16', 'uint8', 'multi-vector'].map((shape) => ({ name: `a ${shape} column`, shape, make: write() })),
  { name: 'blob sidecars', shape: 'blob', make: format('2.2'), from: 7 },
  { name: 'legacy blobs in format 2.0', shape: 'legacy blob', make: format('2.0') },
  { name: 'legacy blobs in format 2.1', shape: 'legacy blob', make: format('2.1'), from: 2 },
  {
    name: 'added, dropped and renamed columns',
    make: `${write()}
ds.add_columns({"gone": "id * 2", "later": "text || '!'"})
ds.drop_columns(["text", "gone"])
ds.alter_columns({"path": "later", "name": "text"})`,
  },
  { name: 'data under a second base', make: `${bases('False')}\n${INDEXED}`, from: 2 },
  { name: 'data under a second table root', make: `${bases('True')}\n${INDEXED}`, from: 2 },
  {
    name: 'a shallow clone',
    make: `${write()}\n${INDEXED}\nds.shallow_clone(uri + "-clone", ds.version)\nreturn uri + "-clone"`,
    from: 2,
  },
  {
    name: 'a shallow clone with blobs',
    shape: 'blob',
    make: `${format('2.2')}\nds.shallow_clone(uri + "-clone", ds.version)\nreturn uri + "-clone"`,
    from: 13,
  },
  { name: 'a branch beside it', make: `${write()}\nds.create_branch("dev").delete("id < 5")`, from: 2 },
  {
    name: 'a branch, by its path',
    make: `${write()}\n${INDEXED}\nds.create_branch("dev")\nreturn uri + "/tree/dev"`,
    from: 2,
  },
];

const REFUSED = [
  { name: 'format 0.1', make: format('0.1'), reason: /format 0\.1/ },
  {
    name: 'format 0.1 with a dictionary',
    shape: 'dictionary',
    make: `lance.write_dataset(shaped(shape, 0, 30), uri, data_storage_version="0.1")`,
    reason: /format 0\.1/,
  },
  {
    name: 'an index of row addresses beside stable row ids',
    make: `${STABLE}\n${INDEXED}`,
    reason: /0x40000/,
    from: 15,
  },
  { name: 'a MemWAL', make: `${write()}\nds.initialize_mem_wal(unsharded=True)`, reason: /MemWAL/, from: 13 },
];

/** Each table comes from the oldest release that can write it, and from one of the later ones in turn. */
const byRelease = (tables) =>
  tables.flatMap((table, at) => {
    const [oldest, ...later] = since(table.from ?? 0);
    const writers = later.length > 0 ? [oldest, later[at % later.length]] : [oldest];
    return writers.map((py) => ({ shape: 'plain', ...table, py, release: py.release }));
  });

describe('a table from pylance', () => {
  it.each(byRelease(TABLES))('$release with $name goes through every operation', async ({ py, make, shape }) => {
    const made = env.newUri();
    const uri = (await py.run(make, { uri: made, shape })) ?? made;
    const table = { uri };
    expectLosslessManifests(uri);
    const lineage = latestOf(uri).stableRowIds && parseInt(py.release) >= 2;
    const read = () => py.on(uri, 'return contents(ds, lineage)', { lineage });
    const keeps = async (operation, input = {}) => {
      const before = await read();
      await env.lance[operation]({ table, ...input });
      expect(await read(), operation).toEqual(before);
    };
    const values = () => py.on(uri, 'return contents(ds)');

    await keeps('compact', { targetRows: 60 });
    await keeps('createIndex', { column: 'id', type: 'btree', segmentRows: 60 });
    let expected = await values();
    const [appended, replacing] = [await source(py, shape, 1000), await source(py, shape, 40)];
    await env.lance.write({ table, mode: 'append', sources: appended.sources });
    await env.lance.overwriteWhere({ table, predicate: 'id >= 40 AND id < 60', sources: replacing.sources });
    expected = [
      ...expected.filter(({ id }) => id < 40),
      ...replacing.rows,
      ...expected.filter(({ id }) => id >= 60),
      ...appended.rows,
    ];
    expect(await values()).toEqual(expected);
    await keeps('optimizeIndices');
    await keeps('compact');
    expect(latestOf(uri).fragments).toHaveLength(1);

    await py.on(uri, 'ds.delete("id = 1001"); ds.insert(shaped(shape, 2000, 1))', { shape });
    const found = await py.on(uri, 'return ds.to_table(columns=["id"], filter="id >= 45")["id"].to_pylist()');
    const ids = expected.map(({ id }) => id).filter((id) => id >= 45 && id !== 1001);
    expect(found.sort((left, right) => left - right)).toEqual([...ids, 2000]);

    await env.lance.write({ table, mode: 'overwrite', sources: appended.sources });
    expect(await values()).toEqual(appended.rows);
  });

  it.each(byRelease(REFUSED))(
    '$release with $name is refused before any write',
    async ({ py, make, shape, reason }) => {
      const uri = env.newUri();
      await py.run(make, { uri, shape });
      const [table, before, sources] = [{ uri }, filesOf(uri), [{ rows: [{ id: 1 }] }]];
      for (const job of [
        () => env.lance.write({ table, mode: 'append', sources }),
        () => env.lance.write({ table, mode: 'overwrite', sources }),
        () => env.lance.overwriteWhere({ table, predicate: 'id = 1' }),
        () => env.lance.compact({ table }),
        () => env.lance.createIndex({ table, column: 'id', type: 'btree' }),
        () => env.lance.optimizeIndices({ table }),
      ]) {
        expect(await failureOf(job())).toMatchObject({
          type: 'UnsupportedTable',
          message: expect.stringMatching(reason),
        });
      }
      expect(filesOf(uri)).toEqual(before);
    },
  );
});

/** Ten rows in an Arrow file, and how they read once they are in a table. */
async function source(py: Pylance, shape: string, first: number) {
  const uri = `${env.newUri()}.arrow`;
  const code = `
    table = shaped(shape, first, 10)
    with pa.ipc.new_file(uri, table.schema) as file:
        file.write_table(table)
    return [{**row, "blob": blob(row["id"])} if "blob" in row else row for row in table.to_pylist()]`;
  return { sources: [{ uri }], rows: await py.run(code, { uri, shape, first }) };
}
