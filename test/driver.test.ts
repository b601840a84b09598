import { once } from 'node:events';
import { readdirSync, rmSync, writeFileSync } from 'node:fs';
import { activityInfo, cancelled, heartbeat } from '@temporalio/activity';
import { CancelledFailure } from '@temporalio/client';
import { describe, expect, it, vi } from 'vitest';
import { Resolver } from '../dist/catalog/resolver.js';
import { LanceError } from '../dist/contract/failures.js';
import { LocalStore } from '../dist/storage/local.js';
import { failureOf, raceCommit, useLance } from './support/harness.js';
import { expectNoStrays, filesOf, latestOf, makeTable, operationsSince, rows, rowsOf } from './support/tables.js';

/** A compaction of `tasks` tasks. */
async function compaction(env, tasks, options = {}) {
  const uri = env.newUri();
  await makeTable(uri, { fragments: 2 * tasks, size: 5 });
  return { uri, input: { table: { uri }, targetRows: 10, ...options } };
}

describe('with one worker', () => {
  const env = useLance();

  it.each([
    ['lanceCompact', undefined, /is missing/],
    ['lanceCompact', { table: { uri: '/t', catalog: 'c', id: ['t'] } }, /table: expected either/],
    ['lanceCompact', { table: { uri: '/t' }, targetRow: 5 }, /targetRow/],
    ['lanceCompact', { table: { uri: '/t' }, heartbeatTimeout: 'soon' }, /heartbeatTimeout/],
    ['lanceWrite', { table: { uri: '/t' }, mode: 'upsert', sources: [] }, /sources.*mode/],
  ])('fails %s at once when it is started with %j past the client', async (type, input, message) => {
    const workflowId = crypto.randomUUID();
    const { cause } = await failureOf(
      env.client.workflow.execute(type, { workflowId, taskQueue: env.taskQueue, args: [input] }),
    );
    expect(cause).toMatchObject({ type: 'InvalidInput', nonRetryable: true, message: expect.stringMatching(message) });
    expect((await env.events(workflowId, 'activityTaskStarted')).every(({ attempt }) => attempt === 1)).toBe(true);
  });

  it('runs a small job in one activity', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    const job = await env.lance.start.write({ table: { uri }, mode: 'append', sources: [{ rows: rows(200, 100) }] });
    await job.result();
    const types = (await env.events(job.id, 'activityTaskScheduled')).map(({ activityType }) => activityType.name);
    expect(types.filter((type) => type !== 'lance.finish')).toEqual(['lance.plan']);
    expectNoStrays(uri);
  });

  it('keeps to its window of tasks, and reports progress', async () => {
    const { input } = await compaction(env, 6, { concurrency: 2 });
    const job = await env.lance.start.compact(input);
    let progress;
    env.before('lance.commit', async () => (progress = await job.progress()));
    await job.result();
    expect(progress).toMatchObject({
      phase: 'committing',
      activity: 'rewriting fragments',
      tasksDone: 6,
      tasksTotal: 6,
      rows: 60,
    });
    let [open, most] = [0, 0];
    for (const event of (await job.handle.fetchHistory()).events) {
      if (event.activityTaskScheduledEventAttributes) most = Math.max(most, ++open);
      if (event.activityTaskCompletedEventAttributes) open--;
    }
    expect(most).toBe(2);
  });

  it('on cancellation waits for its tasks, commits nothing and leaves nothing', async () => {
    const { uri, input } = await compaction(env, 12, { concurrency: 2 });
    const files = filesOf(uri);
    const job = env.lance.start.compact(input);
    env.before('lance.task', async () => (await job).cancel());
    expect(await failureOf((await job).result())).toBeInstanceOf(CancelledFailure);
    expect(filesOf(uri)).toEqual(files);
    expectNoStrays(uri);
  });

  it('ends as cancelled when a task fails after the cancellation', async () => {
    const { uri, input } = await compaction(env, 3);
    const job = env.lance.start.compact(input);
    env.before('lance.task', async () => {
      await (await job).cancel();
      const beating = setInterval(heartbeat, 50);
      await cancelled().catch(() => clearInterval(beating));
      throw new Error('503');
    });
    expect(await failureOf((await job).result())).toBeInstanceOf(CancelledFailure);
    expectNoStrays(uri);
  });

  it('ends as Unavailable, and leaves nothing, when the store fails a task on every attempt', async () => {
    const { uri } = await compaction(env, 3);
    const files = filesOf(uri);
    const { putIfAbsent } = LocalStore.prototype;
    const attempts = new Set();
    vi.spyOn(LocalStore.prototype, 'putIfAbsent').mockImplementation(async function (path, bytes) {
      const { activityType, activityId: id, attempt, namespace, workflowExecution: execution } = activityInfo();
      if (activityType !== 'lance.task') return putIfAbsent.call(this, path, bytes);
      attempts.add(attempt);
      // The server takes a second for each retry, so it is told to give up sooner.
      await env.client.workflowService.updateActivityOptions({
        namespace,
        execution,
        id,
        activityOptions: { retryPolicy: { maximumAttempts: 3 } },
        updateMask: { paths: ['retry_policy.maximum_attempts'] },
      });
      throw new LanceError('Unavailable', 'Slow down.', { retryAfterMs: 1 });
    });
    writeFileSync(`${uri}.jsonl`, '{"id":1}\n'.repeat(1000));
    const sources = [{ uri: `${uri}.jsonl` }];
    const job = env.lance.write({ table: { uri }, mode: 'append', sources, rowsPerFragment: 2, concurrency: 1 });
    expect(await failureOf(job)).toMatchObject({ type: 'Unavailable', message: expect.stringContaining('Slow down') });
    expect([...attempts]).toEqual([1, 2, 3]);
    expect(filesOf(uri)).toEqual(files);
    expectNoStrays(uri);
  });

  it('reports a commit that a cancellation came too late for', async () => {
    const { uri, input } = await compaction(env, 3);
    const job = env.lance.start.compact(input);
    raceCommit(uri, async () => (await job).cancel());
    expect(await (await job).result()).toMatchObject({ changed: true, fragmentsAdded: 3 });
    expectNoStrays(uri);
  });

  it.each(['lance.task', 'lance.commit'])('is lost if a drop has taken all but its staging before %s', async (step) => {
    const { uri, input } = await compaction(env, 3);
    env.before(step, () => ['data', '_versions'].forEach((folder) => rmSync(`${uri}/${folder}`, { recursive: true })));
    expect((await failureOf(env.lance.compact(input))).type).toBe('JobLost');
  });

  it('tells a database and a bare name from the table that was meant', async () => {
    const database = `${env.folder}/database`;
    await makeTable(`${database}/events.lance`, { fragments: 1, size: 5 });
    await expect(env.lance.compact({ table: { uri: `${database}/events` } })).rejects.toThrow(/mean .*events.lance/);
    await expect(env.lance.inspect({ table: { uri: database } })).rejects.toThrow('holds tables: events.lance');
    const write = env.lance.write({ table: { uri: database }, mode: 'overwrite', sources: [{ rows: [{ id: 1 }] }] });
    await expect(write).rejects.toThrow('cannot be made');
    expect(readdirSync(database)).toEqual(['events.lance']);
  });

  it('fails when its table is dropped and made again', async () => {
    const { uri, input } = await compaction(env, 3);
    env.before('lance.commit', () => (rmSync(uri, { recursive: true }), makeTable(uri, { fragments: 6, size: 5 })));
    expect((await failureOf(env.lance.compact(input))).type).toBe('JobLost');
    expect(latestOf(uri).version).toBe(7);
    expectNoStrays(uri);
  });
});

