import { Client, Connection } from '@temporalio/client';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { LancePlugin } from 'temporal-lance';
import { startServer } from 'temporal-lance/server';

/** Runs `work` beside a private Temporal server, and a worker with the plugin on the task queue "lance". */
export async function withTemporal(workerOptions, work) {
  Runtime.install({ logger: new DefaultLogger('ERROR') });
  const { address, stop } = await startServer();
  try {
    const connection = await NativeConnection.connect({ address });
    const worker = await Worker.create({
      connection,
      taskQueue: 'lance',
      plugins: [new LancePlugin()],
      ...workerOptions,
    });
    const client = new Client({ connection: await Connection.connect({ address }) });
    await worker.runUntil(work({ address, client }));
    await Promise.all([connection.close(), client.connection.close()]);
  } finally {
    await stop();
  }
}
