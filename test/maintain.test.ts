import { randomBytes } from 'node:crypto';
import { cpSync, symlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { Index } from '@lancedb/lancedb';
import { ApplicationFailure } from '@temporalio/common';
import { expect, inject, onTestFinished, test, vi } from 'vitest';
import { LocalStore } from '../dist/storage/local.js';
import { expectFullCoverage, expectRightAnswers } from './support/answers.js';
import { failureOf, untilActivityCancelled, useLance } from './support/harness.js';
import { runCommand } from './support/surface.js';
import { expectNoStrays, filesOf, latestOf, makeTable, rows, rowsOf, versionsOf } from './support/tables.js';

const env = useLance();
const NO_RETENTION = { cleanup: { olderThan: 0 } };
const operationsOf = ({ tables }) => tables[0].steps.map(({ operation }) => operation);

/** Eight small fragments, a fifth of the rows deleted, and an index over the first half. */
async function decayed(uri = env.newUri()) {
  const native = await makeTable(uri);
  await native.createIndex('id', { config: Index.btree() });
  for (let from = 200; from < 400; from += 50) await native.add(rows(from, 50));
  await native.delete('day = 0');
  return { table: { uri }, native };
}

/** Holds every activity of this type until `resume`. `arrived` gives the workflow id of the first. */
function hold(type: string) {
  let [arrive, resume] = [(_?: unknown) => {}, (_?: unknown) => {}];
  const [arrived, resumed] = [new Promise((done) => (arrive = done)), new Promise((done) => (resume = done))];
  env.beforeActivity = ({ activityType, workflowExecution }) =>
    activityType === type && (arrive(workflowExecution.workflowId), resumed);
  return { arrived, resume };
}

test('inspect reports health and what maintain would do, and changes nothing', async () => {
  const { table } = await decayed();
  const before = filesOf(table.uri);
  const health = await env.lance.inspect({ table, policy: NO_RETENTION });
  expect(health).toMatchObject({
    version: 11,
    rows: 320,
    deletedShare: 0.2,
    histogram: [{ upToRows: 100, fragments: 8, bytes: health.bytes }],
    indices: [{ name: 'id_idx', type: 'btree', columns: ['id'], segments: 1, coverage: 0.5, unindexedRows: 160 }],
    versions: { count: 11, oldest: 1 },
    maintenance: [
      { operation: 'compact', reason: '8 fragments can be rewritten as 1, without 80 deleted rows' },
      { operation: 'optimizeIndices', reason: 'id_idx lacks 160 rows' },
      { operation: 'cleanup' },
    ],
  });
  const dry = await env.lance.maintain({ table, policy: NO_RETENTION, dryRun: true });
  expect(dry.tables).toMatchObject([{ status: 'due', steps: health.maintenance }]);
  expect(filesOf(table.uri)).toEqual(before);
  expect((await env.lance.cleanup({ table, olderThan: 0 })).bytesFreed).toBe(health.reclaimable.bytes);
});

test('it heals a table, and then a run costs one manifest read, no version and no child', async () => {
  const { table } = await decayed();
  const before = await rowsOf(table.uri);
  const result = await env.lance.maintain({ table, policy: NO_RETENTION });
  expect(result).toMatchObject({ changed: true, versionBefore: 11, versionAfter: latestOf(table.uri).version });
  expect([latestOf(table.uri).fragments.length, versionsOf(table.uri).length]).toEqual([1, 1]);
  expect(await rowsOf(table.uri)).toEqual(before);
  await expectFullCoverage(table.uri);
  await expectRightAnswers(table.uri, 'btree');
  expectNoStrays(table.uri);

  const get = vi.spyOn(LocalStore.prototype, 'get');
  const job = await env.lance.start.maintain({ table, policy: NO_RETENTION });
  expect(await job.result()).toMatchObject({
    changed: false,
    versionAfter: result.versionAfter,
    counts: { healthy: 1 },
  });
  expect(get).toHaveBeenCalledTimes(1);
  expect(await env.events(job.id, 'startChildWorkflowExecutionInitiated')).toEqual([]);
});

test('upkeep after small appends leaves the large fragment and its segment alone', async () => {
  const table = { uri: env.newUri() };
  const native = await makeTable(table.uri, { fragments: 1, size: 2000 });
  await native.createIndex('id', { config: Index.btree() });
  const { fragments, segments } = latestOf(table.uri);
  for (let tick = 0; tick < 5; tick++) {
    for (let part = 0; part < 4; part++) await native.add(rows(2000 + tick * 20 + part * 5, 5));
    await env.lance.maintain({ table });
  }
  const after = latestOf(table.uri);
  expect([after.fragments[0].files, after.segments[0].uuid]).toEqual([fragments[0].files, segments[0].uuid]);
  expect(after.fragments.length).toBeLessThanOrEqual(4);
  await expectFullCoverage(table.uri);
});

test('with wide rows, each run rewrites about what was added and leaves full fragments alone', async () => {
  const table = { uri: env.newUri() };
  const native = await makeTable(table.uri, { fragments: 0 });
  const wide = (id: number) => rows(id, 1, { text: randomBytes(100_000).toString('base64') });
  for (let tick = 0; tick < 4; tick++) {
    for (let id = tick * 6; id < tick * 6 + 6; id++) await native.add(wide(id));
    const { tables } = await env.lance.maintain({ table, policy: { compact: { targetBytes: '1MB' } } });
    expect(tables[0].steps).toMatchObject([{ result: { rowsRewritten: 6 } }]);
  }
});

test('a full-text index with positions stays whole, and the disk holds only the latest version', async () => {
  const table = { uri: env.newUri() };
  const native = await makeTable(table.uri, { fragments: 1, size: 300 });
  await native.createIndex('text', { config: Index.fts({ withPosition: true }) });
  for (let part = 1; part <= 6; part++) {
    await native.add(rows(part * 300, 300));
    if (part % 2 === 0) await env.lance.maintain({ table, policy: NO_RETENTION });
  }
  await expectRightAnswers(table.uri, 'fts');
  await expectFullCoverage(table.uri);
  expect(versionsOf(table.uri)).toHaveLength(1);
  expectNoStrays(table.uri);
});

test('it builds the indices that the policy names, a vector index once it can be trained', async () => {
  const table = { uri: env.newUri() };
  const native = await makeTable(table.uri, { fragments: 0 });
  const vector = { column: 'vector', type: 'ivf_pq', options: { numSubVectors: 4, maxIterations: 2 } };
  const policy = { indices: [{ column: 'text', type: 'fts' }, vector] };
  expect(operationsOf(await env.lance.maintain({ table, policy }))).toEqual(['createIndex']);
  await native.add(rows(0, 300));
  expect(operationsOf(await env.lance.maintain({ table, policy }))).toEqual(['createIndex', 'optimizeIndices']);
  expect(await env.lance.maintain({ table, policy })).toMatchObject({ changed: false });
  expect(await native.listIndices()).toHaveLength(2);
  await expectFullCoverage(table.uri);
});

test('a run rewrites no more than its byte budget, and a wrong policy names its key', async () => {
  const table = { uri: env.newUri() };
  await makeTable(table.uri, { fragments: 8 });
  const maxBytes = Math.round((await env.lance.inspect({ table })).bytes * 0.55);
  const { tables } = await env.lance.maintain({ table, policy: { maxBytes } });
  expect(tables[0].steps).toMatchObject([{ result: { fragmentsRemoved: 4 } }]);
  const wrong = env.client.workflow.execute('lanceMaintain', {
    workflowId: crypto.randomUUID(),
    taskQueue: env.taskQueue,
    args: [{ table, policy: { cleanup: { olderThan: '7' } } }],
  });
  expect((await failureOf(wrong)).cause.message).toMatch(/policy\.cleanup\.olderThan/);
});

test('a failing step blocks no other, and the run fails with what happened to each', async () => {
  const { table } = await decayed();
  env.beforeActivity = (_, request) => {
    if (request.operation === 'compact') throw ApplicationFailure.nonRetryable('The disk is full.', 'StorageFull');
  };
  const failure = await failureOf(env.lance.maintain({ table, policy: NO_RETENTION }));
  expect(failure.type).toBe('PartlyFailed');
  expect(failure.message).toContain('compact failed: The disk is full.; optimizeIndices done; cleanup done');
  expect(failure.details[0].tables[0].steps[0].error.type).toBe('StorageFull');
  expect(versionsOf(table.uri)).toHaveLength(1);
  await expectFullCoverage(table.uri);
});

test('one run holds a table under any of its names, and the hold ends with the run', async () => {
  const { table } = await decayed();
  symlinkSync(table.uri, `${table.uri}-link`);
  const { arrived, resume } = hold('lance.plan');
  const first = await env.lance.start.maintain({ table });
  const child = env.client.workflow.getHandle(await arrived);
  const second = await env.lance.maintain({ table: { uri: `file://${table.uri}-link/` } });
  expect(second).toMatchObject({ changed: false, counts: { busy: 1 } });
  await first.cancel();
  await untilActivityCancelled(child);
  resume();
  expect((await failureOf(first.result())).name).toBe('CancelledFailure');
  await env.lance.maintain({ table });
  expect(await env.lance.maintain({ table })).toMatchObject({ counts: { healthy: 1 } });
  expectNoStrays(table.uri);
});

test('bad tables stop none of a thousand others under a folder, and history stays short', async () => {
  const [folder, healthy] = [join(env.folder, 'lake'), env.newUri()];
  await makeTable(healthy, { fragments: 0 });
  for (let at = 0; at < 1000; at++) {
    // Long names make the listing take more than one page.
    cpSync(join(healthy, '_versions'), join(folder, `${at}${'x'.repeat(200)}.lance/_versions`), { recursive: true });
  }
  const [bad, sick] = [await decayed(join(folder, '0-bad.lance')), await decayed(join(folder, 'z/sick.lance'))];
  truncateSync(join(bad.table.uri, '_versions', latestOf(bad.table.uri).name), 10);
  const under = [{ catalog: 'none', namespace: [] }, { folder }, { folder: `${folder}-typo` }];
  const job = await env.lance.start.maintain({ tables: [{ uri: env.newUri() }], under, parallelTables: 50 });
  const failure = await failureOf(job.result());
  expect(failure.message).toMatch(
    /failed for 4 of 1005 tables.*no Lance table.*not configured.*not a readable.*no folder/s,
  );
  expect(failure.details[0].counts).toMatchObject({ healthy: 1000, maintained: 1 });
  expect(latestOf(sick.table.uri).fragments).toHaveLength(1);
  expect((await job.handle.describe()).historyLength).toBeLessThan(5000);
});

test('a real schedule heals a table that keeps decaying', async () => {
  const { table } = await decayed();
  await env.lance.schedules.apply({ heal: { every: '1s', tables: [table], policy: NO_RETENTION } });
  onTestFinished(() => env.lance.schedules.apply({}).then(() => {}));
  const healed = () =>
    expect
      .poll(async () => (await env.lance.inspect({ table, policy: NO_RETENTION })).maintenance, {
        timeout: 60_000,
        interval: 300,
      })
      .toEqual([]);
  await healed();
  expect(latestOf(table.uri).fragments).toHaveLength(1);
  // In one version: a run that came after five of the eight fragments would rightly leave the other three.
  await env.lance.write({ table, mode: 'append', sources: [{ rows: rows(400, 80) }], rowsPerFragment: 10 });
  await healed();
  expect(latestOf(table.uri).fragments.length).toBeLessThanOrEqual(4);
  expect(await rowsOf(table.uri)).toHaveLength(400);
  await expectFullCoverage(table.uri);
});

test('the commands draw health, maintain, clone and clean up', async () => {
  const { table } = await decayed(join(env.folder, 'cli/events.lance'));
  const where = ['--address', inject('temporalAddress'), '--task-queue', env.taskQueue];
  const run = async (...words: string[]) => (await runCommand([...words, ...where], join(env.folder, 'cli'))).stdout;
  expect(await run('inspect', 'events.lance')).toMatch(/id_idx \(btree\) +█{12}░{12} +160 rows missing/);
  expect(await run('maintain', '--under', '.', '--index', 'day:bitmap')).toMatch(
    /8 fragments became 1\n.*built day_idx/,
  );
  expect(await run('clone', 'events.lance', 'c.lance', '--at-version', '3', '--no-hold')).toContain(
    'Cloned version 3.',
  );
  expect(await run('cleanup', table.uri, '--older-than', '0', '--keep', '2')).toMatch(/^Removed \d+ versions/);
  expect(versionsOf(table.uri)).toHaveLength(2);
});
