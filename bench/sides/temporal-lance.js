// This package: a client, a Temporal server, and `temporal-lance worker` processes, all counted.
// Arguments: the cores of each worker, as `taskset` takes them. Without any, one worker has all cores.
// `--through child` or `--through command` calls the operations in that way instead of by the client.
import { execFile, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { parseArgs, promisify } from 'node:util';
import { Client, Connection } from '@temporalio/client';
import { LanceClient } from 'temporal-lance/client';
import { startServer } from 'temporal-lance/server';
import { ROOT } from '../../scripts/tools.js';
import { serve } from './protocol.js';

const COMMAND = join(ROOT, 'dist/cli/main.js');
const config = join(fs.mkdtempSync(join(tmpdir(), 'temporal-lance-bench-')), 'config.mjs');
fs.writeFileSync(config, `export default { storage: { 's3://lake': ${process.env.BENCH_STORAGE} } };`);

const server = await startServer();
const client = new Client({ connection: await Connection.connect(server) });
const lance = new LanceClient({ client });
const { values, positionals: pinned } = parseArgs({ options: { through: { type: 'string' } }, allowPositionals: true });
const workers = await Promise.all(pinned.length > 0 ? pinned.map(startWorker) : [startWorker()]);

async function startWorker(cores) {
  const command = [process.execPath, COMMAND, 'worker', '--address', server.address, '--config', config];
  const [program, ...args] = cores ? ['taskset', '-c', cores, ...command] : command;
  const env = cores ? { ...process.env, LANCE_CPU_THREADS: '1', LANCE_FTS_NUM_SHARDS: '1' } : process.env;
  const worker = spawn(program, args, { env, stdio: ['ignore', 'pipe', 'inherit'] });
  await once(worker.stdout, 'data');
  return worker;
}

/** Kills one of two workers when 80% of the tasks are done. */
async function compactWithKill({ uri, targetRows }) {
  const job = await lance.start.compact({ table: { uri }, targetRows, heartbeatTimeout: '2s' });
  for (let at; !(at?.tasksDone > 0 && at.tasksDone >= 0.8 * at.tasksTotal); await setTimeout(50))
    at = await job.progress();
  workers[1].kill('SIGKILL');
  const killed = performance.now();
  await job.result();
  const afterKill = ((performance.now() - killed) / 1000).toFixed(1);
  const { events } = await job.handle.fetchHistory();
  const redone = events.filter((event) => event.activityTaskStartedEventAttributes?.attempt > 1).length;
  return { note: `${redone} redone, done ${afterKill} s after the kill` };
}

/** Each work as an operation with its input, and as the arguments of the command. */
const JOBS = {
  compact: ({ targetRows }) => ['compact', { targetRows }, ['compact']],
  plan: () => ['compact', { dryRun: true }],
  upkeep: () => ['maintain', {}, ['maintain']],
  replace: ({ predicate, source }) => [
    'overwriteWhere',
    { predicate, sources: [{ uri: source }] },
    ['overwrite-where', '--where', predicate, '--from', source],
  ],
  index: ({ type, column, segmentRows }) => [
    'createIndex',
    { type, column, segmentRows },
    ['create-index', '--type', type, '--column', column],
  ],
  load: ({ source }) => ['write', { mode: 'create', sources: [{ uri: source }] }, ['write', '--from', source]],
  column: ({ name, sql }) => [
    'mergeColumns',
    { columns: { [name]: sql } },
    ['merge-columns', '--set', `${name}=${sql}`],
  ],
  append: ({ rows }) => ['write', { mode: 'append', sources: [{ rows }] }],
};

const runCommand = (...args) => promisify(execFile)(process.execPath, [COMMAND, ...args, '--config', config]);

const CALLERS = {
  client: () => (operation, input) => lance[operation](input),
  command:
    () =>
    (_operation, { table }, [name, ...flags]) =>
      runCommand(name, table.uri, ...flags, '--address', server.address),
  async child() {
    const { NativeConnection, Worker } = await import('@temporalio/worker');
    const [taskQueue, workflowsPath] = ['pipelines', join(ROOT, 'bench/sides/pipeline.js')];
    void (await Worker.create({ connection: await NativeConnection.connect(server), taskQueue, workflowsPath })).run();
    return (operation, input) =>
      client.workflow.execute('pipeline', { taskQueue, workflowId: randomUUID(), args: [operation, input] });
  },
};
const call = await CALLERS[values.through ?? 'client']();

const runJob = (request) => {
  const [operation, input, args] = JOBS[request.work](request);
  return call(operation, { table: { uri: request.uri }, ...input }, args);
};

await serve({
  ...Object.fromEntries(Object.keys(JOBS).map((work) => [work, runJob])),
  command: ({ uri }) => runCommand('compact', uri),
  kill: compactWithKill,
  async revive() {
    workers[1] = await startWorker(pinned[1]);
  },
});

for (const worker of workers) worker.kill('SIGKILL');
await server.stop();
fs.rmSync(join(config, '..'), { recursive: true });
process.exit();
