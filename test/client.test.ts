import { execFileSync } from 'node:child_process';
import { ApplicationFailure, CancelledFailure, defaultPayloadConverter } from '@temporalio/client';
import { expect, test } from 'vitest';
import { LanceClient } from 'temporal-lance/client';
import { codeSpan, escapeMarkdown } from '../dist/contract/markdown.js';
import { fragmentedTable, heldJobs, runWorker, scratchFolder, testServer } from './support/surface.js';

const { address, client } = await testServer();

let queues = 0;
function onNewQueue(options = {}) {
  const taskQueue = `queue-${++queues}`;
  return { taskQueue, lance: new LanceClient({ client, taskQueue, ...options }) };
}

test('a job has a readable id and summary, and its input travels as it was given', async () => {
  const { lance, taskQueue } = onNewQueue();
  await runWorker(address, { taskQueue });
  const input = { table: await fragmentedTable(), targetBytes: '1GB' };
  const job = await lance.start.compact(input);
  expect(await job.result()).toMatchObject({ changed: true, fragmentsRemoved: 4, fragmentsAdded: 1 });

  expect(job.id).toMatch(/^lance-compact-events-[\da-f]{12}$/);
  expect(await (await job.handle.describe()).staticSummary()).toBe(`compact \`${input.table.uri}\``);
  const { events } = await job.handle.fetchHistory();
  const [payload] = events![0]!.workflowExecutionStartedEventAttributes!.input!.payloads!;
  expect(defaultPayloadConverter.fromPayload(payload!)).toEqual(input);
});

test('a repeat with the same key runs again, and the table recognises it', async () => {
  const { lance, taskQueue } = onNewQueue();
  await runWorker(address, { taskQueue });
  const table = await fragmentedTable();
  const input = { table, mode: 'append' as const, sources: [{ rows: [{ id: 9 }] }], idempotencyKey: 'once' };
  const { versionAfter } = await lance.write(input);
  expect(await lance.write(input)).toMatchObject({ changed: false, repeated: true, versionAfter });
});

test('faults found by the client, the server and the worker are all application failures', async () => {
  const { lance, taskQueue } = onNewQueue();
  await runWorker(address, { taskQueue });
  const table = { uri: `${scratchFolder()}/absent.lance` };
  const failures = await Promise.all(
    [
      lance.compact({ table, targetRows: -1 }),
      lance.write({ table, mode: 'create', sources: [{ rows: [{ text: 'x'.repeat(3_000_000) }] }] }),
      lance.compact({ table }),
      lance.job('no-such-job'),
    ].map((call) => call.catch((error) => error)),
  );
  for (const failure of failures) expect(failure).toBeInstanceOf(ApplicationFailure);
  expect(failures).toMatchObject([
    { type: 'InvalidInput', nonRetryable: true, message: expect.stringContaining('targetRows') },
    { type: 'InvalidInput', message: expect.stringContaining('too large') },
    { type: 'TableNotFound' },
    { type: 'InvalidInput', message: expect.stringContaining('no-such-job') },
  ]);
});

test('a running job is listed, reports progress and can be cancelled', async () => {
  const { lance, taskQueue } = onNewQueue();
  const { interceptors, held } = heldJobs();
  await runWorker(address, { taskQueue, interceptors });
  const table = await fragmentedTable();
  const { id } = await lance.start.compact({ table });
  await held;

  const job = await lance.job(id);
  expect(await job.status()).toMatchObject({ state: 'running', table: table.uri, progress: { phase: 'planning' } });
  await expect
    .poll(() => lance.jobs({ running: true }), { timeout: 20_000 })
    .toMatchObject([{ id, operation: 'compact' }]);
  await job.cancel();
  await expect(job.result()).rejects.toBeInstanceOf(CancelledFailure);
  expect(await job.status()).toMatchObject({ state: 'cancelled', error: { type: 'Cancelled' } });
  await expect(job.cancel()).resolves.toBeUndefined();
});

test.each(['never had a worker', 'has lost its worker'])(
  'a queue that %s gives NoWorker and keeps no job',
  async (history) => {
    const { lance, taskQueue } = onNewQueue({ workerTimeout: '200ms' });
    const table = await fragmentedTable();
    if (history === 'has lost its worker') {
      const { stop } = await runWorker(address, { taskQueue });
      await new LanceClient({ client, taskQueue }).compact({ table });
      await stop();
    }
    await expect(lance.compact({ table })).rejects.toMatchObject({
      type: 'NoWorker',
      message: expect.stringContaining(taskQueue),
    });
    const states = async () =>
      (await lance.jobs()).filter((job) => job.taskQueue === taskQueue).map(({ state }) => state);
    await expect.poll(states, { timeout: 20_000 }).toContain('terminated');
  },
);

test.each(['1m', false] as const)(
  'with workerTimeout %s, a job waits for a worker that starts later',
  async (workerTimeout) => {
    const { lance, taskQueue } = onNewQueue({ workerTimeout });
    const starting = lance.start.compact({ table: await fragmentedTable() });
    if (workerTimeout === false) await starting;
    await runWorker(address, { taskQueue });
    expect(await (await starting).result()).toMatchObject({ changed: true });
  },
);

test('a worker whose activity slots are all taken is not mistaken for none', async () => {
  const { lance, taskQueue } = onNewQueue();
  const { interceptors, held, release } = heldJobs();
  await runWorker(address, { taskQueue, interceptors, maxConcurrentActivityTaskExecutions: 1 });
  const first = await lance.start.compact({ table: await fragmentedTable() });
  await held;
  const second = await lance.start.compact({ table: await fragmentedTable() });
  release();
  expect(await Promise.all([first.result(), second.result()])).toMatchObject([{ changed: true }, { changed: true }]);
});

test("a table's name stays text in the summary, and within its size", async () => {
  const { lance } = onNewQueue({ workerTimeout: false });
  const job = await lance.start.compact({ table: { uri: `/${'表'.repeat(300)}/\`[x](y)\n.lance` } });
  const summary = (await (await job.handle.describe()).staticSummary())!;
  await job.handle.terminate();
  expect(Buffer.byteLength(summary)).toBeLessThanOrEqual(200);
  expect(summary).toMatch(/^compact `` \/表+…表+\/`\[x\]\(y\) \.lance ``$/);
  expect(codeSpan('a``b')).toBe('``` a``b ```');
  expect(escapeMarkdown('<b>*a*</b>\n[x](y)')).toBe('\\<b\\>\\*a\\*\\</b\\> \\[x\\]\\(y\\)');
});

test('importing the client loads no native code', () => {
  const script = `
    await import('temporal-lance/client');
    console.log(JSON.stringify(process.report.getReport().sharedObjects.filter((file) => file.endsWith('.node'))));`;
  const options = { cwd: new URL('..', import.meta.url), encoding: 'utf8' } as const;
  expect(JSON.parse(execFileSync(process.execPath, ['--input-type=module', '-e', script], options))).toEqual([]);
});
