// Damaged and hostile input: a clear error, bounded time and memory, and no write.
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as f from '@uwdata/flechette';
import { tableFromArrays, tableToIPC } from 'apache-arrow';
import { Compression, WriterVersion } from 'parquet-wasm/node';
import roaring from 'roaring-wasm';
import { describe, expect, it } from 'vitest';
import { SourceFile } from '../../dist/activities/sources/files.js';
import { ipc } from '../../dist/activities/sources/ipc.js';
import { parquet } from '../../dist/activities/sources/parquet.js';
import { LanceError } from '../../dist/contract/failures.js';
import { readDeletions } from '../../dist/lance/deletions.js';
import { decodeBitmap, encodeBitmap, range } from '../../dist/lance/format/bitmap.js';
import { decodeInlineTransaction, decodeManifestFile } from '../../dist/lance/format/manifest-file.js';
import { deletionPath } from '../../dist/lance/format/paths.js';
import { readJson, writeJson } from '../../dist/storage/json.js';
import { LocalStore } from '../../dist/storage/local.js';
import { parquetOf, tableOf } from '../sources-support.js';
import { failureOf, useLance } from '../support/harness.js';
import { filesOf, latestOf, makeTable, rewriteLatest, rows } from '../support/tables.js';
import { LONG, Random } from './support/random.js';
import { BEFORE, prepare, SCENARIOS, soundRows } from './support/scenarios.js';

const ROUNDS = LONG ? 50_000 : 1500;
const env = useLance(({ folder }) => ({ allowedRoots: [folder] }));
const outside = useLance({}, false);
const sample = async () => (await prepare(env, SCENARIOS.inspect)).uri;

/** Cut short, or with a few bytes changed, set to the extremes of a length, dropped or doubled. */
function damaged(original: Uint8Array, random: Random): Buffer {
  let bytes = Buffer.from(original);
  for (let edits = 1 + random.below(3); edits > 0 && bytes.length > 0; edits--) {
    const from = random.below(bytes.length);
    const to = Math.min(from + 1 + random.below(8), bytes.length);
    bytes = random.pick([
      () => bytes.subarray(0, from),
      () => bytes.fill(bytes[from] ^ (1 << random.below(8)), from, from + 1),
      () => bytes.fill(random.below(256), from, from + 1),
      () => bytes.fill(random.pick([0, 0x7f, 0xff]), from, to),
      () => Buffer.concat([bytes.subarray(0, from), bytes.subarray(to)]),
      () => Buffer.concat([bytes.subarray(0, to), bytes.subarray(from)]),
    ])();
  }
  return bytes;
}

/** Time is the processor's, so that a busy machine does not count. */
async function expectBounded(work: () => unknown) {
  const [cpu, { maxRSS }] = [process.cpuUsage(), process.resourceUsage()];
  await work();
  expect(process.cpuUsage(cpu).user / 1e6).toBeLessThan(2);
  expect((process.resourceUsage().maxRSS - maxRSS) / 1024).toBeLessThan(256);
}

async function fuzz(name: string, original: Uint8Array, type: string, read: (bytes: Buffer) => Promise<unknown>) {
  const random = new Random(name);
  let refused = 0;
  for (let round = 0; round < ROUNDS; round++) {
    const bytes = damaged(original, random);
    await expectBounded(() =>
      read(bytes).catch((error) => {
        expect([error.type, error.message]).toEqual([type, expect.stringContaining('the-file')]);
        refused++;
      }),
    );
  }
  expect(refused).toBeGreaterThan(ROUNDS / 4);
}

const holding = (bytes: Uint8Array) => ({ uri: 'the-file', get: async () => bytes });

