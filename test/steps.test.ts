import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { activityInfo } from '@temporalio/activity';
import { stageRows } from 'temporal-lance';
import { expect, it } from 'vitest';
import { failureOf, useLance } from './support/harness.js';
import { expectNoStrays, filesOf, idsOf, makeTable, operationsSince, rows } from './support/tables.js';

let produced = 0;

/** Stages rows, and then fails for its first `failures` attempts. */
async function produce(target, { from, count, day = 3, failures = 0 }) {
  produced++;
  const receipt = await stageRows(target, rows(from, count, { day, text: 'row-payload' }));
  if (activityInfo().attempt <= failures) throw new Error('flaky model');
  return receipt;
}

const env = useLance(
  {},
  { workflowsPath: fileURLToPath(new URL('pipelines/write-steps.js', import.meta.url)), activities: { produce } },
);
const start = (type, ...args) =>
  env.client.workflow.start(type, { workflowId: crypto.randomUUID(), taskQueue: env.taskQueue, args });
const run = async (type, ...args) => (await start(type, ...args)).result();
const day3 = (uri) => ({ table: { uri }, mode: 'overwriteWhere', predicate: 'day = 3' });

it('replaces a day with the rows of parallel activities, once each and none through history', async () => {
  const uri = env.newUri();
  await makeTable(uri);
  const parts = [
    { from: 1000, count: 2, failures: 2 },
    { from: 1002, count: 1 },
    { from: 0, count: 0 },
  ];
  const handle = await start('pipeline', day3(uri), parts);
  expect(await handle.result()).toMatchObject({ rowsWritten: 3, rowsDeleted: 40, versionAfter: 6 });
  expect(await idsOf(uri, 'day = 3')).toEqual([1000, 1001, 1002]);
  const scheduled = await env.events(handle.workflowId, 'activityTaskScheduled');
  const completed = await env.events(handle.workflowId, 'activityTaskCompleted');
  const payloads = [...scheduled, ...completed].flatMap(({ input, result }) => (input ?? result)?.payloads ?? []);
  expect(payloads.map(({ data }) => Buffer.from(data ?? []).toString()).join()).not.toContain('row-payload');
  expectNoStrays(uri);
});

it('creates, appends to and overwrites a table', async () => {
  const uri = env.newUri();
  const parts = (from) => [0, 1, 2].map((at) => ({ from: from + at, count: 1 }));
  await run('pipeline', { table: { uri }, mode: 'create' }, parts(0));
  await run('pipeline', { table: { uri }, mode: 'append' }, parts(3));
  expect(await idsOf(uri)).toEqual([0, 1, 2, 3, 4, 5]);
  await run('pipeline', { table: { uri }, mode: 'overwrite' }, parts(6));
  expect(await idsOf(uri)).toEqual([6, 7, 8]);
  expect(operationsSince(uri, 0)).toEqual(['overwrite', 'append', 'overwrite']);
});

it('produces no rows when its key has committed', async () => {
  const uri = env.newUri();
  await makeTable(uri);
  const args = [{ table: { uri }, mode: 'append', idempotencyKey: 'day-3' }, [{ from: 1000, count: 1 }]];
  await run('pipeline', ...args);
  produced = 0;
  expect(await run('pipeline', ...args)).toMatchObject({ repeated: true, versionAfter: 6 });
  expect(produced).toBe(0);
});

it('leaves the table as it was after an abort, a failed activity, stray rows or wrong receipts', async () => {
  const uri = env.newUri();
  await makeTable(uri);
  const files = filesOf(uri);
  const part = { from: 1000, count: 2 };
  await run('byHand', day3(uri), part, 'abort');
  await failureOf(run('pipeline', day3(uri), [{ ...part, failures: 3 }]));
  expect((await failureOf(run('pipeline', day3(uri), [{ ...part, day: 4 }]))).cause.cause.message).toMatch(
    /2 of the new rows/,
  );
  expect((await failureOf(run('byHand', day3(uri), part, 'foreign'))).cause.message).toMatch(
    /not a receipt of this write/,
  );
  expect((await failureOf(run('byHand', day3(uri), part, 'forgotten'))).cause.message).toMatch(/array of receipts/);
  expect(filesOf(uri)).toEqual(files);
  expect((await run('byHand', day3(uri), part, 'twice')).rowsWritten).toBe(2);

  const never = env.newUri();
  await run('byHand', { table: { uri: never }, mode: 'create' }, part, 'abort');
  expect(existsSync(never)).toBe(false);
});

it('runs each workflow as a child workflow', async () => {
  const table = { uri: env.newUri() };
  const results = await run('children', [
    ['lanceWrite', { table, mode: 'create', sources: [{ rows: rows(0, 20) }], rowsPerFragment: 2 }],
    ['lanceCreateIndex', { table, column: 'id', type: 'btree', segmentRows: 6 }],
    ['lanceOverwriteWhere', { table, predicate: 'day = 3', sources: [{ rows: rows(23, 1) }] }],
    ['lanceOptimizeIndices', { table }],
    ['lanceCompact', { table }],
  ]);
  expect(results.map(({ changed }) => changed)).toEqual(Array(5).fill(true));
  expect(await idsOf(table.uri, 'id >= 17')).toEqual([17, 19, 23]);
});
