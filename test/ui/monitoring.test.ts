// Needs Chromium. With SCREENSHOT=docs/temporal-ui.png it also renews the picture in the docs.
import { Client, Connection } from '@temporalio/client';
import { chromium } from 'playwright-core';
import { LanceClient } from 'temporal-lance/client';
import { expect, onTestFinished, test } from 'vitest';
import { startServer } from '../../dist/cli/server.js';
import { heldJobs, runWorker, scratchFolder } from '../support/surface.js';
import { makeTable } from '../support/tables.js';
import { CHROMIUM } from './chromium.js';

test("the Temporal UI shows a running job's summary, progress and tasks, and why another failed", async () => {
  const server = await startServer({ uiPort: 0, searchAttributes: true });
  const connection = await Connection.connect(server);
  onTestFinished(() => connection.close().then(server.stop));
  const { interceptors, held, release } = heldJobs((type, request) => type === 'lance.task' && request.task === 5);
  await runWorker(server.address, { taskQueue: 'lance', identity: 'worker-1', interceptors });
  const uri = `${scratchFolder()}/events.lance`;
  await makeTable(uri, { fragments: 32, size: 1000 });
  const lance = new LanceClient({ client: new Client({ connection, identity: 'client' }) });
  const job = await lance.start.compact({ table: { uri }, targetRows: 4000, concurrency: 1 });
  await held;

  const browser = await chromium.launch({ executablePath: CHROMIUM });
  onTestFinished(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1400, height: 700 } });
  await page.route(
    ({ hostname }) => hostname !== '127.0.0.1',
    (route) => route.abort(),
  );
  const texts = async () => (await Promise.all(page.frames().map((frame) => frame.innerText('body')))).join('\n');
  const address = `${server.uiUrl}/namespaces/default/workflows/${job.id}/${(await job.handle.describe()).runId}`;

  await page.goto(`${address}/timeline`);
  await expect.poll(texts, { timeout: 30_000 }).toContain('rewrite 4 fragments, 20 to 23');
  await page.goto(`${address}/user-metadata`);
  await expect.poll(texts, { timeout: 30_000 }).toContain('Tasks: 5 of 8');
  await expect.poll(texts, { timeout: 30_000 }).toContain(`compact ${uri}`);
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });

  release();
  expect(await job.result()).toMatchObject({ fragmentsRemoved: 32, fragmentsAdded: 8 });

  const failing = await lance.start.createIndex({ table: { uri }, column: 'absent', type: 'btree' });
  await expect(failing.result()).rejects.toThrow();
  // The page asks once, and the server's list lags behind.
  await expect
    .poll(() => lance.jobs(), { timeout: 30_000 })
    .toContainEqual(expect.objectContaining({ id: failing.id, state: 'failed' }));
  await page.goto(`${server.uiUrl}/namespaces/default/workflows?query=ExecutionStatus="Failed"`);
  await page.getByRole('link', { name: failing.id }).first().click();
  await expect.poll(texts, { timeout: 30_000 }).toMatch(/has no column \\?"absent/);
});