describe('a reader of damaged bytes names the file, in bounded time and memory', () => {
  it('for a manifest', async () => {
    await fuzz('manifest', latestOf(await sample()).bytes, 'DamagedTable', async (bytes) => [
      decodeManifestFile(bytes, 'the-file'),
      decodeInlineTransaction(bytes, 'the-file'),
    ]);
  }, 600_000);

  it.each(['arrow', 'bin'])(
    'for a deletion file of type %s',
    async (type) => {
      const uri = env.newUri();
      const native = await makeTable(uri, { fragments: 1, size: 500 });
      if (type === 'arrow') await native.delete('id % 3 = 0');
      else await env.lance.overwriteWhere({ table: { uri }, predicate: 'id % 3 = 0' });
      const snapshot = latestOf(uri);
      const [fragment] = snapshot.fragments;
      const path = deletionPath(fragment.id, fragment.deletions);
      expect(path.endsWith(type)).toBe(true);
      await fuzz(type, readFileSync(join(uri, path)), 'DamagedTable', async (bytes) => {
        const offsets = await readDeletions({ store: holding(bytes) }, snapshot, fragment);
        const sound = offsets.every((offset, at) => offset < 500 && (at === 0 || offset > offsets[at - 1]));
        expect(sound, 'offsets are ascending and inside the fragment').toBe(true);
      });
    },
    600_000,
  );

  it.each([
    ['plain', (to) => to.setDictionaryEnabled(false)],
    ['dictionary', (to) => to.setCompression(Compression.SNAPPY)],
    ['version 2', (to) => to.setWriterVersion(WriterVersion.V2)],
  ])(
    'for a Parquet file with %s pages of vectors',
    async (name, configure) => {
      const ids = [...range(40)];
      const table = tableOf({
        id: [f.int32(), ids],
        vector: [f.list(f.float32()), ids.map((id) => [id, 0.5, id % 3])],
      });
      const original = parquetOf(table, (to) => configure(to).setDataPageSizeLimit(100).setWriteBatchSize(30));
      await fuzz(name, original, 'InvalidInput', async (bytes) => {
        const pin = { root: '', path: 'the-file', size: bytes.length, etag: '' };
        const get = async (_, { offset, length }) => bytes.subarray(offset, offset + length);
        const file = new SourceFile(pin, { get, head: async () => pin });
        const readAll = async () => {
          for (const { at, rows } of (await parquet.survey(file)).stretches)
            for await (const { columns, length } of parquet.read(file, at, 0, rows))
              if (columns.some((column) => column.length !== length)) throw new LanceError('Internal', 'Uneven.');
        };
        await readAll().catch((error) => file.explain('Parquet', error));
      });
    },
    600_000,
  );

  it('for a record in staging, of which no damage passes', async () => {
    const [store, record] = [new LocalStore(env.newUri()), { files: ['data/a.lance'], rows: 12 }];
    await writeJson(store, 'record', record);
    await fuzz('record', await store.get('record'), 'JobLost', async (bytes) =>
      expect(await readJson(holding(bytes), 'record')).toEqual(record),
    );
  }, 600_000);

  it('for a small bitmap that stands for four billion rows', async () => {
    const bitmap = roaring.RoaringBitmap32.fromRange(0, 2 ** 32 - 2);
    bitmap.optimize();
    const store = holding(bitmap.serialize('portable'));
    const fragment = { id: 0, physicalRows: 2 ** 32 - 1, deletions: { isBitmap: true, count: 2 ** 32 - 2 } };
    await expectBounded(async () =>
      expect((await failureOf(readDeletions({ store }, undefined, fragment))).type).toBe('DamagedTable'),
    );
  });
});

it.each(['file', 'stream'] as const)('believes no length in an Arrow %s that is a source', async (form) => {
  const original = tableToIPC(tableFromArrays({ id: Int32Array.of(1, 2), text: ['a', 'b'] }), form);
  let refused = 0;
  for (let at = 0; at + 4 <= original.length; at += 4) {
    const bytes = Buffer.from(original);
    bytes.writeInt32LE(2 ** 28, at);
    const read = async (offset, length) => new Uint8Array(bytes.subarray(offset, offset + length));
    const file = { name: 'source', pin: { size: bytes.length }, read };
    await expectBounded(async () => {
      try {
        for (const { at, rows } of (await ipc.survey(file)).stretches) await ipc.read(file, at, 0, rows).next();
      } catch {
        refused++;
      }
    });
  }
  expect(refused).toBeGreaterThan(10);
});

it('reads every kind of sound bitmap as Roaring wrote it', () => {
  const random = new Random('bitmaps');
  const KINDS = [() => false, () => true, (id) => id % 3 === 0, (id) => id % 16 === 15, (id) => id % 1000 < 700];
  for (let round = 0; round < 40; round++) {
    const kinds = Array.from({ length: random.below(10) }, () => random.pick(KINDS));
    const ids = range(kinds.length << 16).filter((id) => kinds[id >> 16](id));
    expect(
      Buffer.compare(Buffer.from(decodeBitmap(encodeBitmap(ids), 2 ** 32, '').buffer), Buffer.from(ids.buffer)),
    ).toBe(0);
  }
});

