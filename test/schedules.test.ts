import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { LanceClient, type ScheduleConfig } from 'temporal-lance/client';
import { runCommand, scratchFolder, testServer } from './support/surface.js';

const { address, client } = await testServer();

const tables = [{ uri: '/data/events.lance' }];
/** Far from any day on which the tests could see it fire. */
const leapDay: ScheduleConfig = { cron: '0 3 29 2 *', tables };
const schedulesOf = (taskQueue: string) => new LanceClient({ client, taskQueue }).schedules;

async function untilListed(taskQueue: string, names: string[]) {
  const listed = async () => (await schedulesOf(taskQueue).list()).map(({ name }) => name);
  await expect.poll(listed, { timeout: 20_000 }).toEqual(names);
}

test('apply creates schedules that skip overlaps, with jitter and a short catch-up, and then changes nothing', async () => {
  const wanted = {
    leap: { ...leapDay, timezone: 'Europe/Paris' },
    often: { every: '1w', under: [{ folder: '/data' }] },
  };
  expect(await schedulesOf('new').apply(wanted)).toMatchObject([{ action: 'created' }, { action: 'created' }]);
  expect(await client.schedule.getHandle('new-leap').describe()).toMatchObject({
    spec: { jitter: 30_000, timezone: 'Europe/Paris', calendars: [{ hour: [{ start: 3 }] }] },
    policies: { overlap: 'SKIP', catchupWindow: 600_000 },
    action: { workflowType: 'lanceMaintain', taskQueue: 'new', args: [{ tables }] },
  });
  expect(await schedulesOf('new').apply(wanted)).toMatchObject([{ action: 'unchanged' }, { action: 'unchanged' }]);
});

test('apply reports each difference, undoes edits made elsewhere, and keeps a pause', async () => {
  const schedules = schedulesOf('edited');
  await schedules.apply({ leap: leapDay });
  await schedules.pause('leap');
  const handle = client.schedule.getHandle('edited-leap');
  await handle.update((previous) => ({ ...previous, policies: { ...previous.policies, overlap: 'ALLOW_ALL' } }));

  const wanted = { leap: { ...leapDay, cron: '0 4 29 2 *' } };
  const differences = [
    { key: 'cron', from: '0 3 29 2 *', to: '0 4 29 2 *' },
    { key: 'overlap', from: 'ALLOW_ALL', to: 'SKIP' },
  ];
  expect(await schedules.apply(wanted, { dryRun: true })).toEqual([{ name: 'leap', action: 'updated', differences }]);
  expect(await schedules.apply(wanted)).toEqual([{ name: 'leap', action: 'updated', differences }]);
  expect(await handle.describe()).toMatchObject({ state: { paused: true }, policies: { overlap: 'SKIP' } });
  await schedules.resume('leap');
  expect((await handle.describe()).state.paused).toBe(false);
});

test("apply removes its own schedules only, and takes over no one else's", async () => {
  const action = { type: 'startWorkflow', workflowType: 'report', taskQueue: 'own' } as const;
  await client.schedule.create({ scheduleId: 'own-report', spec: {}, action });
  await schedulesOf('own-too').apply({ leap: leapDay });
  await schedulesOf('own').apply({ leap: leapDay });
  await untilListed('own', ['leap']);

  for (const name of ['report', 'too-leap']) {
    await expect(schedulesOf('own').apply({ [name]: leapDay })).rejects.toThrow(`schedules.${name}`);
    await expect(schedulesOf('own').pause(name)).rejects.toMatchObject({ type: 'InvalidInput' });
  }
  expect(await schedulesOf('own').apply({})).toMatchObject([{ name: 'leap', action: 'removed' }]);
  await untilListed('own', []);
  await untilListed('own-too', ['leap']);
  expect((await client.schedule.getHandle('own-report').describe()).action.workflowType).toBe('report');
});

