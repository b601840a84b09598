// Rules that Lance's own commits and cleanup keep, on tables that few writers make.
import { readdirSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { FLAGS } from '../../dist/lance/snapshot.js';
import { withNewRows } from '../../dist/lance/row-ids.js';
import { aroundManifestPut, raceCommit, useLance } from '../support/harness.js';
import { latestOf, rewriteLatest, rows } from '../support/tables.js';
import { append, buildIndex, expectKept, expectSound, writeSample } from './support/judge.js';
import { usePylance } from './support/pylance.js';

const env = useLance();
const py = usePylance();

const CLEAN = 'import datetime; ds.cleanup_old_versions(datetime.timedelta(0))';

async function sample(options = {}) {
  const uri = env.newUri();
  await writeSample(py, uri, options);
  return { uri };
}

const recompute = (table, columns) => env.lance.mergeColumns({ table, columns, ifExists: 'recompute' });

describe('a data file that lists fields which the table no longer reads from it', () => {
  it('goes when its last column is replaced', async () => {
    const table = await sample();
    await py.on(table.uri, 'ds.add_columns({"a": "id + 1", "b": "id + 2"}); ds.drop_columns(["b"])');
    await recompute(table, { a: 'id + 3' });
    expect((await py.rows(table.uri)).map(({ id, a }) => a - id)).toEqual(Array(400).fill(3));
  });

  it.each([
    ['dropped', ({ uri }) => py.on(uri, 'ds.drop_columns(["tags"])')],
    ['replaced', (table) => recompute(table, { day: 'id % 7' })],
  ])('is copied when a clone with a %s column is detached', async (_, change) => {
    const [table, target] = [await sample(), { uri: env.newUri() }];
    await change(table);
    await env.lance.clone({ table, target });
    await expectKept(py, target.uri, 'detach', () => env.lance.detachClone({ table: target }));
    expect(latestOf(target.uri).fragments.flatMap(({ files }) => files.flatMap(({ baseId }) => baseId ?? []))).toEqual(
      [],
    );
  });
});

describe('the fragment reuse index', () => {
  it.each([false, true])('keeps a step that is dated before a segment which needs it (cleanup %s)', async (cleans) => {
    const table = await sample();
    const { uri } = table;
    await buildIndex(py, uri, 'id', 'BTREE');
    await py.on(uri, 'held["early"] = ds');
    await py.on(uri, 'ds.update_config({"a": "b"})');
    await env.lance.createIndex({ table, column: 'day', type: 'bitmap' });
    await py.run('held["early"].optimize.compact_files(defer_index_remap=True)');
    await append(py, uri, rows(400, 10));
    if (cleans) await py.on(uri, CLEAN);
    await expectSound(py, uri, 'before');
    await expectKept(py, uri, 'rebuild', () =>
      env.lance.createIndex({ table, column: 'id', type: 'btree', replace: true }),
    );
    await expectKept(py, uri, 'drain', () => env.lance.optimizeIndices({ table, drainReuseIndex: true }));
    expect(await py.on(uri, 'return has_reuse_index(ds)')).toBe(false);
  });

  it('is not written in the old form once a table has had the tagged one', async () => {
    const table = await sample();
    await buildIndex(py, table.uri, 'day', 'BITMAP');
    const manifest = { readerFlags: FLAGS.taggedReuse, writerFlags: FLAGS.taggedReuse };
    rewriteLatest(table.uri, (latest) => latest.with({ manifest }));
    await expectKept(py, table.uri, 'compact', () => env.lance.compact({ table, deferIndexRemap: true }));
    expect(latestOf(table.uri).fragments).toHaveLength(1);
    expect(latestOf(table.uri).segments.map(({ name }) => name)).toEqual(['day_idx']);
  });
});

it("rebuilds a user's index whose name looks like one of Lance's own", async () => {
  const table = await sample();
  await py.on(table.uri, 'ds.create_scalar_index("day", "BTREE", name="__lance_day")');
  await recompute(table, { day: '9' });
  expect(await py.on(table.uri, 'return ds.count_rows("day = 9")')).toBe(400);
});

it('commits no segment of row addresses to a table that got stable row ids meanwhile', async () => {
  const table = await sample();
  aroundManifestPut(table.uri, async (put, nth) => {
    if (nth > 0) return put();
    // Only Lance's Rust library has the migration, so its outcome is made by hand.
    await py.on(table.uri, 'ds.update_config({"a": "b"})');
    rewriteLatest(table.uri, (latest) => {
      const flags = { readerFlags: FLAGS.stableRowIds, writerFlags: FLAGS.stableRowIds };
      const empty = latest.with({ manifest: { ...flags, maxFragmentId: undefined }, fragments: [] });
      return withNewRows(empty, latest.fragments).with({ manifest: { maxFragmentId: 3 } });
    });
    return put();
  });
  await env.lance.createIndex({ table, column: 'day', type: 'btree' });
  expect(latestOf(table.uri).segments).toHaveLength(1);
  await expectSound(py, table.uri);
});

it.each(['données.lance', 'day=1/part#0.lance'])(
  'cleanup keeps the data file %s, whose name Lance escapes',
  async (name) => {
    const table = await sample({ fragments: 1 });
    const code = `
    import os, urllib.parse
    fragment = ds.get_fragments()[0].metadata
    os.link(f"{uri}/data/{fragment.files[0].path}", f"{uri}/data/{urllib.parse.quote(name, '=')}")
    record = fragment.to_json()
    record["files"][0]["path"] = name
    ds.commit(uri, lance.LanceOperation.Overwrite(ds.schema, [lance.FragmentMetadata.from_json(json.dumps(record))]), ds.version)`;
    await py.on(table.uri, code, { name });
    for (const file of readdirSync(join(table.uri, 'data'))) utimesSync(join(table.uri, 'data', file), 1e9, 1e9);
    await expectKept(py, table.uri, 'cleanup', () => env.lance.cleanup({ table }));
  },
);

describe('a job whose table is overwritten with the same columns in another layout', () => {
  const BLOB = ['pa.large_binary()', 'b"x"', {}, { 'lance-encoding:blob': 'true' }] as const;
  const PACKED = ['pa.struct([("x", pa.int32())])', '{"x": 1}', { 'lance-encoding:packed': 'true' }, {}] as const;
  const JOBS = {
    append: (table, sources) => env.lance.write({ table, sources, mode: 'append' }),
    mergeColumns: (table, sources) => env.lance.mergeColumns({ table, sources, on: 'id', ifExists: 'recompute' }),
  };

  it.each([
    ['append', ...BLOB],
    ['append', ...PACKED],
    ['mergeColumns', ...BLOB],
  ])('commits nothing: %s of %s', async (job, type, value, before, after) => {
    const [table, source] = [{ uri: env.newUri() }, { uri: env.newUri() }];
    const code = `
      schema = pa.schema([("id", pa.int32()), pa.field("v", ${type}, metadata=metadata)])
      lance.write_dataset(pa.table({"id": [1], "v": [${value}]}, schema), uri, mode="overwrite", data_storage_version="2.1")`;
    for (const { uri } of [table, source]) await py.run(code, { uri, metadata: before });
    raceCommit(table.uri, () => py.run(code, { uri: table.uri, metadata: after }));
    const outcome = await JOBS[job](table, [{ table: source }]).catch((error) => error);
    expect(await py.rows(table.uri)).toHaveLength(1);
    expect(outcome).toMatchObject({ type: 'Conflict' });
  });
});
