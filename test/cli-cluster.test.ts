// The command against a server that outlasts it.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client, Connection } from '@temporalio/client';
import { expect, onTestFinished, test } from 'vitest';
import { freePort } from './support/ports.js';
import {
  fragmentedTable,
  heldJobs,
  runCommand,
  runWorker,
  scratchFolder,
  startCommand,
  testServer,
} from './support/surface.js';

const { address } = await testServer();

const freeAddress = async () => `127.0.0.1:${await freePort()}`;

test('dev serves the UI, a worker, search attributes and metrics, and stops on Ctrl-C', async () => {
  const [folder, elsewhere] = [scratchFolder(), scratchFolder()];
  const { uri } = await fragmentedTable(elsewhere);
  const dev = startCommand(['dev', '--port', '0', '--tasks', '3', '--metrics', await freeAddress(), '--json'], folder);
  const ready = JSON.parse(await dev.printed('stdout', /}\n/));
  expect(ready).toMatchObject({ taskQueue: 'lance', tasks: 3 });
  expect((await fetch(ready.uiUrl)).status).toBe(200);

  const compact = await runCommand(['compact', 'events.lance', '--json'], elsewhere, {
    TEMPORAL_ADDRESS: ready.address,
  });
  expect(compact.json()).toMatchObject({ fragmentsRemoved: 4 });
  expect(await (await fetch(ready.metricsUrl)).text()).toMatch(/lance_commits\{.*operation="compact".*\} [1-9]/);
  const connection = await Connection.connect({ address: ready.address });
  onTestFinished(() => connection.close());
  const matching = () =>
    new Client({ connection }).workflow.count(`LanceOperation = 'compact' AND LanceTable = '${uri}'`);
  await expect.poll(matching, { timeout: 20_000 }).toMatchObject({ count: 1 });

  dev.child.kill('SIGINT');
  expect((await dev.ended).status).toBe(0);
  await expect(fetch(ready.uiUrl)).rejects.toThrow();
});

test('the worker command serves the queue and server that a profile and a flag name', async () => {
  const folder = scratchFolder();
  await fragmentedTable(folder);
  writeFileSync(join(folder, 'temporal.toml'), `[profile.test]\naddress = "${address}"\n`);
  const where = ['--profile', 'test', '--task-queue', 'served'];
  const worker = startCommand(['worker', ...where], folder);
  await worker.printed('stdout', /Worker ready on task queue "served"/);
  const index = await runCommand(
    ['create-index', 'events.lance', '--column', 'id', '--type', 'BTree', ...where],
    folder,
  );
  expect(index.stdout).toContain('Built id_idx: 1 segment over 4 rows.');
  worker.child.kill('SIGTERM');
  expect((await worker.ended).status).toBe(0);
});

test('jobs, status and cancel follow a job that another command runs', async () => {
  const folder = scratchFolder();
  const { uri } = await fragmentedTable(folder);
  await runWorker(address, { taskQueue: 'held', interceptors: heldJobs().interceptors });
  const where = ['--address', address, '--task-queue', 'held'];
  const command = (...args: string[]) => runCommand([...args, ...where], folder);
  const compact = startCommand(['compact', uri, ...where], folder);
  const id = /^Job (\S+)/.exec(await compact.printed('stderr', /^planning$/m))![1]!;

  const listed = async () => (await command('jobs', '--running')).stdout;
  await expect.poll(listed, { timeout: 20_000 }).toMatch(new RegExp(`^${id} +running .* ${uri}$`, 'm'));
  expect((await command('status', id)).stdout).toMatch(/^Progress +planning$/m);
  expect((await command('cancel', id, '--json')).json()).toMatchObject({ id, state: 'cancelled' });
  expect(await compact.ended).toMatchObject({ status: 1, stdout: '', stderr: expect.stringContaining('Cancelled') });
});

test('a detached job is followed to its result by status --wait', async () => {
  const folder = scratchFolder();
  await runWorker(address, { taskQueue: 'detached' });
  const where = ['--address', address, '--task-queue', 'detached', '--json'];
  const { id } = (await runCommand(['compact', (await fragmentedTable()).uri, '--detach', ...where], folder)).json();
  const status = await runCommand(['status', id, '--wait', ...where], folder);
  expect(status.json()).toMatchObject({ state: 'completed', result: { fragmentsRemoved: 4 } });
});

test('a queue without a worker, an unreachable server and an unknown namespace each say so', async () => {
  const folder = scratchFolder();
  const nowhere = await freeAddress();
  const outcomes = await Promise.all(
    [
      ['compact', 't', '--address', address, '--task-queue', 'nobody'],
      ['compact', 't', '--address', nowhere],
      ['worker', '--address', nowhere],
      ['compact', 't', '--address', address, '--namespace', 'absent'],
    ].map((args) => runCommand([...args, '--json'], folder)),
  );
  expect(outcomes.map(({ status, json }) => ({ status, ...json().error }))).toEqual([
    { status: 1, type: 'NoWorker', message: expect.stringContaining('"nobody"') },
    { status: 1, type: 'Unavailable', message: expect.stringContaining(nowhere) },
    { status: 1, type: 'Unavailable', message: expect.stringContaining(nowhere) },
    { status: 1, type: 'InvalidInput', message: expect.stringContaining('"absent"') },
  ]);
});