test.each([
  [{ cron: 'daily', tables }, 'schedules.bad.cron'],
  [{ cron: '61 3 * * *', tables }, 'schedules.bad.cron'],
  [{ every: '15', tables }, 'schedules.bad.every'],
  [{ ...leapDay, every: '1h' }, 'either `cron` or `every`'],
  [{ ...leapDay, timezone: 'Mars' }, 'schedules.bad.timezone'],
  [{ ...leapDay, tables: [] }, '`tables` or `under`'],
  [{ ...leapDay, table: tables[0] }, '"table"'],
])('the schedule %j is refused by its key', async (bad, message) => {
  await expect(schedulesOf('bad').apply({ bad })).rejects.toMatchObject({
    type: 'InvalidInput',
    message: expect.stringContaining(message),
  });
});

test('a cron expression passes a dry run exactly if the server takes it', async () => {
  const crons = `@daily|@often|*/15 0-6,22 * * mon-FRI|0 3 1 jan-Mar/2 7|0 3 * * su 2099|30 0 3 * * * *|5/10 * * * *
    |60 3 * * *|0 24 * * *|0 3 0 * *|0 3 * 13 *|0 3 * ju *|0 3 * * 8|0 3 * * fri-mon|0 3 ? * *|0 3 L * *|*/0 * * * *
    |0 3 * * * 1999|0 0 3 * * *|0 3 1,,2 * *`.split(/\s*\|/);
  const action = { type: 'startWorkflow', workflowType: 'report', taskQueue: 'crons' } as const;
  const passes = (call: Promise<unknown>) => call.then(Boolean, () => false);
  for (const [at, cron] of crons.entries()) {
    const options = { scheduleId: `cron-${at}`, spec: { cronExpressions: [cron] }, action, state: { paused: true } };
    const dryRun = schedulesOf('crons').apply({ only: { cron, tables } }, { dryRun: true });
    expect(await passes(dryRun), cron).toBe(await passes(client.schedule.create(options)));
  }
});

test('a wrong cron expression stops the schedules before it too', async () => {
  const schedules = schedulesOf('partly');
  await expect(schedules.apply({ good: leapDay, bad: { cron: '0 24 * * *', tables } })).rejects.toThrow('hour is "24"');
  await expect(schedules.pause('good')).rejects.toThrow('has no schedule');
});

test('the command applies a config with paths that start at the file, lists it and starts a run', async () => {
  const [folder, elsewhere] = [scratchFolder(), scratchFolder()];
  const config = { address, taskQueue: 'cli', schedules: { leap: { ...leapDay, tables: [{ uri: './a.lance' }] } } };
  const file = join(folder, 'lance.mjs');
  writeFileSync(file, `export default ${JSON.stringify(config)}`);
  const schedule = (...args: string[]) => runCommand(['schedule', ...args, '--config', file], elsewhere);

  expect(await schedule('apply')).toMatchObject({ status: 0, stdout: '+ leap: created\n' });
  expect(await schedule('run', 'leap')).toMatchObject({ status: 0 });
  const lance = new LanceClient({ client, taskQueue: 'cli' });
  const table = join(folder, 'a.lance');
  // The weekly schedule of another test can fire meanwhile.
  const jobs = async () => (await lance.jobs()).filter(({ taskQueue }) => taskQueue === 'cli');
  await expect.poll(jobs, { timeout: 20_000 }).toMatchObject([{ operation: 'maintain', table }]);
  await untilListed('cli', ['leap']);
  expect((await schedule('list')).stdout).toMatch(/^leap +0 3 29 2 \* \(UTC\) +\d{4}-02-29T\S+ +cli-maintain-leap-/m);

  const withoutConfig = await runCommand(['schedule', 'apply', '--address', address, '--task-queue', 'cli'], elsewhere);
  expect(withoutConfig).toMatchObject({ status: 2, stderr: expect.stringContaining('temporal.config.ts') });
});
