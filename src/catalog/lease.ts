import { LanceError } from '../contract/failures.js';
import type { StorageOptions } from '../storage/options.js';
import type { Vendor } from '../storage/stores.js';
import type { Description } from './catalog.js';

/** Keeps a catalog that vends nearly expired credentials from being asked on every request. */
const SHORTEST_USE_MS = 1000;

/** A table's description as a worker holds it, renewed by one call at a time. */
export class Lease implements Vendor {
  #description!: Description;
  #renewAt = 0;
  #expiresAt = 0;
  #renewal: Promise<void> | undefined;

  /** @param describe Describes the same table again, or throws. */
  constructor(
    /** The canonical location. */
    readonly uri: string,
    description: Description,
    private readonly describe: () => Promise<Description>,
  ) {
    this.#update(description);
  }

  get description(): Description {
    return this.#description;
  }

  async options(): Promise<StorageOptions> {
    if (Date.now() >= this.#renewAt) await (this.#renewal ??= this.#renew());
    return this.#description.storageOptions;
  }

  discard(options: StorageOptions): void {
    if (options === this.#description.storageOptions) this.#renewAt = this.#expiresAt = 0;
  }

  /** Renews at half of the lifetime, because LanceDB keeps what it is given for a whole task. */
  #update(description: Description): void {
    const now = Date.now();
    this.#description = description;
    this.#expiresAt = Number(description.storageOptions.expires_at_millis) || Infinity;
    this.#renewAt = now + Math.max(SHORTEST_USE_MS, (this.#expiresAt - now) / 2);
  }

  /** Credentials that are still good outlast an outage of the catalog. */
  async #renew(): Promise<void> {
    try {
      this.#update(await this.describe());
    } catch (error) {
      const leftMs = this.#expiresAt - Date.now();
      if (leftMs <= 0 || !(error instanceof LanceError && error.retryable)) throw error;
      this.#renewAt = Date.now() + leftMs / 2;
    } finally {
      this.#renewal = undefined;
    }
  }
}