describe('with a catalog', () => {
  const env = useLance(({ folder: root }) => ({ catalogs: { local: { impl: 'dir', properties: { root } } } }));

  it('takes back a declaration only for a table without a version', async () => {
    const undeclare = vi.spyOn(Resolver.prototype, 'undeclare');
    const write = (name, mode, sources) => env.lance.write({ table: { catalog: 'local', id: [name] }, mode, sources });
    for (const mode of ['create', 'append']) await write('kept', mode, [{ rows: [{ id: 1 }] }]);
    expect(undeclare).not.toHaveBeenCalled();
    await failureOf(write('failed', 'create', [{ uri: `${env.folder}/absent.parquet` }]));
    expect(undeclare).toHaveBeenCalledOnce();
    expect(readdirSync(env.folder)).not.toContain('failed.lance');
  });
});

describe('with two worker processes', () => {
  const env = useLance({}, false);
  const tasksOf = (worker, event) => {
    const seen = [];
    worker.on('message', (message) => message[event] === 'lance.task' && seen.push(message.request.task));
    return seen;
  };

  it("shares one job's tasks between them, and exactly one commit results", async () => {
    const { uri, input } = await compaction(env, 30);
    const before = await rowsOf(uri);
    const workers = await Promise.all(['a', 'b'].map(env.spawnWorker));
    const done = workers.map((worker) => tasksOf(worker, 'ended'));
    await env.lance.compact(input);
    expect(done.map((tasks) => tasks.length > 0)).toEqual([true, true]);
    expect(done.flat().sort((left, right) => left - right)).toEqual([...Array(30).keys()]);
    expect(operationsSince(uri, 61)).toEqual(['rewrite']);
    expect(await rowsOf(uri)).toEqual(before);
    expectNoStrays(uri);
  });

  it('does not redo finished tasks when one is killed', async () => {
    const { uri, input } = await compaction(env, 20, { heartbeatTimeout: '3s' });
    const before = await rowsOf(uri);
    const doomed = await env.spawnWorker('doomed');
    const finished = tasksOf(doomed, 'ended');
    doomed.on('message', ({ started }) => started && finished.length >= 8 && doomed.kill('SIGKILL'));
    const job = await env.lance.start.compact(input);
    await once(doomed, 'exit');
    const resumed = tasksOf(await env.spawnWorker('survivor'), 'started');
    expect(await job.result()).toMatchObject({ fragmentsAdded: 20 });
    expect(resumed.filter((task) => finished.includes(task)).length).toBeLessThanOrEqual(1);
    expect(operationsSince(uri, 41)).toEqual(['rewrite']);
    expect(await rowsOf(uri)).toEqual(before);
    expectNoStrays(uri);
  });
});
