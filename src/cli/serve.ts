// The commands that run until they are stopped: `worker` and `dev`.
import { mkdir } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { count } from '../contract/markdown.js';
import { addressOf, connect, DEV_PORT, onServer } from './connect.js';
import { note, printResult } from './output.js';
import { wholeNumber } from './parameters.js';
import { startServer, type Server } from './server.js';
import { loadSettings, type GlobalFlags, type Settings } from './settings.js';
import { interruption, whenAborted } from './signals.js';
import type { WorkerFlags } from './worker.js';

type ServeFlags = GlobalFlags & WorkerFlags;
type DevFlags = ServeFlags & { port: number; uiPort?: number; db: string };

export function addWorkerCommands(program: Command): void {
  withWorkerFlags(program.command('worker'))
    .description('run a worker until it is stopped')
    .action(async (_flags, command: Command) => {
      const flags = command.optsWithGlobals<ServeFlags>();
      const settings = await loadSettings(flags);
      // The worker's own connection has no time limit.
      await connect(settings);
      await serve(settings, flags);
    });

  withWorkerFlags(program.command('dev'))
    .description('run a lasting local server, its UI and a worker')
    .option('--port <n>', 'the port of the server; 0 picks a free one', wholeNumber(0, 65_535), DEV_PORT)
    .option('--ui-port <n>', 'the port of the UI (default: 1000 above --port)', wholeNumber(0, 65_535))
    .option('--db <file>', 'where workflows and schedules are kept', '.temporal/dev.db')
    .action((_flags, command: Command) => dev(command.optsWithGlobals<DevFlags>()));
}

function withWorkerFlags(command: Command): Command {
  const levels = ['DEBUG', 'INFO', 'WARN', 'ERROR'];
  return command
    .option('--tasks <n>', 'tasks to run at once (default: one a core)', wholeNumber(1, 10_000))
    .option('--metrics <[ip:]port>', 'serve Prometheus metrics here; a bare port is on 127.0.0.1', bindAddress)
    .addOption(new Option('--log-level <level>', 'what to log').choices(levels).default('WARN'));
}

async function dev(flags: DevFlags): Promise<void> {
  const settings = await loadSettings(flags);
  const { port, uiPort = port === 0 ? 0 : port + 1000 } = flags;
  const database = resolve(flags.db);
  await mkdir(dirname(database), { recursive: true });
  const server = await startServer({ port, uiPort, database, namespace: settings.namespace, searchAttributes: true });
  try {
    note(`Temporal UI: ${server.uiUrl}`);
    note(`To send commands here: export TEMPORAL_ADDRESS=${server.address}`);
    await Promise.race([serve(onServer(settings, server), flags, server), server.lost]);
  } finally {
    await server.stop();
  }
}

async function serve(settings: Settings, flags: ServeFlags, server?: Server): Promise<void> {
  const stopping = interruption('Stopping once the running tasks have finished or given way.');
  const { createWorker, tasksAtOnce } = await import('./worker.js');
  const worker = await createWorker(settings, flags);
  await worker.runUntil(() => {
    const { taskQueue, namespace } = settings;
    const [address, tasks] = [addressOf(settings), tasksAtOnce(settings, flags)];
    const metricsUrl = flags.metrics && `http://${flags.metrics}/metrics`;
    const lines = [`Worker ready on task queue "${taskQueue}" at ${address}, ${count(tasks, 'task')} at once.`];
    if (metricsUrl) lines.push(`Metrics: ${metricsUrl}`);
    printResult({ address, namespace, taskQueue, tasks, uiUrl: server?.uiUrl, metricsUrl }, lines, flags);
    return whenAborted(stopping);
  });
}

function bindAddress(text: string): string {
  if (!/^((\d+\.){3}\d+:|\[[\da-f:]+\]:)?\d+$/i.test(text))
    throw new InvalidArgumentError('Expected 9464 or 0.0.0.0:9464.');
  return text.includes(':') ? text : `127.0.0.1:${text}`;
}