describe('a job that meets damage changes nothing', () => {
  const JOBS = ['append in one activity', 'overwriteWhere', 'compact, with new segments', 'createIndex', 'cleanup'];

  it.each(JOBS)('%s, when the latest manifest is cut short', async (name) => {
    const { uri, start } = await prepare(env, SCENARIOS[name]);
    const { name: file, bytes } = latestOf(uri);
    writeFileSync(join(uri, '_versions', file), bytes.subarray(0, new Random(name).below(bytes.length)));
    const files = filesOf(uri);
    expect((await failureOf((await start()).result())).cause.type).toBe('DamagedTable');
    expect(filesOf(uri)).toEqual(files);
  });

  it.each([/job\.json/, /round-0\.json/, /task-0-0\.json/, /\.lance\/data\//])(
    'when %s in its staging is cut short',
    async (name) => {
      const { uri, start } = await prepare(env, SCENARIOS.overwrite);
      const files = filesOf(uri);
      env.before('lance.commit', () => {
        const staging = join(uri, '_staging');
        const path = join(
          staging,
          filesOf(staging).find((each) => name.test(each)),
        );
        writeFileSync(path, readFileSync(path).subarray(0, -9));
      });
      const outcome = await (await start()).result().catch(({ cause }) => cause);
      // A record that the worker still has in memory is not read again.
      if (outcome.changed) return expect(await soundRows(uri)).toEqual(SCENARIOS.overwrite.after);
      expect(outcome.type).toBe('JobLost');
      expect(filesOf(uri)).toEqual(files);
    },
  );
});

describe('nothing outside the table is written, deleted or, past allowedRoots, read', () => {
  const withPath = (path: string) => (snapshot) => {
    const [first, ...others] = snapshot.fragments;
    return snapshot.with({ fragments: [{ ...first, files: [{ ...first.files[0], path }] }, ...others] });
  };

  it.each([
    ['a data file', withPath('../../victim/file.lance')],
    ['a transaction file', (each) => each.with({ manifest: { transactionFile: '../../victim/file.lance' } })],
    [
      'an index file',
      (each) =>
        each.with({
          segments: [
            {
              ...each.segments[0],
              files: [{ $typeName: 'SegmentFile', path: '../../../victim/file.lance', size: 1n }],
            },
          ],
        }),
    ],
  ])('through the path of %s', async (_, change) => {
    const { folder, uri } = await prepare(env, SCENARIOS.inspect);
    mkdirSync(join(folder, 'victim'));
    writeFileSync(join(folder, 'victim/file.lance'), 'precious');
    rewriteLatest(uri, change);
    const table = { uri };
    for (const run of [
      () => env.lance.compact({ table }),
      () => env.lance.optimizeIndices({ table }),
      () => env.lance.write({ table, mode: 'overwrite', sources: [{ rows: rows(0, 1) }] }),
      () => env.lance.cleanup({ table, olderThan: 0 }),
    ]) {
      await run().catch(({ type }) => expect(type).toMatch(/DamagedTable|PartlyFailed|InvalidInput/));
    }
    expect(filesOf(folder).filter((path) => !path.startsWith('table.lance/'))).toEqual(['victim/file.lance']);
    expect(readFileSync(join(folder, 'victim/file.lance'), 'utf8')).toBe('precious');
  });

  it('through a base path', async () => {
    const [uri, secret] = [env.newUri(), outside.newUri()];
    await makeTable(uri, { fragments: 2, size: 3 });
    mkdirSync(secret);
    renameSync(join(uri, 'data'), join(secret, 'data'));
    rewriteLatest(uri, (snapshot) =>
      snapshot.with({
        manifest: { bases: [{ $typeName: 'BasePath', id: 1, isTableRoot: true, uri: secret }] },
        fragments: snapshot.fragments.map((each) => ({ ...each, files: [{ ...each.files[0], baseId: 1 }] })),
      }),
    );
    const copy = { table: { uri: env.newUri() }, mode: 'create' as const, sources: [{ table: { uri } }] };
    expect((await failureOf(env.lance.write(copy))).type).toBe('PermissionDenied');
    expect((await failureOf(env.lance.compact({ table: { uri } }))).type).toBe('PermissionDenied');
    expect(existsSync(join(uri, 'data'))).toBe(false);
  });

  it.each(['..', '../data', '../../../victim', 'aaaaaaaa/../..', ''])('through the job id "%s"', async (id) => {
    const uri = await sample();
    const files = filesOf(uri);
    env.beforeActivity = (_, job) => Object.assign(job, { id });
    const failure = await failureOf(env.lance.compact({ table: { uri } }));
    expect(failure).toMatchObject({ type: 'InvalidInput', message: expect.stringContaining('not a job id') });
    expect([filesOf(uri), await soundRows(uri)]).toEqual([files, BEFORE]);
  });
});

it.each([
  ['a predicate of more than 65,536 characters', { predicate: `id = ${'1'.repeat(70_000)}` }],
  ['a predicate of 30,000 nested brackets', { predicate: `${'('.repeat(30_000)}true${')'.repeat(30_000)}` }],
  ['more than 10,000 inline rows', { predicate: 'true', sources: [{ rows: Array(10_001).fill({ id: 1 }) }] }],
  ['a URI of more than 4,096 characters', { predicate: 'true', sources: [{ uri: 'x'.repeat(5000) }] }],
])('refuses %s at once', async (_, input) => {
  const uri = await sample();
  const [files, workflowId] = [filesOf(uri), crypto.randomUUID()];
  const options = { workflowId, taskQueue: env.taskQueue, args: [{ table: { uri }, ...input }] };
  expect((await failureOf(env.client.workflow.execute('lanceOverwriteWhere', options))).cause.type).toBe(
    'InvalidInput',
  );
  expect((await env.events(workflowId, 'activityTaskStarted')).filter(({ attempt }) => attempt > 1)).toEqual([]);
  expect(filesOf(uri)).toEqual(files);
});
