import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import { Binary, Field, Int32, Schema, Table, tableFromArrays, tableToIPC, vectorFromArray } from 'apache-arrow';
import { describe, expect, it } from 'vitest';
import { failureOf, raceCommit, useLance } from './support/harness.js';
import {
  expectNoStrays,
  filesOf,
  idsOf,
  latestOf,
  makeTable,
  open,
  operationsSince,
  optimizeAndPrune,
  plain,
  rows,
  rowsOf,
  versionsOf,
} from './support/tables.js';

const env = useLance();
const write = (uri, mode, newRows, options = {}) =>
  env.lance.write({ table: { uri }, mode, sources: [{ rows: newRows }], ...options });

describe('create', () => {
  it('makes version 1 with all the rows, cut into fragments in order', async () => {
    const uri = env.newUri();
    const file = `${uri}.arrow`;
    const id = Int32Array.from({ length: 1000 }, (_, at) => at);
    writeFileSync(file, tableToIPC(tableFromArrays({ id }), 'file'));
    const result = await env.lance.write({
      table: { uri },
      mode: 'create',
      sources: [{ uri: file }],
      rowsPerFragment: 5,
    });
    expect(result).toMatchObject({
      changed: true,
      versionBefore: 0,
      versionAfter: 1,
      rowsWritten: 1000,
      fragmentsWritten: 200,
    });
    expect((await (await open(uri)).query().toArrow()).getChild('id').toArray()).toEqual(id);
    expect(operationsSince(uri, 0)).toEqual(['overwrite']);
    expectNoStrays(uri);
  });

  it('refuses a table that exists', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    expect(await failureOf(write(uri, 'create', rows(0, 1)))).toMatchObject({
      type: 'TableExists',
      nonRetryable: true,
    });
  });

  it('loses to a faster creator without touching its rows', async () => {
    const uri = env.newUri();
    raceCommit(uri, () => makeTable(uri, { fragments: 1, size: 3 }));
    expect((await failureOf(write(uri, 'create', rows(100, 5)))).type).toBe('TableExists');
    expect(await idsOf(uri)).toEqual([0, 1, 2]);
    expectNoStrays(uri);
  });

  it('has exactly one winner among racing creators', async () => {
    const uri = env.newUri();
    const outcomes = await Promise.allSettled([0, 1, 2, 3, 4, 5].map((id) => write(uri, 'create', rows(id, 1))));
    const winners = outcomes.flatMap((outcome, id) => (outcome.status === 'fulfilled' ? id : []));
    expect(await idsOf(uri)).toEqual(winners);
    expect(outcomes.flatMap((outcome) => outcome.reason?.type ?? [])).toEqual(Array(5).fill('TableExists'));
  });

  it('leaves no folder behind when it fails', async () => {
    const uri = env.newUri();
    const file = `${uri}.jsonl`;
    writeFileSync(file, '{"id":1}\n'.repeat(1000));
    env.before('lance.task', () => writeFileSync(file, '{"id":2}\n'));
    const job = env.lance.write({ table: { uri }, mode: 'create', sources: [{ uri: file }], rowsPerFragment: 2 });
    expect((await failureOf(job)).type).toBe('InvalidInput');
    expect(existsSync(uri)).toBe(false);
  });

  it('spares the folders of another job that is creating the table when it fails', async () => {
    const uri = env.newUri();
    const folders = ['_staging/other', '_versions', 'data'].map((folder) => `${uri}/${folder}`);
    const file = `${uri}.jsonl`;
    writeFileSync(file, '{"id":1}\n'.repeat(1000));
    env.before('lance.task', () => {
      for (const folder of folders) mkdirSync(folder, { recursive: true });
      writeFileSync(file, '{"id":2}\n');
    });
    const job = env.lance.write({ table: { uri }, mode: 'create', sources: [{ uri: file }], rowsPerFragment: 2 });
    expect((await failureOf(job)).type).toBe('InvalidInput');
    expect(folders.filter(existsSync)).toEqual(folders);
  });

  it.each(['sp ace', 'ünï日本', '100%', 'a%20b', 'q?x', 'h#x'])('works in a folder named %s', async (name) => {
    const uri = `${env.folder}/${name}/t.lance`;
    mkdirSync(dirname(uri));
    await write(uri, 'create', rows(0, 10), { rowsPerFragment: 2 });
    await env.lance.createIndex({ table: { uri }, column: 'id', type: 'btree' });
    await env.lance.compact({ table: { uri } });
    await env.lance.overwriteWhere({ table: { uri }, predicate: 'id < 3' });
    expect(await idsOf(uri, 'id < 5')).toEqual([3, 4]);
  });
});

