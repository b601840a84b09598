// Loads 3 million real US flights, indexes them, replaces a day and compacts, on a real Temporal server with two
// worker processes. One worker is killed on the way. Run it with `npm run demo`.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Client, Connection } from '@temporalio/client';
import { LanceClient } from 'temporal-lance/client';
import { startServer } from 'temporal-lance/server';
import { checkAnswers, DAY_PREDICATE, FLIGHTS, readExpectations } from './demo-flights.js';

const COMMAND = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const FOLDER = fileURLToPath(new URL('../.temporal/demo', import.meta.url));
const TARGET_ROWS = 250_000;
const table = { uri: join(FOLDER, 'flights.lance') };
const number = (value) => value.toLocaleString('en-US');

await rm(FOLDER, { recursive: true, force: true });
await mkdir(FOLDER, { recursive: true });
const server = await startServer({ uiPort: 0, searchAttributes: true });
const workers = [startWorker(), startWorker()];
const stopWorkers = () => workers.forEach((worker) => worker.kill('SIGKILL'));
process.on('exit', stopWorkers);
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

await Promise.all(workers.map((worker) => once(worker.stdout, 'data')));
const connection = await Connection.connect({ address: server.address });
const lance = new LanceClient({ client: new Client({ connection }) });
console.log(`Temporal is at ${server.address}, with its UI at ${server.uiUrl} while the demo runs.`);
console.log(`Two workers poll it: processes ${workers.map(({ pid }) => pid).join(' and ')}.`);

const expected = await readExpectations();

await step('Load the flights as many small fragments', async () => {
  const sources = [{ uri: FLIGHTS }];
  const result = await lance.write({ table, mode: 'create', sources, rowsPerFragment: 10_000 });
  return [result, `${number(result.rowsWritten)} rows in ${result.fragmentsWritten} fragments`];
});

for (const [column, type] of Object.entries({ date: 'btree', origin: 'bitmap' })) {
  await step(`Index ${column} (${type})`, async () => {
    const result = await lance.createIndex({ table, column, type, segmentRows: 1_000_000 });
    return [result, `${result.segmentsBuilt} segments`];
  });
}

await step('Replace 15 March with corrected rows, in which no delay is negative', async () => {
  const uri = join(FOLDER, 'corrected.jsonl');
  await writeFile(uri, expected.correctedDay.map((row) => JSON.stringify(row)).join('\n'));
  const result = await lance.overwriteWhere({ table, predicate: DAY_PREDICATE, sources: [{ uri }] });
  return [result, `${number(result.rowsDeleted)} rows out and ${number(result.rowsWritten)} in`];
});

await printHealth('Before maintenance');

await step('Compact, and kill a worker in the middle of it', async () => {
  const job = await lance.start.compact({ table, targetRows: TARGET_ROWS, heartbeatTimeout: '3s' });
  await killWhileBusy(job);
  const result = await job.result();
  return [result, `${result.fragmentsRemoved} fragments became ${result.fragmentsAdded}`];
});

await step('Optimize the indices', async () => {
  const result = await lance.optimizeIndices({ table });
  return [result, result.indices.map(({ name, segmentsAfter }) => `${name} in ${segmentsAfter} segments`).join(', ')];
});

await printHealth('After maintenance');
await checkAnswers(table.uri, expected);
console.log(`\nDone in ${(performance.now() / 1000).toFixed(0)} s. The table is at ${relative('.', table.uri)}.`);

stopWorkers();
await connection.close();
await server.stop();

function startWorker() {
  return startCommand('worker', '--log-level', 'ERROR');
}

async function printHealth(title) {
  console.log(`\n▶ ${title}, as \`temporal-lance inspect\` draws it`);
  const { stdout } = startCommand('inspect', 'flights.lance', '--target-rows', String(TARGET_ROWS));
  console.log((await text(stdout)).trimEnd().replace(/^(?=.)/gm, '  '));
}

function startCommand(...words) {
  // The demo's server is all that the command should know of: no profile, API key or namespace of the user's.
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('TEMPORAL_')));
  const args = [COMMAND, ...words, '--address', server.address];
  return spawn(process.execPath, args, {
    cwd: FOLDER,
    env: { ...env, TEMPORAL_CONFIG_FILE: join(FOLDER, 'no-profiles.toml') },
    stdio: ['ignore', 'pipe', 'inherit'],
  }).on('exit', (status) => assert.ok(!status, `temporal-lance ${words[0]} failed.`));
}

async function step(title, run) {
  console.log(`\n▶ ${title}`);
  const [{ versionBefore, versionAfter, durationMs }, outcome] = await run();
  console.log(`  ${outcome}; version ${versionBefore} → ${versionAfter} in ${(durationMs / 1000).toFixed(1)} s`);
}

/** Waits until some of the job's tasks are done and a worker holds another, then kills that worker. */
async function killWhileBusy(job) {
  for (;;) {
    const { tasksDone, tasksTotal } = await job.progress();
    const { status, raw } = await job.handle.describe();
    if (status.name !== 'RUNNING') {
      await job.result();
      assert.fail('The job ended before a worker could be killed.');
    }
    const holders = raw.pendingActivities.map(({ lastWorkerIdentity }) => lastWorkerIdentity);
    const victim = workers.find(({ pid }) => holders.some((identity) => identity?.startsWith(`${pid}@`)));
    if (victim && tasksDone > 0) {
      victim.kill('SIGKILL');
      console.log(`  Killed worker ${victim.pid} after ${tasksDone} of ${tasksTotal} tasks. The other takes over.`);
      return;
    }
    await sleep(20);
  }
}
