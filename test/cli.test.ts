// Operations on the command's private server, and wrong usage.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createRequire } from 'node:module';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { connect } from '@lancedb/lancedb';
import { expect, onTestFinished, test } from 'vitest';
import { fragmentedTable, runCommand, scratchFolder, startCommand } from './support/surface.js';

test('two commands run at once, each on a server of its own, with relative paths and a clean stdout', async () => {
  const folder = scratchFolder();
  await fragmentedTable(folder, 'old');
  writeFileSync(join(folder, 'rows.jsonl'), '{"id":1}\n{"id":2}\n');
  writeFileSync(
    join(folder, 'temporal.config.ts'),
    `import { defineConfig } from 'temporal-lance';
     console.log('loading');
     export default defineConfig({ taskQueue: 'mine' as string });`,
  );
  const [write, compact] = await Promise.all([
    runCommand(['write', 'new.lance', '--from', 'rows.jsonl', '--mode', 'create', '--json'], folder),
    runCommand(['compact', './old.lance', '--target-rows', '1,000'], folder),
  ]);
  expect(write.json()).toMatchObject({ changed: true, rowsWritten: 2 });
  expect(compact.stdout).toMatch(/^Rewrote 4 fragments as 1: 4 rows, .*\nVersion 4 → \d in /);
  expect([write.status, compact.status]).toEqual([0, 0]);
  expect(await (await (await connect(folder)).openTable('new')).countRows()).toBe(2);
});

test('a failed job gives status 1 and its error as JSON', async () => {
  const { status, json } = await runCommand(['compact', 'absent.lance', '--json'], scratchFolder());
  expect([status, json()]).toEqual([
    1,
    { error: { type: 'TableNotFound', message: expect.stringContaining('absent') } },
  ]);
});

test.each([
  [['compress', 't'], "unknown command 'compress'"],
  [['compact'], 'table'],
  [['compact', ''], '<table>'],
  [['compact', 't', '--target-rows', '1,5'], '--target-rows'],
  [['compact', 't', '--detach'], '--address'],
  [['write', 't'], '--from: is missing'],
  [['overwrite-where', 't', '--where', 'a = 1', '--where', 'b = 2'], '--where is given twice'],
  [['create-index', 't', '--column', 'c', '--type', 'btree', '--option', 'm=4'], '--option.m'],
  [['compact', 't', '--config', 'absent.ts'], 'absent.ts does not exist'],
  [['compact', 't', '--config', 'wrong.mjs'], 'catalogs.prod.impl'],
])('%j is wrong usage', async (args, message) => {
  const folder = scratchFolder();
  writeFileSync(join(folder, 'wrong.mjs'), "export default { catalogs: { prod: { impl: 'hive', properties: {} } } }");
  const { status, json } = await runCommand([...args, '--json'], folder);
  expect([status, json()]).toEqual([2, { error: { type: 'InvalidInput', message: expect.stringContaining(message) } }]);
});

test('Ctrl-C cancels the job and leaves no server', async () => {
  const { child, ended, server } = await jobOnBusyCatalog();
  child.kill('SIGINT');
  const { status, json } = await ended;
  expect([status, json().error.type]).toEqual([1, 'Cancelled']);
  expect(processes().map(({ pid }) => pid)).not.toContain(server);
});

test('a failure that is being retried is shown', async () => {
  const { printed } = await jobOnBusyCatalog();
  expect(await printed('stderr', /Retrying.*\n/)).toMatch(/Retrying, attempt 2: .*"busy".*503/);
});

test("a config file's column function reaches the worker", async () => {
  const folder = scratchFolder();
  await fragmentedTable(folder);
  const config = `
    import { Float64 } from ${JSON.stringify(createRequire(import.meta.url).resolve('apache-arrow'))};
    const run = (batch) => ({ half: [...batch.getChild('id')].map((id) => id / 2) });
    export default { functions: { halve: { inputs: ['id'], outputs: { half: new Float64() }, run } } };`;
  writeFileSync(join(folder, 'temporal.config.ts'), config);
  const { json } = await runCommand(['merge-columns', 'events.lance', '--function', 'halve', '--json'], folder);
  expect(json()).toMatchObject({ columns: ['half'], rowsWritten: 4 });
});

test("help gives the schemas' defaults", async () => {
  const { stdout } = await runCommand(['maintain', '--help'], scratchFolder());
  expect(stdout).toMatch(/--older-than[^(]*\(default:\s+7d\)/);
});

test('a killed command leaves no server', async () => {
  const { child, server } = await jobOnBusyCatalog();
  child.kill('SIGKILL');
  await expect.poll(() => processes().map(({ pid }) => pid), { timeout: 20_000 }).not.toContain(server);
});

/** A command whose job waits to try a catalog again, and the process id of its server. */
async function jobOnBusyCatalog() {
  let requests = 0;
  const catalog = createServer((_request, response) => {
    // A cancelled job asks again, to learn that it committed nothing. Code 4 says that there is no such table.
    if (requests++ === 0) response.writeHead(503, { 'retry-after': '600' }).end();
    else response.writeHead(404).end('{ "code": 4 }');
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void catalog.close().closeAllConnections());
  await once(catalog, 'listening');
  const folder = scratchFolder();
  const properties = { uri: `http://127.0.0.1:${(catalog.address() as AddressInfo).port}` };
  const config = { catalogs: { busy: { impl: 'rest', properties } } };
  writeFileSync(join(folder, 'temporal.config.mjs'), `export default ${JSON.stringify(config)}`);
  const command = startCommand(['compact', 'sales.orders', '--catalog', 'busy', '--json'], folder);
  const [request] = await once(catalog, 'request');
  expect(decodeURIComponent(request.url)).toContain('sales$orders');
  await command.printed('stderr', /planning/);
  const server = processes().find(({ parent }) => parent === command.child.pid)?.pid;
  expect(server).toBeDefined();
  return { ...command, server };
}

/** Live processes; a dead one that nobody has waited for is left out. */
function processes() {
  const lines = execFileSync('ps', ['-A', '-o', 'pid=,ppid=,stat='], { encoding: 'utf8' }).trim().split('\n');
  return lines
    .map((line) => line.trim().split(/\s+/))
    .filter(([, , state]) => !state!.startsWith('Z'))
    .map(([pid, parent]) => ({ pid: Number(pid), parent: Number(parent) }));
}
