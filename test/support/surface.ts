// What the tests of the plugin, the client and the command share.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { connect } from '@lancedb/lancedb';
import { Client, Connection } from '@temporalio/client';
import { NativeConnection, Worker, type WorkerOptions } from '@temporalio/worker';
import { afterAll, onTestFinished } from 'vitest';
import { startServer } from '../../dist/cli/server.js';
import { BUNDLE } from './harness.js';
import { WORKFLOW_CACHE } from './workflow-cache.js';
import { LancePlugin } from 'temporal-lance';

const COMMAND = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

export function scratchFolder(): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'temporal-lance-')));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** A table of four one-row fragments, made by LanceDB. */
export async function fragmentedTable(folder = scratchFolder(), name = 'events') {
  const table = await (await connect(folder)).createTable(name, [{ id: 0 }]);
  for (const id of [1, 2, 3]) await table.add([{ id }]);
  return { uri: join(folder, `${name}.lance`) };
}

/** A server of the file's own, where lists hold only its jobs and no search attribute is registered. */
export async function testServer() {
  const server = await startServer();
  const connection = await Connection.connect(server);
  afterAll(async () => {
    await connection.close();
    await server.stop();
  });
  return { address: server.address, client: new Client({ connection }) };
}

/** Runs a worker with the plugin until the test ends or `stop` is called. */
export async function runWorker(address: string, options: WorkerOptions) {
  const connection = await NativeConnection.connect({ address });
  const worker = await Worker.create({
    connection,
    plugins: [new LancePlugin()],
    maxHeartbeatThrottleInterval: '50ms',
    ...WORKFLOW_CACHE,
    ...(options.plugins ? {} : { workflowBundle: { codePath: BUNDLE } }),
    ...options,
  });
  const running = worker.run().finally(() => connection.close());
  const stop = () => {
    if (worker.getState() === 'RUNNING') worker.shutdown();
    return running;
  };
  onTestFinished(stop);
  return { worker, stop };
}

/** Worker options that hold an activity, by default a job's first, until it is cancelled or `release` is called. */
export function heldJobs(holds = (type: string, _request) => type === 'lance.plan') {
  let release!: () => void;
  let arrive!: () => void;
  const released = new Promise<void>((resolve) => (release = resolve));
  const held = new Promise<void>((resolve) => (arrive = resolve));
  const interceptors: WorkerOptions['interceptors'] = {
    activity: [
      (context) => ({
        inbound: {
          async execute(input, next) {
            if (!holds(context.info.activityType, input.args[0])) return next(input);
            arrive();
            const beating = setInterval(() => context.heartbeat(), 50);
            await Promise.race([released, context.cancelled]).finally(() => clearInterval(beating));
            return next(input);
          },
        },
      }),
    ],
  };
  return { interceptors, held, release };
}

/** Starts the command in `cwd`, with none of this machine's Temporal settings. */
export function startCommand(args: string[], cwd: string, variables: Record<string, string> = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('TEMPORAL_'));
  const env = { ...Object.fromEntries(inherited), TEMPORAL_CONFIG_FILE: join(cwd, 'temporal.toml'), ...variables };
  const child = spawn(process.execPath, [COMMAND, ...args], { cwd, env });
  const output = { stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text));
  const ended = once(child, 'close').then(([status]) => ({ status, ...output, json: () => JSON.parse(output.stdout) }));
  onTestFinished(() => void child.kill('SIGKILL'));
  /** Resolves once a stream holds `pattern`. */
  const printed = async (stream: keyof typeof output, pattern: RegExp): Promise<string> => {
    while (!pattern.test(output[stream])) {
      const event = await Promise.race([once(child[stream], 'data'), ended]);
      if ('status' in event) throw new Error(`The command ended without printing ${pattern}:\n${output.stderr}`);
    }
    return output[stream];
  };
  return { child, ended, printed };
}

export function runCommand(...parameters: Parameters<typeof startCommand>) {
  return startCommand(...parameters).ended;
}
