// Where the command works: flags win over the environment and profiles, and those over the config file.
import { existsSync, mkdirSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { loadClientConnectConfig, type ClientConnectConfig } from '@temporalio/envconfig';
import type * as z from 'zod';
import { lanceConfig, type LanceConfig } from '../contract/config.js';
import { messageOf } from '../contract/failures.js';
import { parseInput } from '../contract/values.js';
import { UsageError, type OutputFlags } from './output.js';

export interface GlobalFlags extends OutputFlags {
  address?: string;
  namespace?: string;
  profile?: string;
  taskQueue?: string;
  config?: string;
}

export interface Settings {
  /** As it was written, but with absolute paths. */
  config: LanceConfig;
  configFile?: string;
  taskQueue: string;
  namespace: string;
  /** Its `address` is undefined if nothing names a server. */
  connection: ClientConnectConfig['connectionOptions'];
}

export const CACHE_FOLDER = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'temporal-lance');

const CONFIG_FILES = ['ts', 'mts', 'mjs', 'js'].map((extension) => `temporal.config.${extension}`);

export async function loadSettings(flags: GlobalFlags): Promise<Settings> {
  const named = flags.config ?? CONFIG_FILES.find((file) => existsSync(file));
  const configFile = named === undefined ? undefined : resolve(named);
  const config = configFile ? await importConfig(configFile) : {};
  const { taskQueue, address, namespace } = checkUsage(lanceConfig, config, `config in ${configFile}`);
  if (configFile) anchorPaths(config, dirname(configFile));
  const profile = loadProfile(flags.profile);
  return {
    config,
    configFile,
    taskQueue: flags.taskQueue || taskQueue,
    namespace: flags.namespace || profile.namespace || namespace || 'default',
    connection: {
      ...profile.connectionOptions,
      address: flags.address || profile.connectionOptions.address || address,
    },
  };
}

/** {@link parseInput} for what the user typed. */
export function checkUsage<Schema extends z.ZodType>(schema: Schema, value: unknown, what: string): z.output<Schema> {
  try {
    return parseInput(schema, value, what);
  } catch (error) {
    throw new UsageError(messageOf(error));
  }
}

/** A URI as it is, and a path made absolute, since workers have other working folders. Empty text names nothing. */
export function absolute(location: string, base = '.'): string {
  if (location === '' || /^[a-z][a-z\d+]+:\//i.test(location)) return location;
  // No shell has expanded the `~` of a quoted glob or a config file.
  return resolve(base, location.replace(/^~(?=\/|$)/, homedir));
}

async function importConfig(file: string): Promise<LanceConfig> {
  if (!existsSync(file)) throw new UsageError(`The config file ${file} does not exist.`);
  const { createJiti } = await import('jiti');
  const jiti = createJiti(import.meta.url, {
    // The file need not lie in a project that has this package installed.
    alias: { 'temporal-lance': fileURLToPath(new URL('../index.js', import.meta.url)) },
    fsCache: privateCache(),
    interopDefault: false,
  });
  const module = await jiti.import<{ default?: LanceConfig }>(file).catch((error: unknown) => {
    throw new UsageError(`The config file ${file} failed to load: ${messageOf(error)}`);
  });
  if (!module.default) throw new UsageError(`${file} must have \`export default defineConfig({ ... })\`.`);
  // A copy, so that an object that the file uses twice, or freezes, can be changed.
  const { functions, ...data } = module.default;
  return { ...(JSON.parse(JSON.stringify(data)) as LanceConfig), functions };
}

/** A compiled config can hold credentials, so it is cached where only its user can read it, or not at all. */
function privateCache(): string | false {
  const folder = join(CACHE_FOLDER, 'config');
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    return folder;
  } catch {
    return false;
  }
}

/** Relative paths in a config file start at the file. */
function anchorPaths(config: LanceConfig, base: string): void {
  config.allowedRoots &&= config.allowedRoots.map((root) => absolute(root, base));
  for (const { impl, properties } of Object.values(config.catalogs ?? {})) {
    if (impl === 'dir' && properties.root) properties.root = absolute(properties.root, base);
  }
  for (const { tables = [], under = [] } of Object.values(config.schedules ?? {})) {
    for (const table of tables) if ('uri' in table) table.uri = absolute(table.uri, base);
    for (const place of under) if ('folder' in place) place.folder = absolute(place.folder, base);
  }
}

function loadProfile(profile: string | undefined): ClientConnectConfig {
  try {
    return loadClientConnectConfig({ profile });
  } catch (error) {
    // Later lines of a TOML error quote the file, API key and all.
    throw new UsageError(`The Temporal connection profile failed to load: ${messageOf(error).split('\n')[0]}`);
  }
}
