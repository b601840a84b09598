import { rmSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import { Field, Int32, LargeBinary, Schema, Struct } from 'apache-arrow';
import { expect, it, vi } from 'vitest';
import { LocalStore } from '../dist/storage/local.js';
import { refusal, sourcesIn, storedTypes } from './sources-support.js';
import { useLance } from './support/harness.js';
import { idsOf, makeTable, open, rows, rowsOf } from './support/tables.js';

const env = useLance();
const { write, create } = sourcesIn(env);

/** Runs `action` once the job has pinned `source`, just before a task reads that version again. */
function afterPinning(source: string, action: () => unknown) {
  const get = LocalStore.prototype.get;
  let reads = 0;
  vi.spyOn(LocalStore.prototype, 'get').mockImplementation(async function (path, part) {
    if (this.uri === source && path.startsWith('_versions/') && ++reads === 2) await action();
    return get.call(this, path, part);
  });
}

it.each([false, true])('copies a table without its deleted rows (stable row ids: %s)', async (stable) => {
  const source = env.newUri();
  await (await makeTable(source, { stable })).delete('id % 7 = 0');
  const uri = await create({ table: { uri: source } }, { bytesPerFragment: '2KB' });
  expect(await rowsOf(uri)).toEqual(await rowsOf(source));
  expect(await storedTypes(uri)).toEqual(await storedTypes(source));

  const some = await create(
    { table: { uri: source }, filter: '"day" = 3', columns: ['text', 'id'] },
    { bytesPerFragment: '2KB' },
  );
  const matching = (await rowsOf(source)).filter(({ day }) => day === 3);
  expect(await rowsOf(some)).toEqual(matching.map(({ text, id }) => ({ text, id })));
});

it('reads the version that is asked for, or else the one that it pinned', async () => {
  const source = env.newUri();
  const table = await makeTable(source, { fragments: 2, size: 2 });
  expect(await idsOf(await create({ table: { uri: source }, version: 2 }))).toEqual([0, 1]);
  afterPinning(source, () => table.add(rows(4, 1)).then(() => table.delete('id = 0')));
  expect(await idsOf(await create({ table: { uri: source } }))).toEqual([0, 1, 2, 3]);
  expect(await idsOf(source)).toEqual([1, 2, 3, 4]);
});

it('fails if the source is dropped and made again during the job', async () => {
  const source = env.newUri();
  await makeTable(source, { fragments: 1 });
  afterPinning(source, () => {
    rmSync(source, { recursive: true });
    return makeTable(source, { fragments: 1, size: 3 });
  });
  expect(await refusal(create({ table: { uri: source } }))).toContain('cleaned up or replaced while the job ran');
});

it('can be its own source', async () => {
  const uri = env.newUri();
  await makeTable(uri, { fragments: 2, size: 3 });
  await write(uri, 'overwrite', { table: { uri }, filter: 'id > 3' });
  expect(await idsOf(uri)).toEqual([4, 5]);
});

it.each([
  [{ version: 9 }, 'has no version 9'],
  [{ columns: ['nope'] }, 'has no column "nope"'],
  [{ filter: 'day = 3 id < 100' }, 'day = 3 id < 100'],
  [{ filter: 'random() < 0.5' }, 'random can differ'],
])('refuses %o', async (options, message) => {
  const source = env.newUri();
  await makeTable(source, { fragments: 1 });
  expect(await refusal(create({ table: { uri: source }, ...options }))).toContain(message);
});

const BLOBS = [Buffer.from('a'), null, Buffer.alloc(100_000, 'b'), Buffer.alloc(5_000_000, 'c')];
const sizesAndEnds = (blobs) => blobs.map((blob) => blob && [blob.length, blob.at(-1)]);

async function blobTable(field: Field, value: (blob: Buffer | null) => unknown, version = '2.2') {
  const uri = env.newUri();
  const table = await (
    await lancedb.connect(dirname(uri))
  ).createEmptyTable(basename(uri, '.lance'), new Schema([new Field('id', new Int32()), field]), {
    storageOptions: { new_table_data_storage_version: version },
  });
  await table.add(BLOBS.map((blob, id) => ({ id, [field.name]: value(blob) })));
  return uri;
}

it.each([
  ['b', lancedb.blob('b'), (blob) => blob],
  ['s.b', new Field('s', new Struct([lancedb.blob('b')]), true), (blob) => ({ b: blob && { data: blob } })],
])('copies the bytes of the blob column %s', async (path, field, value) => {
  const source = await blobTable(field, value);
  const copy = await open(await create({ table: { uri: source }, filter: 'id < 9' }));
  rmSync(source, { recursive: true });
  const rowIds = (await copy.query().withRowId().toArray()).map(({ _rowid }) => _rowid);
  expect(sizesAndEnds(await copy.fetchBlobs(path, rowIds))).toEqual(sizesAndEnds(BLOBS));
});

it('copies the bytes of an old-style blob column', async () => {
  const field = new Field('b', new LargeBinary(), true, new Map([['lance-encoding:blob', 'true']]));
  const uri = await blobTable(new Field('b', new LargeBinary(), true), () => null);
  await write(uri, 'overwrite', { table: { uri: await blobTable(field, (blob) => blob, '2.1') } });
  const copied = (await (await open(uri)).query().toArray()).map(({ b }) => b);
  expect(sizesAndEnds(copied)).toEqual(sizesAndEnds(BLOBS));
});

it('keeps an old-style blob column a blob column in a new table', async () => {
  const field = new Field('b', new LargeBinary(), true, new Map([['lance-encoding:blob', 'true']]));
  const copy = await open(await create({ table: { uri: await blobTable(field, (blob) => blob, '2.1') } }));
  expect(sizesAndEnds(await copy.fetchBlobs('b', [0, 1, 2, 3]))).toEqual(sizesAndEnds(BLOBS));
});