describe('append', () => {
  it('needs a table', async () => {
    const uri = env.newUri();
    const failure = await failureOf(write(uri, 'append', rows(0, 1)));
    expect(failure).toMatchObject({ type: 'TableNotFound', message: expect.stringContaining(uri) });
    expect(existsSync(uri)).toBe(false);
  });

  it('makes no version from no rows, nor in a dry run', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    const files = filesOf(uri);
    expect(await write(uri, 'append', [])).toMatchObject({
      changed: false,
      versionBefore: 5,
      versionAfter: 5,
      rowsWritten: 0,
    });
    expect(await write(uri, 'append', rows(0, 7), { dryRun: true })).toMatchObject({
      changed: false,
      plan: { tasks: 1, rows: 7 },
    });
    expect(filesOf(uri)).toEqual(files);
  });

  it('gives fresh stable row ids and the stamp of the version that it finally wins', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 1, size: 3, stable: true });
    raceCommit(uri, () => native.add(rows(3, 2)));
    expect(await write(uri, 'append', rows(5, 3), { rowsPerFragment: 2 })).toMatchObject({
      versionAfter: 4,
      conflicts: 1,
    });
    await native.add(rows(8, 1));
    const found = await plain(native.query().select(['id', '_rowid', '_row_created_at_version']));
    expect(found.map((each) => each._rowid)).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8]);
    expect(found.map((each) => each._row_created_at_version)).toEqual([2, 2, 2, 3, 3, 4, 4, 4, 5]);
  });

  it.each(['2.0', '2.1'])("writes the table's own file format %s, and keeps V1 manifest names", async (version) => {
    const uri = env.newUri();
    const storageOptions = { new_table_data_storage_version: version, new_table_enable_v2_manifest_paths: 'false' };
    await makeTable(uri, { fragments: 1, storageOptions });
    await write(uri, 'append', rows(50, 5));
    await write(uri, 'overwrite', rows(55, 5));
    const files = versionsOf(uri).flatMap(({ fragments }) => fragments.flatMap((fragment) => fragment.files));
    expect(new Set(files.map((file) => `${file.majorVersion}.${file.minorVersion}`))).toEqual(new Set([version]));
    expect(latestOf(uri).name).toBe('4.manifest');
    expect(await idsOf(uri)).toEqual([55, 56, 57, 58, 59]);
  });

  it('uses the field ids of a table whose columns were dropped and added', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 1, size: 1 });
    await native.dropColumns(['day', 'tags', 'vector']);
    await native.addColumns([{ name: 'extra', valueSql: 'id + 10' }]);
    await write(uri, 'append', [{ extra: 7, text: 'new', id: 1 }]);
    expect(await rowsOf(uri)).toMatchObject([
      { id: 0, extra: 10 },
      { id: 1, text: 'new', extra: 7 },
    ]);
  });

  it('rebases over a nullable column that was added meanwhile, and fails over one that was replaced', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { fragments: 1, size: 1 });
    raceCommit(uri, () => native.addColumns([{ name: 'extra', valueSql: 'CAST(NULL AS INT)' }]));
    await write(uri, 'append', rows(1, 1));
    expect(await rowsOf(uri)).toMatchObject([{ id: 0 }, { id: 1, extra: null }]);

    const other = env.newUri();
    const second = await makeTable(other, { fragments: 1, size: 1 });
    raceCommit(other, () => second.alterColumns([{ path: 'day', dataType: 'int64' }]));
    expect((await failureOf(write(other, 'append', rows(1, 1)))).type).toBe('Conflict');
    expect(await idsOf(other)).toEqual([0]);
    expectNoStrays(other);
  });

  it('brings blob sidecars along, also through a compaction', async () => {
    const uri = env.newUri();
    const schema = new Schema([
      new Field('id', new Int32()),
      lancedb.blob('body', { inlineSizeThreshold: 16, dedicatedSizeThreshold: 1024 }),
    ]);
    await (await lancedb.connect(dirname(uri))).createEmptyTable(basename(uri, '.lance'), schema);
    const bodies = [4, 500, 5000, 600].map((size, id) => Buffer.alloc(size, id + 1));
    const file = `${uri}.arrow`;
    writeFileSync(
      file,
      tableToIPC(
        new Table({ id: vectorFromArray([0, 1, 2, 3], new Int32()), body: vectorFromArray(bodies, new Binary()) }),
        'file',
      ),
    );
    const read = async () => {
      const table = await open(uri);
      return table.fetchBlobs(
        'body',
        (await table.query().select(['id']).withRowId().toArray()).map((each) => each._rowid),
      );
    };
    await env.lance.write({ table: { uri }, mode: 'append', sources: [{ uri: file }], rowsPerFragment: 2 });
    expect(await read()).toEqual(bodies);
    expect((await env.lance.compact({ table: { uri } })).fragmentsAdded).toBe(1);
    await optimizeAndPrune(await open(uri), { deleteUnverified: true });
    expect(await read()).toEqual(bodies);
  });
});

describe('overwrite', () => {
  it('replaces rows and indices in one version, under new fragment ids, and keeps the types of its columns', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { stable: true });
    await native.createIndex('id');
    const types = (await native.schema()).fields.map(String);
    await write(uri, 'overwrite', rows(500, 2));
    expect(await plain(native.query().select(['id', '_rowid']))).toEqual([
      { id: 500, _rowid: 200 },
      { id: 501, _rowid: 201 },
    ]);
    expect((await native.schema()).fields.map(String)).toEqual(types);
    expect(await native.listIndices()).toEqual([]);
    expect(latestOf(uri).fragments.map(({ id }) => id)).toEqual([4]);
    expect(operationsSince(uri, 6)).toEqual(['overwrite']);
  });

  it("takes the sources' columns, and their types too when asked", async () => {
    const uri = env.newUri();
    await makeTable(uri);
    await write(uri, 'overwrite', [{ id: 1, colour: 'red' }]);
    expect(await rowsOf(uri)).toEqual([{ id: 1, colour: 'red' }]);
    expect((await failureOf(write(uri, 'overwrite', [{ id: 'one' }]))).message).toMatch(/id/);
    await write(uri, 'overwrite', [{ id: 'one' }], { replaceSchema: true });
    expect(await rowsOf(uri)).toEqual([{ id: 'one' }]);
  });

  it('creates a missing table, also when another creator gets in first', async () => {
    const uri = env.newUri();
    raceCommit(uri, () => makeTable(uri, { fragments: 1 }));
    expect(await write(uri, 'overwrite', rows(500, 1))).toMatchObject({ versionBefore: 0, versionAfter: 3 });
    expect(await idsOf(uri)).toEqual([500]);
  });
});
