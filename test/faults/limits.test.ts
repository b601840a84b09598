// Temporal's limits, on a table of 100,000 fragments and a server that asks for a new run after 40 events.
import { linkSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { CancelledFailure, Client, Connection } from '@temporalio/client';
import { historyToJSON } from '@temporalio/common/proto-utils';
import { LanceClient } from 'temporal-lance/client';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { startImpatientServer } from './support/impatient-server.js';
import { failureOf, useLance } from '../support/harness.js';
import { runWorker } from '../support/surface.js';
import { expectNoStrays, latestOf, makeTable, open, rewriteLatest, rows } from '../support/tables.js';
import { LONG } from './support/random.js';

const FRAGMENTS = 100_000;
const COMPACTED = LONG ? 20_000 : 600;
const env = useLance({}, false);
let [server, client] = [undefined, undefined as Client];

beforeAll(async () => {
  server = await startImpatientServer(40);
  client = new Client({ connection: await Connection.connect(server) });
});
afterAll(async () => {
  await client.connection.close();
  await server.stop();
});

/** A worker and its client. `around` wraps each activity. */
async function lanceWith(around = (_type: string, run: () => Promise<unknown>) => run()) {
  const taskQueue = crypto.randomUUID();
  const hook = ({ info }) => ({ inbound: { execute: (input, next) => around(info.activityType, () => next(input)) } });
  await runWorker(server.address, { taskQueue, interceptors: { activity: [hook] } });
  return new LanceClient({ client, taskQueue, workerTimeout: false });
}

/** The processor's seconds, so that a busy machine does not count. */
function cpuSeconds() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

/** Heartbeats come from a timer. The longest that one waited, in processor time of all threads. */
function watchTimers() {
  const watch = { last: cpuSeconds(), longest: 0 };
  const timer = setInterval(() => {
    const now = cpuSeconds();
    Object.assign(watch, { last: now, longest: Math.max(watch.longest, now - watch.last) });
  }, 20);
  onTestFinished(() => clearInterval(timer));
  return watch;
}

async function runsOf({ handle }) {
  const runs = [];
  for (let runId = handle.firstExecutionRunId; runId;) {
    runs.push(await client.workflow.getHandle(handle.workflowId, runId).fetchHistory());
    runId = runs.at(-1).events.at(-1).workflowExecutionContinuedAsNewEventAttributes?.newExecutionRunId;
  }
  return runs;
}

it('keeps histories small and heartbeats flowing on 100,000 fragments', async () => {
  const uri = env.newUri();
  await makeTable(uri, { fragments: 1, size: 1 });
  // Only the fragments that are read get a file.
  rewriteLatest(uri, (snapshot) => {
    const [first] = snapshot.fragments;
    const [file] = first.files;
    const fragments = Array.from({ length: FRAGMENTS }, (_, id) => {
      const path = `${id}${file.path}`;
      if (id < COMPACTED) linkSync(join(uri, 'data', file.path), join(uri, 'data', path));
      return { ...first, id, files: [{ ...file, path }] };
    });
    return snapshot.with({ fragments, manifest: { maxFragmentId: FRAGMENTS - 1 } });
  });
  const seconds = {};
  const lance = await lanceWith(async (type, run) => {
    const started = cpuSeconds();
    return run().finally(() => (seconds[type] = Math.max(seconds[type] ?? 0, cpuSeconds() - started)));
  });
  const timers = watchTimers();

  const table = { uri };
  const job = await lance.start.compact({ table, targetRows: COMPACTED / 20, maxFragments: COMPACTED, concurrency: 2 });
  expect(await job.result()).toMatchObject({ fragmentsRemoved: COMPACTED });
  await lance.write({ table, mode: 'append', sources: [1, 2, 3].map((id) => ({ rows: rows(id, 1) })) });
  expect(await lance.inspect({ table })).toMatchObject({ rows: FRAGMENTS + 3 });
  const { plan } = await lance.createIndex({ table, column: 'id', type: 'btree', segmentRows: 10, dryRun: true });
  console.log({ seconds, longestStall: timers.longest, megabytes: process.resourceUsage().maxRSS >> 10 });

  const runs = await runsOf(job);
  expect(runs.length).toBeGreaterThan(2);
  for (const run of runs) expect(historyToJSON(run).length).toBeLessThan(200_000);
  expect([plan.tasks > 9000, JSON.stringify(plan).length < 100_000]).toEqual([true, true]);
  expect(timers.longest).toBeLessThan(5);
  expect(await (await open(uri)).countRows()).toBe(FRAGMENTS + 3);
}, 600_000);

it('keeps heartbeats flowing while it decodes 3 million rows of Parquet', async () => {
  const datasets = join(dirname(createRequire(import.meta.url).resolve('vitest/package.json')), '../vega-datasets');
  const [lance, timers] = [await lanceWith(), watchTimers()];
  const sources = [{ uri: join(datasets, 'data/flights-3m.parquet') }];
  expect(await lance.write({ table: { uri: env.newUri() }, mode: 'create', sources })).toMatchObject({
    rowsWritten: 3e6,
  });
  expect(timers.longest).toBeLessThan(5);
});

it('does not lose a cancellation that comes as a run hands over to the next', async () => {
  let [job, countdown] = [undefined, 0];
  const lance = await lanceWith(async (type, run) => {
    const result = await run();
    if (type === 'lance.task' && countdown-- === 0) await (await job).cancel();
    return result;
  });
  const uri = env.newUri();
  await makeTable(uri, { fragments: 20, size: 1 });
  for (const task of [3, 4, 5, 6]) {
    countdown = task;
    job = lance.start.compact({ table: { uri }, targetRows: 2, concurrency: 1 });
    expect(await failureOf((await job).result())).toBeInstanceOf(CancelledFailure);
  }
  expect(latestOf(uri).version).toBe(21);
  expectNoStrays(uri);
});

it('ends a maintenance of many tables that is cancelled as it hands over', async () => {
  let [job, countdown] = [undefined, 0];
  const lance = await lanceWith(async (type, run) => {
    const result = await run();
    if (type === 'lance.assess' && countdown-- === 0) await (await job).cancel();
    return result;
  });
  const tables = Array.from({ length: 12 }, () => ({ uri: env.newUri() }));
  for (const { uri } of tables) await makeTable(uri, { fragments: 1, size: 1 });
  for (const table of [4, 5, 6]) {
    countdown = table;
    job = lance.start.maintain({ tables, parallelTables: 1, dryRun: true });
    expect(await failureOf((await job).result())).toBeInstanceOf(CancelledFailure);
  }
});
