import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import * as lancedb from '@lancedb/lancedb';
import { Field, Int32, Schema } from 'apache-arrow';
import { readShard } from 'temporal-lance';
import { describe, expect, it } from 'vitest';
import { failureOf, useLance } from './support/harness.js';
import {
  expectNoStrays,
  filesOf,
  latestOf,
  makeTable,
  optimizeAndPrune,
  rows,
  rowsOf,
  versionsOf,
} from './support/tables.js';

let [running, mostRunning] = [0, 0];
async function read(shard, options) {
  mostRunning = Math.max(mostRunning, ++running);
  const found = [];
  const plain = (_, value) => (value instanceof Uint8Array ? `${value.length} × ${value.at(-1)}` : value);
  for await (const batch of readShard(shard, options))
    found.push(...JSON.parse(JSON.stringify(batch.toArray(), plain)));
  running--;
  return found;
}

const workflowsPath = fileURLToPath(new URL('pipelines/scan-steps.js', import.meta.url));
const env = useLance({}, { workflowsPath, activities: { read } });

async function sample(options = {}) {
  const uri = env.newUri();
  const native = await makeTable(uri, options);
  const scan = (input = {}, options?: object) =>
    env.client.workflow
      .execute('scan', {
        taskQueue: env.taskQueue,
        workflowId: randomUUID(),
        args: [{ table: { uri }, ...input }, options],
      })
      .catch((error) => Promise.reject(error.cause));
  return { uri, native, scan };
}

describe.each([false, true])('with stable row ids %s', (stable) => {
  it('reads every row once, in equal shards, a few at a time', async () => {
    const { uri, native, scan } = await sample({ stable });
    await native.delete('id % 10 = 0');
    mostRunning = 0;
    const { results, ...summary } = await scan({ rowsPerShard: 32, concurrency: 2 });
    expect(summary).toMatchObject({ version: 6, rows: 180, shards: 6 });
    expect(results.map(({ length }) => length)).toEqual([30, 30, 30, 30, 30, 30]);
    expect(results.flat()).toEqual(await rowsOf(uri));
    expect(mostRunning).toBeLessThanOrEqual(2);
    expect(latestOf(uri).version).toBe(6);
    expectNoStrays(uri);
  });

  it('reads only the columns and rows that the scan and the activity ask for', async () => {
    const { uri, native, scan } = await sample({ stable });
    await native.update({ where: 'id % 9 = 0', values: { day: 3 } });
    const { results } = await scan(
      { filter: '"day" = 3', rowsPerShard: 35 },
      { columns: ['text', 'id'], filter: 'id > 20' },
    );
    const expected = (await rowsOf(uri)).filter(({ id, day }) => day === 3 && id > 20);
    expect(results.flat().sort((left, right) => left.id - right.id)).toEqual(
      expected.map(({ id, text }) => ({ text, id })),
    );
  });

  it('shows all shards one snapshot while the table is compacted and overwritten', async () => {
    const { uri, native, scan } = await sample({ stable });
    const before = await rowsOf(uri);
    env.before('read', () => native.optimize().then(() => native.add(rows(900, 5), { mode: 'overwrite' })));
    expect((await scan({ maxShards: 3, rowsPerShard: 1 })).results.flat()).toEqual(before);
  });
});

it('pins a version by number, by tag or by time', async () => {
  const { uri, native, scan } = await sample();
  await (await native.tags()).create('v1.0', 4);
  expect(await scan({ version: 1 })).toMatchObject({ version: 1, shards: 0, results: [] });
  expect((await scan({ tag: 'v1.0' })).results.flat()).toEqual(rows(0, 150));
  const times = versionsOf(uri).map(
    ({ manifest: { timestamp } }) => Number(timestamp.seconds) * 1000 + Math.floor(timestamp.nanos / 1e6),
  );
  const version = times.lastIndexOf(times[2]) + 1;
  expect(await scan({ asOf: new Date(times[2]).toISOString() })).toMatchObject({ version, rows: 50 * (version - 1) });
});

it('gives blobs as bytes, wherever they are stored', async () => {
  const schema = new Schema([new Field('id', new Int32()), lancedb.blob('image')]);
  const { native, scan } = await sample({ fragments: 0, schema });
  await native.add([10, 100_000, 5_000_000].map((size, id) => ({ id, image: Buffer.alloc(size, id) })));
  const { results } = await scan({ filter: 'id >= 0', rowsPerShard: 2 });
  expect(results.flat().map(({ image }) => image)).toEqual(['10 × 0', '100000 × 1', '5000000 × 2']);
});

it('keeps its files through our cleanup, which takes them once the job has ended', async () => {
  const { uri, native, scan } = await sample();
  await native.delete('id < 5');
  const cleanup = () => env.lance.cleanup({ table: { uri }, olderThan: 0, keepVersions: 1 });
  env.before('read', async () => {
    await native.add(rows(900, 5), { mode: 'overwrite' });
    await cleanup();
  });
  expect((await scan({ rowsPerShard: 100 })).results.flat()).toEqual(rows(5, 195));
  await cleanup();
  expect(filesOf(join(uri, 'data'))).toHaveLength(1);
});

it("keeps a clone's hold while it reads the files of the clone's source", async () => {
  const { uri, native, scan } = await sample();
  const [table, target] = [{ uri }, { uri: env.newUri() }];
  await env.lance.clone({ table, target });
  await native.add(rows(900, 5), { mode: 'overwrite' });
  env.before('read', async () => {
    await env.lance.detachClone({ table: target });
    await env.lance.cleanup({ table, olderThan: 0 });
  });
  expect((await scan({ table: target })).results.flat()).toEqual(rows(0, 200));
  expect(await env.lance.detachClone({ table: target })).toMatchObject({ holdsReleased: 1 });
});

it('fails and says so when another tool removes its files', async () => {
  const { uri, native, scan } = await sample();
  env.before('read', () => native.optimize().then(() => optimizeAndPrune(native)));
  expect(await failureOf(scan())).toMatchObject({
    type: 'JobLost',
    message: expect.stringMatching(/Files of version 5 .* were removed/),
  });
  expectNoStrays(uri);
});

it.each([
  [{ version: 9 }, /no version 9: its latest is 2/],
  [{ tag: 'nope' }, /no tag "nope"/],
  [{ asOf: '2001-01-01T00:00:00Z' }, /no version as of 2001/],
  [{ asOf: '2001-01-01' }, /with its offset/],
  [{ version: 1, tag: 'a' }, /only one of/],
  [{ columns: ['nope'] }, /no column "nope"/],
  [{ filter: 'day = 3 id < 9' }, /Invalid predicate/],
  [{ maxShards: 1501 }, /maxShards.*1500/],
])('refuses %j', async (input, message) => {
  const { uri, scan } = await sample({ fragments: 1 });
  expect(await failureOf(scan(input))).toMatchObject({ type: 'InvalidInput', message: expect.stringMatching(message) });
  expectNoStrays(uri);
});
