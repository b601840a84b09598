import type { Command } from 'commander';
import type { LanceClient } from '../client/index.js';
import { LanceError, messageOf } from '../contract/failures.js';
import type { Server } from './server.js';
import { loadSettings, type GlobalFlags, type Settings } from './settings.js';

/** Where `dev` listens, and so where commands that need a lasting server look by default. */
export const DEV_PORT = 7233;

const CONNECT_TIMEOUT_MS = 3000;

export function addressOf(settings: Settings): string {
  return settings.connection.address ?? `127.0.0.1:${DEV_PORT}`;
}

/** `settings` for `server`, without the credentials of any other. */
export function onServer(settings: Settings, { address }: Server): Settings {
  return { ...settings, connection: { address } };
}

/** A client of the server that `settings` name. Its connection lasts as long as the process. */
export async function connect(settings: Settings): Promise<LanceClient> {
  const [{ Client, Connection }, { LanceClient }] = await Promise.all([
    import('@temporalio/client'),
    import('../client/index.js'),
  ]);
  const address = addressOf(settings);
  try {
    const connection = await Connection.connect({
      ...settings.connection,
      address,
      connectTimeout: CONNECT_TIMEOUT_MS,
    });
    const client = new Client({ connection, namespace: settings.namespace });
    return new LanceClient({ client, taskQueue: settings.taskQueue });
  } catch (error) {
    throw unreachable(address, error);
  }
}

export async function connectFor(command: Command): Promise<{ lance: LanceClient; flags: GlobalFlags }> {
  const flags = command.optsWithGlobals<GlobalFlags>();
  return { lance: await connect(await loadSettings(flags)), flags };
}

export function unreachable(address: string, error: unknown): LanceError {
  const remedy = 'Check the address and the TLS settings, or start a local server with `temporal-lance dev`.';
  return new LanceError('Unavailable', `Cannot reach a Temporal server at ${address} (${messageOf(error)}). ${remedy}`);
}
