import { existsSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { bundleWorkflowCode, DefaultLogger, Worker } from '@temporalio/worker';
import { expect, test } from 'vitest';
import { LanceClient } from 'temporal-lance/client';
import { LancePlugin } from 'temporal-lance';
import { BUNDLE } from './support/harness.js';
import { fragmentedTable, runWorker, scratchFolder, testServer } from './support/surface.js';

const { address, client } = await testServer();

const OURS = JSON.stringify(fileURLToPath(new URL('../dist/workflows/index.js', import.meta.url)));
const GREET = `
  import { proxyActivities } from '@temporalio/workflow';
  export const greet = () => proxyActivities({ startToCloseTimeout: '1m' }).hello();
`;

function workflowsFile(code: string): string {
  const folder = scratchFolder();
  symlinkSync(fileURLToPath(new URL('../node_modules', import.meta.url)), join(folder, 'node_modules'));
  writeFileSync(join(folder, 'workflows.js'), code);
  return join(folder, 'workflows.js');
}

test("a worker with no workflows of its own runs the package's", async () => {
  await runWorker(address, { taskQueue: 'bare', plugins: [new LancePlugin()] });
  const result = await new LanceClient({ client, taskQueue: 'bare' }).compact({ table: await fragmentedTable() });
  expect(result).toMatchObject({ changed: true, fragmentsRemoved: 4 });
});

test('a worker that re-exports the workflows keeps its own workflows, activities and settings', async () => {
  const { worker } = await runWorker(address, {
    taskQueue: 'mixed',
    plugins: [new LancePlugin({ taskQueue: 'other', maxConcurrentTasks: 1 })],
    workflowsPath: workflowsFile(`${GREET} export * from ${OURS};`),
    activities: { hello: async () => 'hello' },
    maxConcurrentActivityTaskExecutions: 7,
  });
  expect(worker.options).toMatchObject({ taskQueue: 'mixed', tuner: { activityTaskSlotSupplier: { numSlots: 7 } } });
  expect(await client.workflow.execute('greet', { taskQueue: 'mixed', workflowId: 'greet' })).toBe('hello');
  const result = await new LanceClient({ client, taskQueue: 'mixed' }).compact({ table: await fragmentedTable() });
  expect(result.changed).toBe(true);
});

test('a workflows file that imports the workflows but does not re-export them is refused at start-up', async () => {
  const workflowsPath = workflowsFile(`import { lanceCompact } from ${OURS}; export const own = () => lanceCompact();`);
  await expect(
    runWorker(address, { taskQueue: 'forgot', plugins: [new LancePlugin()], workflowsPath }),
  ).rejects.toThrow("export * from 'temporal-lance/workflows'");
});

test('a prebuilt bundle without the workflows is refused, unless only the activities are asked for', async () => {
  const workflowBundle = await bundleWorkflowCode({
    workflowsPath: workflowsFile(GREET),
    logger: new DefaultLogger('ERROR'),
  });
  const codePath = join(scratchFolder(), 'bundle.js');
  writeFileSync(codePath, workflowBundle.code);
  for (const bundle of [workflowBundle, { codePath }]) {
    const options = { taskQueue: 'forgot', plugins: [new LancePlugin()], workflowBundle: bundle };
    await expect(runWorker(address, options)).rejects.toThrow('{ workflows: false }');
  }
  const plugins = [new LancePlugin({}, { workflows: false })];
  const { worker } = await runWorker(address, { taskQueue: 'own', plugins, workflowBundle });
  expect([...worker.options.activities.keys()]).toContain('lance.task');
});

test('a worker that asks for the activities alone gets no workflows', async () => {
  const plugins = [new LancePlugin({}, { workflows: false })];
  const { worker } = await runWorker(address, { taskQueue: 'activities', plugins });
  expect(worker.options.workflowsPath).toBeUndefined();
});

/** Runs small jobs side by side, which use local activities where they can, and gives their histories. */
async function smallJobs(taskQueue: string) {
  const jobs = ['lanceCompact', 'lanceMaintain'].flatMap((type) => [type, type, type]);
  return Promise.all(
    jobs.map(async (type, nth) => {
      const table = await fragmentedTable();
      const job = await client.workflow.start(type, {
        taskQueue,
        workflowId: `${taskQueue}-${nth}`,
        args: [{ table }],
      });
      await job.result();
      expect(existsSync(join(table.uri, '_staging'))).toBe(false);
      const history = await job.fetchHistory();
      await Worker.runReplayHistory({ workflowBundle: { codePath: BUNDLE } }, history);
      return history.events;
    }),
  );
}

const isLocalActivity = (event) => event.markerRecordedEventAttributes?.markerName === 'core_local_activity';

test('small jobs save round trips on a worker with a workflow cache', async () => {
  await runWorker(address, { taskQueue: 'cached', maxCachedWorkflows: 50 });
  for (const events of await smallJobs('cached')) expect(events.some(isLocalActivity)).toBe(true);
});

test('no workflow task times out on a worker without a workflow cache', async () => {
  await runWorker(address, { taskQueue: 'uncached', maxCachedWorkflows: 0 });
  const events = (await smallJobs('uncached')).flat();
  expect(events.filter((event) => event.workflowTaskTimedOutEventAttributes || isLocalActivity(event))).toEqual([]);
});

test('the workflows can run on a worker without the plugin, beside one that has the activities', async () => {
  await runWorker(address, { taskQueue: 'split', plugins: [], workflowBundle: { codePath: BUNDLE } });
  await runWorker(address, { taskQueue: 'split', plugins: [new LancePlugin({}, { workflows: false })] });
  expect((await smallJobs('split')).flat().filter(isLocalActivity)).toEqual([]);
});

test.each([
  { patchActivationCallback: undefined, expected: [true, true] },
  { patchActivationCallback: ({ patchId }) => patchId === 'ready', expected: [true, false] },
])("a worker's own patches are decided as without the plugin: $expected", async ({ expected, ...options }) => {
  const workflowsPath = workflowsFile(`
    import { patched } from '@temporalio/workflow';
    export const own = async () => [patched('ready'), patched('held-back')];
  `);
  const [taskQueue, plugins] = [`patches-${expected}`, [new LancePlugin({}, { workflows: false })]];
  await runWorker(address, { taskQueue, plugins, workflowsPath, ...options });
  expect(await client.workflow.execute('own', { taskQueue, workflowId: taskQueue })).toEqual(expected);
});

test('a wrong config names its key', () => {
  expect(() => new LancePlugin({ maxConcurrentTasks: 0 })).toThrow(/maxConcurrentTasks/);
});
