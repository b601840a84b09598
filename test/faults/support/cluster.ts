// A Temporal server that restarts, and worker processes that are killed and frozen.
import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { Client, Connection, makeGrpcRetryInterceptor, defaultGrpcRetryOptions } from '@temporalio/client';
import { NativeConnection, Worker } from '@temporalio/worker';
import { LancePlugin } from 'temporal-lance';
import { LanceClient } from 'temporal-lance/client';
import { startServer } from '../../../dist/cli/server.js';
import { BUNDLE } from '../../support/harness.js';
import { freePort } from '../../support/ports.js';
import { WORKFLOW_CACHE } from '../../support/workflow-cache.js';
import { Random } from './random.js';

export const HEARTBEAT_TIMEOUT_MS = 2000;
const taskQueue = 'faults';

export async function startCluster(folder: string, config: object, workerCount: number) {
  const serverOptions = { database: join(folder, 'temporal.db'), port: await freePort() };
  let server = await startServer(serverOptions);
  const { address } = server;
  const random = new Random('signals');
  const counts = { SIGKILL: 0, SIGSTOP: 0, restarts: 0 };
  const [all, idle, dooms] = [new Set<ChildProcess>(), [] as ChildProcess[], [] as object[]];
  const thawing = new Set<Promise<unknown>>();
  let stopping = false;

  const assign = () => {
    while (idle.length > 0 && dooms.length > 0) idle.shift().send(dooms.shift());
  };
  const spawn = () => {
    const settings = JSON.stringify({ address, taskQueue, config });
    const child = fork(new URL('doomed-worker.js', import.meta.url), [settings], { execArgv: [] });
    all.add(child);
    child.on('error', () => undefined).on('exit', () => all.delete(child) && !stopping && spawn());
    child.on('message', async (message: string) => {
      if (message in counts) counts[message]++;
      if (message === 'SIGKILL') return;
      if (message === 'SIGSTOP') {
        // Long enough for its activities to time out, and mostly for their retries to finish.
        const thaw = setTimeout(HEARTBEAT_TIMEOUT_MS + 500 + random.below(3000)).then(() => child.kill('SIGCONT'));
        thawing.add(thaw);
        await thaw;
        thawing.delete(thaw);
      }
      idle.push(child);
      assign();
    });
    return child;
  };
  const ready = Promise.all(Array.from({ length: workerCount }, () => once(spawn(), 'message')));

  const native = await NativeConnection.connect({ address });
  const workflows = await Worker.create({
    connection: native,
    taskQueue,
    workflowBundle: { codePath: BUNDLE },
    enableNonLocalActivities: false,
    ...WORKFLOW_CACHE,
    plugins: [new LancePlugin(config)],
  });
  const running = workflows.run();
  const patient = makeGrpcRetryInterceptor(defaultGrpcRetryOptions({ maxAttempts: 200, maxIntervalMs: () => 500 }));
  const connection = await Connection.connect({ address, interceptors: [patient] });
  await ready;

  return {
    counts,
    lance: new LanceClient({ client: new Client({ connection }), taskQueue, workerTimeout: false }),

    /** The next worker that is free gets the signal, before or after a commit's put or some other store call. */
    doom(signal: 'SIGKILL' | 'SIGSTOP') {
      dooms.push({ signal, atCommit: random.below(2) === 0, calls: random.below(30), after: random.below(2) === 0 });
      assign();
    },

    async restartServer() {
      await server.stop();
      server = await startServer(serverOptions);
      counts.restarts++;
    },

    /** Resolves once the workers that are frozen now have woken. */
    thawed: () => Promise.all([...thawing]),

    async stop() {
      stopping = true;
      for (const child of all) child.kill('SIGKILL');
      workflows.shutdown();
      await running;
      await Promise.all([native.close(), connection.close()]);
      await server.stop();
    },
  };
}
