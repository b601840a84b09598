import { LRUCache } from 'lru-cache';
import type { ResolvedConfig } from '../contract/config.js';
import { LanceError, listSome } from '../contract/failures.js';
import type { Bucket } from './bucket.js';
import { CloudStore, type Connection } from './cloud.js';
import { LocalStore } from './local.js';
import { isUnder, parseLocation, parsePrefix, realPath, type CloudLocation } from './location.js';
import { isOn, resolveOptions, unsupportedOption, type StorageOptions } from './options.js';
import type { Secrets } from './secrets.js';
import type { Store } from './store.js';

/** A source of storage options that win over the configured ones. */
export interface Vendor {
  /** The same object for as long as it is valid. */
  options(): Promise<StorageOptions>;
  /** Replaces these options, if they are still the current ones. Missing if there are no others. */
  discard?(options: StorageOptions): void;
}

const VENDORS = {
  s3: () => import('./vendors/s3.js'),
  gcs: () => import('./vendors/gcs.js'),
  azure: () => import('./vendors/azure.js'),
};

export function fixedOptions(options: StorageOptions): Vendor {
  return { options: () => Promise.resolve(options) };
}

/** Opens stores as a worker's config says, and shares their clients. */
export class Stores {
  /** Longest prefix first. */
  readonly #configured: { prefix: string; options: StorageOptions }[];
  readonly #allowedRoots: string[] | undefined;
  readonly #buckets = new LRUCache<string, Promise<Bucket>>({ max: 256 });

  constructor(
    { storage, allowedRoots }: Pick<ResolvedConfig, 'storage' | 'allowedRoots'>,
    private readonly secrets: Secrets,
  ) {
    for (const options of Object.values(storage)) secrets.addConfigured(options);
    this.#allowedRoots = allowedRoots?.map(parsePrefix);
    this.#configured = Object.entries(storage)
      .map(([prefix, options]) => ({ prefix: parsePrefix(prefix), options }))
      .sort((a, b) => b.prefix.length - a.prefix.length);
  }

  open(uri: string, vendor = fixedOptions({})): Store {
    const location = parseLocation(uri);
    this.#confine(location.uri);
    if (location.provider === 'local') {
      return new LocalStore(location.uri, this.#allowedRoots && ((path) => this.#confine(realPath(path))));
    }
    const connections = new WeakMap<StorageOptions, Connection>();
    const connect = async (): Promise<Connection> => {
      const vended = await vendor.options();
      const connection = connections.get(vended) ?? {
        ...(await this.#connect(location, vended)),
        discard: vendor.discard?.bind(vendor, vended),
      };
      connections.set(vended, connection);
      return connection;
    };
    return new CloudStore(location, { connect });
  }

  async #connect(location: CloudLocation, vended: StorageOptions): Promise<Connection> {
    const configured = this.#configured.find(({ prefix }) => isUnder(location.uri, prefix))?.options ?? {};
    const options = resolveOptions(location.provider, configured, vended);
    this.secrets.addVended(options);
    if (isOn(options.use_opendal)) throw unsupportedOption('use_opendal', "Remove it to use Lance's own clients.");

    const key = JSON.stringify([location.origin, Object.entries(options).sort()]);
    const bucket =
      this.#buckets.get(key) ?? VENDORS[location.provider]().then(({ connect }) => connect(location, options));
    this.#buckets.set(key, bucket);
    bucket.catch(() => this.#buckets.delete(key));
    return { bucket: await bucket, options };
  }

  #confine(uri: string): void {
    if (!this.#allowedRoots || this.#allowedRoots.some((root) => isUnder(uri, root))) return;
    throw new LanceError(
      'PermissionDenied',
      `${uri} is outside this worker's allowedRoots (${listSome(this.#allowedRoots)}). Use a place under one of them.`,
    );
  }
}
