// `npm run record:histories` records the histories that are missing here. Those that exist stand for workflows that
// users have in flight, so they are never replaced: a change that breaks their replay needs `patched()`.
import { existsSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { Client, Connection } from '@temporalio/client';
import { historyToJSON } from '@temporalio/common/proto-utils';
import { LancePlugin } from 'temporal-lance';
import { it, onTestFinished } from 'vitest';
import { LanceError } from '../../dist/contract/failures.js';
import { startImpatientServer } from '../faults/support/impatient-server.js';
import { Plot, SABOTAGED } from '../faults/support/saboteur.js';
import { PIPELINES, prepare, SCENARIOS } from '../faults/support/scenarios.js';
import { isManifestPut } from '../faults/support/store-calls.js';
import { useLance } from '../support/harness.js';
import { runWorker } from '../support/surface.js';

const scratch = useLance({}, false);

it('records each workflow, and the ways in which a job ends', async () => {
  const server = await startImpatientServer(20);
  onTestFinished(() => server.stop());
  const client = new Client({ connection: await Connection.connect(server), identity: 'client' });
  const env = { ...scratch, client, taskQueue: 'lance' };
  const plugins = [new LancePlugin()];
  const options = { identity: 'worker', plugins, ...PIPELINES, ...SABOTAGED };
  await runWorker(server.address, { ...options, taskQueue: 'lance' });
  await runWorker(server.address, { ...options, taskQueue: 'uncached', maxCachedWorkflows: 0 });

  /** A run, its children and the runs that continue them. */
  async function runsFrom(workflowId: string, runId?: string) {
    const history = await client.workflow.getHandle(workflowId, runId).fetchHistory();
    const runs = [history];
    for (const event of history.events) {
      const child = event.childWorkflowExecutionStartedEventAttributes?.workflowExecution;
      const next = event.workflowExecutionContinuedAsNewEventAttributes?.newExecutionRunId;
      if (child || next) runs.push(...(await runsFrom(child?.workflowId ?? workflowId, child?.runId ?? next)));
    }
    return runs;
  }

  async function save(handle) {
    await handle.result().catch(() => undefined);
    const path = (nth: number) => fileURLToPath(new URL(`${handle.workflowId}-${nth + 1}.json`, import.meta.url));
    if (existsSync(path(0))) return;
    const runs = await runsFrom(handle.workflowId, handle.firstExecutionRunId);
    runs.forEach((run, nth) =>
      writeFileSync(path(nth), `${JSON.stringify(JSON.parse(historyToJSON(run), portable))}\n`),
    );
  }

  const slug = (name: string) => name.replace(/\W+/g, '-');
  for (const [name, scenario] of Object.entries(SCENARIOS))
    await save(await (await prepare(env, scenario)).start(slug(name)));

  for (const name of ['create', 'maintain'])
    await save(await (await prepare({ ...env, taskQueue: 'uncached' }, SCENARIOS[name])).start(`uncached-${name}`));

  const { source, uri, start } = await prepare(env, SCENARIOS.clone);
  await (await start()).result();
  for (const [workflowId, type, input] of [
    ['detachClone', 'lanceDetachClone', { table: { uri } }],
    ['releaseClone', 'lanceReleaseClone', { table: { uri: source }, target: { uri } }],
    ['continued', 'lanceCreateIndex', { table: { uri }, column: 'id', type: 'btree', segmentRows: 1, concurrency: 1 }],
    ['refused', 'lanceCompact', { table: { uri }, targetRows: 0 }],
  ] as const) {
    await save(await client.workflow.start(type, { workflowId, taskQueue: 'lance', args: [input] }));
  }

  for (const [workflowId, scenario, isTarget] of [
    ['cancelled', SCENARIOS.overwriteWhere, ({ method, path }) => method === 'putIfAbsent' && /task-/.test(path)],
    ['settled', SCENARIOS['append in one activity'], isManifestPut],
  ] as const) {
    const job = await prepare(env, scenario);
    new Plot(job.folder, 'crash', isTarget).meanwhile = () => client.workflow.getHandle(workflowId).cancel();
    await save(await job.start(workflowId));
  }

  // The store fails at a workflow's first call, and then answers.
  for (const [workflowId, scenario] of [
    ['unreached', SCENARIOS.overwriteWhere],
    ['unreached-maintain', SCENARIOS.maintain],
  ] as const) {
    const job = await prepare(env, scenario);
    const plot = new Plot(job.folder);
    plot.beforeCall = () => {
      plot.beforeCall = () => {};
      throw new LanceError('Unavailable', 'connection refused');
    };
    await save(await job.start(workflowId));
  }
}, 600_000);

/** Leaves out all that names this machine. */
function portable(key: string, value: unknown) {
  if (typeof value !== 'string') return value;
  if (key === 'stackTrace') return undefined;
  if (key === 'data')
    return Buffer.from(portable('', Buffer.from(value, 'base64').toString()) as string).toString('base64');
  return value.replaceAll(scratch.folder, '/lake');
}
