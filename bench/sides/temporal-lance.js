// This package: a client, a Temporal server, and `temporal-lance worker` processes, all counted.
// Arguments: the cores of each worker, as `taskset` takes them. Without any, one worker has all cores.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { promisify } from 'node:util';
import { Client, Connection } from '@temporalio/client';
import { LanceClient } from 'temporal-lance/client';
import { startServer } from 'temporal-lance/server';
import { ROOT } from '../../scripts/tools.js';
import { serve } from './protocol.js';

const COMMAND = join(ROOT, 'dist/cli/main.js');
const config = join(fs.mkdtempSync(join(tmpdir(), 'temporal-lance-bench-')), 'config.mjs');
fs.writeFileSync(config, `export default { storage: { 's3://lake': ${process.env.BENCH_STORAGE} } };`);

const server = await startServer();
const lance = new LanceClient({ client: new Client({ connection: await Connection.connect(server) }) });
const pinned = process.argv.slice(2);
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

await serve({
  compact: ({ uri, targetRows }) => lance.compact({ table: { uri }, targetRows }),
  plan: ({ uri }) => lance.compact({ table: { uri }, dryRun: true }),
  upkeep: ({ uri }) => lance.maintain({ table: { uri } }),
  replace: ({ uri, predicate, source }) =>
    lance.overwriteWhere({ table: { uri }, predicate, sources: [{ uri: source }] }),
  index: ({ uri, type, column }) => lance.createIndex({ table: { uri }, type, column }),
  load: ({ uri, source }) => lance.write({ table: { uri }, mode: 'create', sources: [{ uri: source }] }),
  column: ({ uri, name, sql }) => lance.mergeColumns({ table: { uri }, columns: { [name]: sql } }),
  append: ({ uri, rows }) => lance.write({ table: { uri }, mode: 'append', sources: [{ rows }] }),
  command: ({ uri }) => promisify(execFile)(process.execPath, [COMMAND, 'compact', uri, '--config', config]),
  kill: compactWithKill,
  async revive() {
    workers[1] = await startWorker(pinned[1]);
  },
});

for (const worker of workers) worker.kill('SIGKILL');
await server.stop();
fs.rmSync(join(config, '..'), { recursive: true });
process.exit();
