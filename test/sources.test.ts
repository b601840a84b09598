import { appendFileSync, existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import * as f from '@uwdata/flechette';
import * as arrow from 'apache-arrow';
import { compressFrameSync } from 'lz4-napi';
import { Compression, WriterVersion } from 'parquet-wasm/node';
import { describe, expect, it, vi } from 'vitest';
import { LocalStore } from '../dist/storage/local.js';
import {
  jsonLinesOf,
  parquetOf,
  refusal,
  sourcesIn,
  storedTypes,
  storedValues,
  tableOf,
  valuesOf,
} from './sources-support.js';
import { useLance } from './support/harness.js';
import { idsOf, latestOf, rowsOf } from './support/tables.js';

const env = useLance();
const { file, write, create } = sourcesIn(env);
const range = (count: number, from = 0) => Array.from({ length: count }, (_, i) => from + i);
const ids = (values: number[]) => tableOf({ id: [f.int32(), values] });
const fragmentRows = (uri: string) => latestOf(uri).fragments.map(({ physicalRows }) => physicalRows);

function everyType(count: number, options = {}) {
  const column = (type, value) => [type, range(count).map((i) => (i % 7 === 3 ? null : value(i)))];
  return tableOf(
    {
      id: [f.int32(), range(count)],
      signed: column(f.int64(), (i) => -(2n ** 63n) + BigInt(i)),
      unsigned: column(f.uint64(), (i) => 2n ** 64n - 1n - BigInt(i)),
      flag: column(f.bool(), (i) => i % 3 === 0),
      price: column(f.decimal(38, 10), (i) => -12345678901234567890123456789n + BigInt(i)),
      at: column(f.timestamp(f.TimeUnit.NANOSECOND, 'Europe/Berlin'), (i) => 1700000000123456789n + BigInt(i)),
      text: column(f.largeUtf8(), (i) => 'é'.repeat(i % 5)),
      bytes: column(f.binary(), (i) => Uint8Array.of(255, i)),
      category: column(f.dictionary(f.utf8()), (i) => 'abc'[i % 3]),
      tags: column(f.largeList(f.utf8()), (i) => ['a', null, 'b'].slice(i % 4)),
      point: column(f.struct({ x: f.int64(), path: f.list(f.utf8()) }), (i) => ({ x: BigInt(i), path: [`${i}`] })),
      vector: [f.fixedSizeList(f.float32(), 3), range(count).map((i) => [i, 0.1, -1e-30])],
    },
    options,
  );
}

describe('Parquet and Arrow IPC', () => {
  const lz4 = { encode: (bytes) => compressFrameSync(Buffer.from(bytes)), decode: undefined };
  const formats = {
    Parquet: (table) => parquetOf(table, (to) => to.setMaxRowGroupSize(70).setCompression(Compression.ZSTD)),
    'an Arrow file': (table) => f.tableToIPC(table, { format: 'file' }),
    'an Arrow stream': (table) => f.tableToIPC(table, { format: 'stream' }),
    'an Arrow file with LZ4': (table) => {
      f.setCompressionCodec(f.CompressionType.LZ4_FRAME, lz4);
      return f.tableToIPC(table, { format: 'file', codec: f.CompressionType.LZ4_FRAME });
    },
  };

  it.each(Object.keys(formats))(
    'keeps every value of %s exact, across batches, tasks and fragments',
    async (format) => {
      const table = everyType(210, { maxBatchRows: 45 });
      const uri = await create(file(formats[format](table)), { rowsPerFragment: format === 'Parquet' ? 3 : 50 });
      expect(await storedValues(uri)).toEqual(valuesOf(table));
      expect(fragmentRows(uri)).toEqual(format === 'Parquet' ? Array(70).fill(3) : [50, 50, 50, 50, 10]);
      expect(await storedTypes(uri)).toMatchObject({ at: 'Timestamp<NANOSECOND, Europe/Berlin>', category: 'Utf8' });
    },
  );

  it('reads Arrow buffers that are compressed with Zstandard', async () => {
    // A frame of one block that repeats one byte.
    const encode = (bytes) =>
      Uint8Array.of(
        0x28,
        0xb5,
        0x2f,
        0xfd,
        0x20,
        bytes.length,
        (bytes.length << 3) | 3,
        bytes.length >> 5,
        0,
        bytes[0],
      );
    f.setCompressionCodec(f.CompressionType.ZSTD, { encode, decode: undefined });
    const table = tableOf({ id: [f.uint8(), Array(200).fill(7)] });
    const bytes = f.tableToIPC(table, { format: 'stream', codec: f.CompressionType.ZSTD });
    expect(Buffer.from(bytes).includes(Buffer.alloc(200, 7))).toBe(false);
    expect(await idsOf(await create(file(bytes)))).toEqual(Array(200).fill(7));
  });

  it("reads apache-arrow's files, whose schema is only in the footer", async () => {
    const bytes = arrow.tableToIPC(arrow.tableFromArrays({ id: Int32Array.of(1, 2), name: ['a', 'b'] }), 'file');
    expect(await storedValues(await create(file(bytes)))).toEqual({ id: [1, 2], name: ['a', 'b'] });
  });

  const large = () =>
    tableOf({
      id: [f.int32(), range(6000)],
      parts: [f.list(f.int32()), range(6000).map((i) => (i % 11 === 0 ? null : range(i % 40, i)))],
      note: [f.utf8(), range(6000).map((i) => (i % 13 === 0 ? null : `${i}`))],
      filler: [f.binary(), range(6000).map((i) => Buffer.alloc(3500, `${i}`))],
    });
  const smallPages = (to) =>
    to
      .setDataPageSizeLimit(20_000)
      .setWriteBatchSize(100)
      .setCompression(Compression.SNAPPY)
      .setColumnCompression('filler', Compression.UNCOMPRESSED);
  it.each([
    ['row group', (table) => parquetOf(table, smallPages)],
    [
      'row group of version 2 pages',
      (table) => parquetOf(table, (to) => smallPages(to).setWriterVersion(WriterVersion.V2)),
    ],
    ['record batch', (table) => f.tableToIPC(table, { format: 'file' })],
  ])('shares one large %s among tasks, and never fetches it whole', async (_, encode) => {
    const table = large();
    const source = file(encode(table));
    const reads = vi.spyOn(LocalStore.prototype, 'get');
    const { plan } = await write(env.newUri(), 'create', source, { bytesPerFragment: '3MB', dryRun: true });
    const uri = await create(source, { bytesPerFragment: '3MB' });
    expect(plan.tasks).toBeGreaterThan(2);
    expect(Math.max(...reads.mock.calls.map(([, part]) => part?.length ?? 0))).toBeLessThan(9e6);
    expect(Math.max(...fragmentRows(uri))).toBeLessThan(900);
    const checked = ['id', 'parts', 'note'];
    expect(await storedValues(uri, checked)).toEqual(valuesOf(table.select(checked)));
  });

  it('makes a vector of a list of floats only if it is named like one and has one length', async () => {
    const lists = (...values) => [f.list(f.float32()), values];
    const table = tableOf({
      embedding: lists([1, 2], null, [3, 4]),
      scores: lists([1], [2], [3]),
      sparse_vector: lists([1], [], [2, 3]),
    });
    const uri = await create(file(parquetOf(table)));
    expect(await storedTypes(uri)).toEqual({
      embedding: 'FixedSizeList[2]<Float32>',
      scores: 'List<Float32>',
      sparse_vector: 'List<Float32>',
    });
    expect(await storedValues(uri)).toEqual(valuesOf(table));
  });

  it('stores a fixed-size list of strings as a list', async () => {
    const pairs = [
      ['a', null],
      ['b', 'c'],
    ];
    const uri = await create(file(tableOf({ pairs: [f.fixedSizeList(f.utf8(), 2), pairs] })));
    expect(await storedValues(uri)).toEqual({ pairs });
  });

  it('creates a table without rows from a file without rows', async () => {
    expect(await storedTypes(await create(file(parquetOf(ids([])))))).toEqual({ id: 'Int32' });
  });

  it('names a file that is cut short or damaged, and the worker reads on', async () => {
    const [parquet, stream] = [parquetOf(everyType(100)), f.tableToIPC(everyType(100), {})];
    const scrambled = range(6).map((n) =>
      parquet.map((byte, i) => (i > 30 && i < 4000 && i % (37 + n) === 0 ? 255 : byte)),
    );
    for (const bytes of [parquet.subarray(0, -20), stream.subarray(0, -20), ...scrambled]) {
      const source = file(bytes);
      expect(await refusal(create(source))).toContain(`${source.uri} is not a readable`);
    }
    expect(await idsOf(await create(file(parquetOf(ids([1])))))).toEqual([1]);
  });

  it('refuses an Arrow file whose damage only Lance notices', async () => {
    const bytes = Buffer.from(f.tableToIPC(f.tableFromArrays({ text: ['whole'] }, { types: { text: f.utf8() } }), {}));
    bytes[bytes.indexOf('whole')] = 255;
    expect(await refusal(create(file(bytes)))).toMatch(/UTF-?8/i);
  });
});

describe('JSON Lines', () => {
  it('infers types and keeps every digit', async () => {
    const uri = await create(
      file(
        '{"id": 9007199254740993, "big": 18446744073709551615, "x": 1.0, "embedding": [1, 0.1], "o": {"a": [1]}}\n' +
          '{"id": -2, "x": 2, "late": "1234567890123456789", "o": {"b": true}, "constructor": 1}\n',
      ),
    );
    expect(await storedValues(uri)).toEqual({
      id: [9007199254740993n, -2n],
      big: [18446744073709551615n, null],
      x: [1, 2],
      embedding: [[1, Math.fround(0.1)], null],
      o: [
        { a: BigInt64Array.of(1n), b: null },
        { a: null, b: true },
      ],
      late: [null, '1234567890123456789'],
      constructor: [null, 1n],
    });
  });

  it('takes objects without keys, and keys that are always null in an object that is not always there', async () => {
    const uri = await create(file('{"tags": {}, "user": {"id": 1, "mail": null}, "n": 1}\n{"n": 2}\n'));
    await write(uri, 'append', file('{"tags": {"new":true}, "user": {"mail": "a@b.c"}, "n": 3}'));
    expect(await storedValues(uri)).toEqual({
      tags: ['{}', null, '{"new":true}'],
      user: [{ id: 1n, mail: null }, null, { id: null, mail: 'a@b.c' }],
      n: [1n, 2n, 3n],
    });
  });

  it("takes a byte order mark, CRLF, blank lines, no last newline and Python's NaN", async () => {
    const uri = await create(file('\ufeff{"x": NaN, "s": "NaN"}\r\n\r\n  {"x": -Infinity}\r\n{"x": 0.5}'));
    expect(await storedValues(uri)).toEqual({ x: [NaN, -Infinity, 0.5], s: ['NaN', null, null] });
  });

  it.each([1, 20, 21, 333, 4000])('reads each line once when tasks take about %i bytes', async (bytes) => {
    const rows = range(bytes > 100 ? 60 : 4).map((id) => ({ id, s: 'é'.repeat(bytes > 100 ? id * (id % 3) : id % 2) }));
    const uri = await create(file(jsonLinesOf(rows)), { bytesPerFragment: Math.max(bytes, 3) });
    expect(await rowsOf(uri)).toEqual(rows);
  });

  it('reads a line that is longer than a block', async () => {
    const rows = range(3).map((id) => ({ id, s: 'x'.repeat(id === 1 ? 3e6 : 5) }));
    expect(await rowsOf(await create(file(jsonLinesOf(rows)), { bytesPerFragment: '1MB' }))).toEqual(rows);
  });

  it.each([
    ['{"id": 1}\n{"id": 2,}\n', /line 2 of .*one whole JSON object on each line/],
    ['[{"id": 1}]', /line 1 of .*is not an object/],
    [Buffer.from('{"id": 1}\n{"s": "é"}', 'latin1'), /line 2 of .*not UTF-8/],
    ['{"id": 1}\n{"id": "n/a"}', /Column "id" .* holds 1 and "n\/a"/],
    ['{"x": 0.5}\n\n{"x": 9007199254740993}', /line 3 of .*"x".*9007199254740993/],
    [`{"x": ${'['.repeat(100)}${']'.repeat(100)}}`, /nested too deeply/],
  ])('refuses bad text and says where: %#', async (text, message) => {
    expect(await refusal(create(file(text, 'bad.jsonl')))).toMatch(message);
  });
});

describe('files, folders and globs', () => {
  it('joins the small files of a folder, in natural order and without hidden ones', async () => {
    for (const id of range(12)) file(id % 2 ? parquetOf(ids([id])) : ids([id]), `folder/part-${id}`);
    for (const name of ['_SUCCESS', '.part-1.crc', '_temporary/part-0']) file('x', `folder/${name}`);
    const uri = await create({ uri: join(env.folder, 'folder/') });
    expect(await storedValues(uri)).toEqual({ id: range(12) });
    expect(fragmentRows(uri)).toEqual([12]);
  });

  it.each([
    ['*.arrow', [0, 3]],
    ['**/*.arrow', [0, 1, 3]],
    ['*/b.{arrow,bin}', [1, 2]],
    ['[a].arrow', [3]],
    ['s?b', [1, 2]],
  ])('expands %s', async (pattern, expected) => {
    ['a.arrow', 'sub/b.arrow', 'sub/b.bin', '[a].arrow'].forEach((name, id) => file(ids([id]), `glob/${name}`));
    expect(await idsOf(await create({ uri: join(env.folder, 'glob', pattern) }))).toEqual(expected);
  });

  it('turns name=value folders into columns', async () => {
    file(parquetOf(ids([0])), 'hive/day=1/city=New%20York/a');
    file('{"id": 1}', 'hive/day=2/city=007/a');
    file(parquetOf(ids([2])), 'hive/day=__HIVE_DEFAULT_PARTITION__/city=7/a');
    const uri = await create({ uri: join(env.folder, 'hive') });
    expect(await storedValues(uri)).toEqual({ id: [2, 0, 1], day: [null, 1n, 2n], city: ['7', 'New York', '007'] });
  });

  it('gives a new table the columns of all sources, each in the wider type', async () => {
    const wide = tableOf({ name: [f.utf8(), ['b']], id: [f.int64(), [2n ** 40n]] });
    const uri = await create([file(ids([1])), file(wide), { rows: [{ id: 3, ok: true }] }]);
    expect(await storedValues(uri)).toEqual({
      id: [1n, 2n ** 40n, 3n],
      name: [null, 'b', null],
      ok: [null, null, true],
    });
  });

  it('refuses other formats with the list of supported ones, and a path without files', async () => {
    for (const source of [file('id\n1\n', 'a.csv'), file(gzipSync('{"id": 1}'), 'a.jsonl.gz')]) {
      expect(await refusal(create(source))).toMatch(/Parquet, Arrow IPC.*JSON Lines, Lance tables and inline rows/);
    }
    expect(await refusal(create({ uri: join(env.folder, 'none/*.parquet') }))).toContain('No file was found');
    expect(await refusal(create({ uri: await create(file(ids([1]))) }))).toContain('is a table');
  });

  it.each([
    ['grows', (path) => appendFileSync(path, '{"id": 2}\n')],
    ['vanishes', rmSync],
  ])('commits nothing if a file %s during the job', async (_, change) => {
    const [source, uri] = [file(jsonLinesOf(range(200).map((id) => ({ id })))), env.newUri()];
    const get = LocalStore.prototype.get;
    let reads = 0;
    // The format, the sample, and then the task's read.
    vi.spyOn(LocalStore.prototype, 'get').mockImplementation(async function (path, part) {
      const bytes = await get.call(this, path, part);
      if (join(this.uri, path) === source.uri && ++reads === 3) change(source.uri);
      return bytes;
    });
    expect(await refusal(write(uri, 'create', source))).toContain('changed or vanished while the job ran');
    expect(existsSync(join(uri, '_versions'))).toBe(false);
  });
});
