// A user's worker, which the tests compile as ESM and as CommonJS: main.js ADDRESS WORKFLOWS_FILE path|bundle
import { randomUUID } from 'node:crypto';
import { resolve } from 'node:path';
import { connect } from '@lancedb/lancedb';
import { Client, Connection } from '@temporalio/client';
import { bundleWorkflowCode, NativeConnection, Worker } from '@temporalio/worker';
import { LancePlugin } from 'temporal-lance';
import { LanceClient } from 'temporal-lance/client';
import * as activities from './activities.js';

async function main(address: string, workflowsPath: string, loading: string): Promise<void> {
  const name = randomUUID();
  const table = { uri: resolve(`${name}.lance`) };
  const worker = await Worker.create({
    connection: await NativeConnection.connect({ address }),
    taskQueue: name,
    activities,
    plugins: [new LancePlugin()],
    ...(loading === 'bundle' ? { workflowBundle: await bundleWorkflowCode({ workflowsPath }) } : { workflowsPath }),
  });
  const client = new Client({ connection: await Connection.connect({ address }) });
  await worker.runUntil(async () => {
    const deleted = await client.workflow.execute('loadAndCorrect', {
      taskQueue: name,
      workflowId: name,
      args: [table],
    });
    const { fragmentsAdded } = await new LanceClient({ client, taskQueue: name }).compact({ table });
    const rows = await (await (await connect('.')).openTable(name)).query().toArray();
    console.log(
      JSON.stringify({ deleted, fragmentsAdded, rows: rows.map(({ day, note }) => `${day} ${note}`).sort() }),
    );
  });
}

const [address, workflowsFile, loading] = process.argv.slice(2);
void main(address, resolve(workflowsFile), loading).then(() => process.exit());
