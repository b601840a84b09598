// A Temporal development server that belongs to this process.
import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { LanceError } from '../contract/failures.js';
import { SEARCH_ATTRIBUTES } from '../contract/names.js';
import { downloadTemporal } from './download.js';
import { CACHE_FOLDER } from './settings.js';

export interface ServerOptions {
  /** Defaults to a free port. */
  port?: number;
  /** Serve the Temporal UI on this port, or on a free one with 0. */
  uiPort?: number;
  /** A SQLite file that keeps workflows and schedules between runs. Defaults to memory. */
  database?: string;
  /** A namespace to create beside `default`. */
  namespace?: string;
  /** Register the package's search attributes. */
  searchAttributes?: boolean;
  /** Called once the server's process exists, for work that can overlap its start. */
  onLaunch?: () => void;
}

export interface Server {
  address: string;
  uiUrl?: string;
  /** Rejects when the server ends. Race it with work that would otherwise wait for ever. */
  lost: Promise<never>;
  stop(): Promise<void>;
}

const HOST = '127.0.0.1';
const WINDOWS = process.platform === 'win32';
const START_TIMEOUT_MS = 60_000;

/** Kills the server when its stdin closes, which also happens when this process is killed. */
const WATCHDOG = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@"';

/** Starts a server on the loopback interface. It ends with this process at the latest. */
export async function startServer(options: ServerOptions = {}): Promise<Server> {
  const program = await findTemporal();
  // Another process can take a free port before the server binds it.
  for (let attempt = 1; ; attempt++) {
    const port = await claimPort(options.port);
    const uiPort = options.uiPort === undefined ? undefined : await claimPort(options.uiPort);
    const child = launch(program, argumentsFor({ ...options, port, uiPort }));
    const ended = once(child, 'close').catch(() => {});
    const stop = async () => {
      child.kill('SIGKILL');
      await ended;
    };
    options.onLaunch?.();
    const failure = await untilReady(child, ended);
    if (failure === undefined) {
      const lost = ended.then(() => Promise.reject(new LanceError('Unavailable', 'The local Temporal server ended.')));
      lost.catch(() => {});
      return { address: `${HOST}:${port}`, uiUrl: uiPort ? `http://${HOST}:${uiPort}` : undefined, lost, stop };
    }
    await stop();
    if (attempt === 3 || !failure.includes('address already in use')) {
      throw new LanceError('Unavailable', `The Temporal server (${program}) did not start: ${failure}`);
    }
  }
}

function argumentsFor({ port, uiPort, database, namespace, searchAttributes }: ServerOptions): string[] {
  const attributes = searchAttributes ? Object.values(SEARCH_ATTRIBUTES) : [];
  return [
    ...['server', 'start-dev', `--ip=${HOST}`, `--port=${port}`, '--log-level=error'],
    uiPort ? `--ui-port=${uiPort}` : '--headless',
    ...(database ? [`--db-filename=${database}`] : []),
    ...(namespace && namespace !== 'default' ? [`--namespace=${namespace}`] : []),
    ...attributes.map((name) => `--search-attribute=${name}=Keyword`),
    // The default of 20 delays every workflow and activity task by 50 ms.
    '--dynamic-config-value=history.transferProcessorMaxPollRPS=10000',
  ];
}

/** In a process group of its own, so that Ctrl-C leaves the server up while the job is being cancelled. */
function launch(program: string, args: string[]): ChildProcessWithoutNullStreams {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('TEMPORAL_'));
  const env = { ...Object.fromEntries(inherited), TEMPORAL_VERSION_CHECK_DISABLED: '1' };
  if (WINDOWS) return spawn(program, args, { env, windowsHide: true });
  return spawn('/bin/sh', ['-c', WATCHDOG, 'sh', program, ...args], { env, detached: true });
}

/** Resolves to nothing once the server prints its address, and otherwise to what went wrong. */
function untilReady(child: ChildProcessWithoutNullStreams, ended: Promise<unknown>): Promise<string | undefined> {
  return new Promise((resolve) => {
    let errors = '';
    child.stderr.on('data', (text: Buffer) => (errors = (errors + text.toString()).slice(-2000)));
    child.stdout.on('data', (text: Buffer) => text.includes('Server:') && resolve(undefined));
    void ended.then(() => resolve(errors.trim() || 'it exited'));
    setTimeout(resolve, START_TIMEOUT_MS, 'it was not ready after a minute').unref();
  });
}

async function claimPort(port = 0): Promise<number> {
  const listener = createServer().listen(port, HOST);
  await once(listener, 'listening').catch((cause: unknown) => {
    throw new LanceError('Unavailable', `Port ${port} is in use or not allowed. Choose another port.`, { cause });
  });
  const claimed = (listener.address() as AddressInfo).port;
  await once(listener.close(), 'close');
  return claimed;
}

/** On PATH, else where `npm run setup` puts it in a checkout, else the SDK's download. */
async function findTemporal(): Promise<string> {
  const checkout = fileURLToPath(new URL('../../.tools/bin', import.meta.url));
  const folders = [...(process.env.PATH ?? '').split(delimiter).filter(Boolean), checkout];
  const found = folders.map((folder) => join(folder, WINDOWS ? 'temporal.exe' : 'temporal')).find(existsSync);
  return found ?? downloadTemporal(join(CACHE_FOLDER, 'server'));
}
