import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { freePort } from '../../support/ports.js';

/** Where SDKs and Lance end up when options go missing: a closed port on loopback, with keys that open nothing. */
export const OFFLINE_ENV = {
  AWS_ENDPOINT: 'http://127.0.0.1:1',
  AWS_REGION: 'us-east-1',
  AWS_ACCESS_KEY_ID: 'no-such-key-id',
  AWS_SECRET_ACCESS_KEY: 'no-such-secret',
  AWS_EC2_METADATA_DISABLED: 'true',
  AZURE_STORAGE_ENDPOINT: 'http://127.0.0.1:1',
  AZURE_MSI_ENDPOINT: 'http://127.0.0.1:1',
  GOOGLE_BASE_URL: 'http://127.0.0.1:1',
  GCE_METADATA_HOST: '127.0.0.1:1',
  GCE_METADATA_IP: '127.0.0.1:1',
  METADATA_SERVER_DETECTION: 'none',
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true',
};

Object.assign(process.env, OFFLINE_ENV);

export interface Service {
  url: string;
  stop(): Promise<void>;
}

/** An object store with one empty bucket. */
export interface ObjectStoreService extends Service {
  /** The bucket's URI. */
  root: string;
  /** Lance's storage options for it, by way of `url` if that is a proxy's. */
  options(url?: string): Record<string, string>;
}

interface Launch {
  /** The program and its arguments, for a free port and a scratch folder. */
  command(port: number, folder: string): string[];
  env?: Record<string, string>;
  /** A path that answers below 500 once the server is ready. */
  readyPath?: string;
}

export async function startService({ command, env, readyPath = '/' }: Launch): Promise<Service> {
  const [port, folder] = await Promise.all([freePort(), mkdtemp(join(tmpdir(), 'lance-service-'))]);
  const [program, ...args] = command(port, folder);
  const child = spawn(program!, args, { cwd: folder, env: { ...process.env, ...env } });
  let output = '';
  for (const stream of [child.stdout, child.stderr])
    stream.on('data', (data) => (output = (output + data).slice(-4000)));
  const closed = once(child, 'close');
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);

  const url = `http://127.0.0.1:${port}`;
  const isReady = () =>
    fetch(url + readyPath).then(
      ({ status }) => status < 500,
      () => false,
    );
  while (!(await isReady())) {
    if (child.exitCode !== null || child.signalCode) throw new Error(`${program} did not start:\n${output}`);
    await Promise.race([setTimeout(50), closed]);
  }
  return {
    url,
    async stop() {
      process.off('exit', kill);
      kill();
      await closed;
      await rm(folder, { recursive: true, force: true });
    },
  };
}
