// Runs one operation, on the named server or on a private one.
import type { LanceClient, LanceJob } from '../client/index.js';
import { connect, onServer } from './connect.js';
import { note, printResult, UsageError } from './output.js';
import type { OperationCommand } from './parameters.js';
import { resultWithProgress } from './progress.js';
import { startServer } from './server.js';
import { loadSettings, type GlobalFlags, type Settings } from './settings.js';
import { interruption, whenAborted } from './signals.js';

export interface RunFlags extends GlobalFlags {
  detach?: boolean;
}

export async function runOperation(definition: OperationCommand, input: unknown, flags: RunFlags): Promise<void> {
  const settings = await loadSettings(flags);
  const start = (lance: LanceClient): Promise<LanceJob> => lance.start[definition.operation](input as never);
  const remote = settings.connection.address !== undefined;
  if (flags.detach) {
    if (!remote) throw new UsageError('--detach needs a server that outlasts the command. Name one with --address.');
    const { id } = await start(await connect(settings));
    return printResult({ id }, [id], flags);
  }

  const interrupted = interruption('Cancelling the job.');
  const run = async (lance: LanceClient) => {
    if (interrupted.aborted) throw new (await import('@temporalio/client')).CancelledFailure('Not started');
    const job = await start(lance);
    if (remote) note(`Job ${job.id}`);
    const cancelling = whenAborted(interrupted).then(() => job.cancel());
    const result = resultWithProgress(job);
    await Promise.race([result, cancelling]);
    printResult(await result, definition.report((await result) as never), flags);
  };
  await (remote ? run(await connect(settings)) : withPrivateServer(settings, run));
}

async function withPrivateServer(settings: Settings, run: (lance: LanceClient) => Promise<void>): Promise<void> {
  const preload = ['./worker.js', '../client/index.js', '@lancedb/lancedb'];
  const onLaunch = () => void Promise.allSettled(preload.map((module) => import(module)));
  const server = await startServer({ namespace: settings.namespace, onLaunch });
  try {
    const { createWorker } = await import('./worker.js');
    const local = onServer(settings, server);
    const [worker, lance] = await Promise.all([createWorker(local, { logLevel: 'ERROR' }), connect(local)]);
    await Promise.race([worker.runUntil(() => run(lance)), server.lost]);
  } finally {
    await server.stop();
  }
}
