import { LanceError, messageOf, type FailureType } from '../contract/failures.js';
import type { Bucket, Page, Refusal } from './bucket.js';
import { below, joinKey, type CloudLocation } from './location.js';
import type { StorageOptions } from './options.js';
import { proveConditionalPut } from './proof.js';
import { isTransient, retryAfterMs, retrying, within } from './retry.js';
import { containedPath, type ByteRange, type ObjectInfo, type Store } from './store.js';

/** A client, and the options that take LanceDB to the same place as the same identity. */
export interface Connection {
  bucket: Bucket;
  options: StorageOptions;
  /** Makes the next connection use new credentials. Missing if there are no others to be had. */
  discard?: () => void;
}

/** How a store and its children get at their bucket. */
export interface Access {
  /** A connection whose credentials are current. */
  connect(): Promise<Connection>;
  /** The oldest connection whose options LanceDB was given, and so the first to lapse. */
  lent?: Connection;
}

/** A request that this many new sets of credentials cannot make lacks the right. */
const MOST_RENEWALS = 2;
/** The SDKs of GCS and Azure wait for ever on a dead connection, while the activity's heartbeats go on. */
const REQUEST_TIMEOUT_MS = 300_000;
/** A transfer gets further time for its bytes. */
const SLOWEST_BYTES_PER_MS = 500;
const COPY_TIMEOUT_MS = 3_600_000;

/** A prefix in S3, GCS or Azure Blob Storage. */
export class CloudStore implements Store {
  readonly local = false;
  readonly uri: string;

  constructor(
    private readonly location: CloudLocation,
    private readonly access: Access,
  ) {
    this.uri = location.uri;
  }

  async lanceOptions(): Promise<StorageOptions> {
    const connection = await this.access.connect();
    this.access.lent ??= connection;
    return { ...connection.options };
  }

  /** The store tells expiry from a lack of rights: only lapsed credentials fail where their successors pass. */
  async renewLapsedCredentials(): Promise<boolean> {
    const { lent } = this.access;
    if (!lent?.discard) return false;
    const probe = (bucket: Bucket): Promise<Page> => bucket.list({ prefix: this.#prefix('_versions'), delimiter: '/' });
    const refusal = await probe(lent.bucket).then(
      () => undefined,
      (error: unknown) => lent.bucket.refusal(error),
    );
    if (!refusal || meaningOf(refusal) !== 'denied') return false;
    lent.discard();
    return this.#call('list', '_versions', probe).then(
      () => true,
      (error: LanceError) => error.retryable,
    );
  }

  child(folder: string): Store {
    return new CloudStore(below(this.location, containedPath(folder)), this.access);
  }

  async proveConditionalPut(scratchFolder: string): Promise<void> {
    const { bucket } = await this.access.connect();
    await proveConditionalPut(this, scratchFolder, `${this.location.origin} at ${bucket.endpoint}`);
  }

  async get(path: string, range?: ByteRange): Promise<Uint8Array | undefined> {
    const key = this.#key(path);
    if (!key) return undefined;
    if (range?.length === 0) return (await this.head(path)) && new Uint8Array();
    const results = { missing: undefined, pastEnd: new Uint8Array() };
    return this.#call('read', path, (bucket) => bucket.get(key, range), results, timeoutFor(range?.length));
  }

  async head(path: string): Promise<ObjectInfo | undefined> {
    const key = this.#key(path);
    if (!key) return undefined;
    return this.#call('read', path, async (bucket) => ({ ...(await bucket.head(key)), path }), { missing: undefined });
  }

  async *names(folder: string): AsyncIterable<string> {
    for await (const { path } of this.#objects(folder, '/')) yield path.slice(path.lastIndexOf('/') + 1);
  }

  async *folders(folder: string): AsyncIterable<string> {
    const start = this.#prefix(folder).length;
    for await (const page of this.#pages(folder, '/')) {
      yield* page.folders.map((prefix) => prefix.slice(start, -1)).filter(Boolean);
    }
  }

  walk(folder: string): AsyncIterable<ObjectInfo> {
    return this.#objects(folder);
  }

  async put(path: string, bytes: Uint8Array): Promise<void> {
    await this.#call('write', path, (bucket) => bucket.put(this.#key(path), bytes), {}, timeoutFor(bytes.length));
  }

  putIfAbsent(path: string, bytes: Uint8Array): Promise<boolean> {
    const put = (bucket: Bucket): Promise<boolean> => bucket.put(this.#key(path), bytes, 'ifAbsent').then(() => true);
    return this.#call('put-if-absent', path, put, { exists: false }, timeoutFor(bytes.length));
  }

  copy(from: string, to: string): Promise<boolean> {
    const copy = (bucket: Bucket): Promise<boolean> => bucket.copy(this.#key(from), this.#key(to)).then(() => true);
    return this.#call('copy', from, copy, { missing: false }, COPY_TIMEOUT_MS);
  }

  async delete(paths: readonly string[]): Promise<void> {
    await this.#delete(paths.map((path) => this.#key(path)));
  }

  async deleteFolder(folder: string): Promise<void> {
    const emptied = [this.#key(folder)];
    for await (const { objects, realFolders = [] } of this.#pages(folder)) {
      await this.#delete(objects.map(({ path }) => path));
      emptied.push(...realFolders);
    }
    const { bucket } = await this.access.connect();
    for (const key of emptied.filter(Boolean).reverse()) {
      // A folder that has a new file refuses, and one that stays holds no data.
      if (bucket.removeFolder) await within(REQUEST_TIMEOUT_MS, bucket.removeFolder(key)).catch(() => undefined);
    }
  }

  #key(path: string): string {
    return joinKey(this.location.key, containedPath(path));
  }

  #prefix(folder: string): string {
    const key = this.#key(folder);
    return key && `${key}/`;
  }

  async *#pages(folder: string, delimiter?: '/'): AsyncIterable<Page> {
    const prefix = this.#prefix(folder);
    let token: string | undefined;
    do {
      const page: Page = await this.#call('list', folder, (bucket) => bucket.list({ prefix, delimiter, token }));
      yield page;
      token = page.next;
    } while (token);
  }

  /** Leaves out the empty objects that consoles and Hadoop put in place of folders. */
  async *#objects(folder: string, delimiter?: '/'): AsyncIterable<ObjectInfo> {
    const start = this.#prefix('').length;
    for await (const { objects } of this.#pages(folder, delimiter)) {
      for (const info of objects) if (!info.path.endsWith('/')) yield { ...info, path: info.path.slice(start) };
    }
  }

  /**
   * A store counts each key of a batch against its rate limit. So batches shrink while it refuses, no key is sent
   * again once it is gone, and the retries start anew for as long as some keys get through.
   */
  async #delete(keys: string[]): Promise<void> {
    const { deleteLimit } = (await this.access.connect()).bucket;
    let size = deleteLimit;
    for (let start = 0; start < keys.length; start += deleteLimit) {
      const left = new Set(keys.slice(start, start + deleteLimit));
      const deleteSome = async (bucket: Bucket): Promise<void> => {
        const batch = [...left].slice(0, size);
        try {
          await bucket.delete(batch, (key) => left.delete(key));
          size = Math.min(size * 2, deleteLimit);
        } catch (error) {
          size = Math.ceil(batch.length / 4);
          throw error;
        }
      };
      let leftAtFailure = left.size;
      while (left.size > 0) {
        await this.#call('delete in', '', deleteSome).catch((error: LanceError) => {
          if (error.type !== 'Unavailable' || error.retryAfterMs || left.size === leftAtFailure) throw error;
          leftAtFailure = left.size;
        });
      }
    }
  }

  /** Makes a request with retries and current credentials. `results` turns the refusals that are answers into values. */
  #call<T>(
    verb: string,
    path: string,
    request: (bucket: Bucket) => Promise<T>,
    results: Partial<Record<Meaning, T>> = {},
    timeoutMs = timeoutFor(),
  ): Promise<T> {
    let renewals = 0;
    const attempt = async (): Promise<T> => {
      const connection = await this.access.connect();
      try {
        return await within(timeoutMs, request(connection.bucket));
      } catch (error) {
        if (error instanceof LanceError) throw error;
        const refusal = connection.bucket.refusal(error);
        const answer = [refusal.status, refusal.code, messageOf(error)].filter(Boolean).join(' ').slice(0, 500);
        const meaning = meaningOf(refusal, answer, 'exists' in results);
        if (meaning in results) return results[meaning] as T;
        if (meaning === 'denied' && connection.discard && renewals++ < MOST_RENEWALS) {
          connection.discard();
          return attempt();
        }
        const [type, remedy] = FAILURES[meaning];
        const { endpoint } = connection.bucket;
        const place = joinKey(this.uri, path) + (endpoint && !refusal.status ? ` at ${endpoint}` : '');
        throw new LanceError(type, `Could not ${verb} ${place} (${answer}). ${remedy}`, {
          retryAfterMs: retryAfterMs(refusal.retryAfter),
        });
      }
    };
    return retrying(attempt);
  }
}

function timeoutFor(bytes = 0): number {
  return REQUEST_TIMEOUT_MS + Math.floor(bytes / SLOWEST_BYTES_PER_MS);
}

const CHECK_OPTIONS = "Check the URI, and its options under `storage` in the worker's config.";
const FAILURES = {
  transient: ['Unavailable', 'The store is busy or cannot be reached.'],
  denied: ['PermissionDenied', "Check the worker's credentials and their rights."],
  full: ['StorageFull', 'Free some space or raise the quota.'],
  unconditional: ['UnsupportedTable', 'Commits are safe only on a store with conditional writes.'],
  missing: ['InvalidInput', CHECK_OPTIONS],
  invalid: ['InvalidInput', CHECK_OPTIONS],
  exists: ['Internal', ''],
  pastEnd: ['Internal', ''],
} as const satisfies Record<string, [FailureType, string]>;
type Meaning = keyof typeof FAILURES;

const MEANING_OF_CODE: Partial<Record<string, Meaning>> = {
  NoSuchBucket: 'invalid',
  ContainerNotFound: 'invalid',
  BlobAlreadyExists: 'exists',
  ExpiredToken: 'denied',
  InvalidToken: 'denied',
  TokenRefreshRequired: 'denied',
  RequestTimeout: 'transient',
  // The SDK corrects its clock from this answer.
  RequestTimeTooSkewed: 'transient',
  BadDigest: 'transient',
  NoSuchUpload: 'transient',
  QuotaExceeded: 'full',
  XMinioAdminBucketQuotaExceeded: 'full',
};

const MEANING_OF_STATUS: Partial<Record<number, Meaning>> = {
  // Some compatible stores refuse a conditional put as they would a conditional read.
  304: 'exists',
  401: 'denied',
  403: 'denied',
  404: 'missing',
  // S3's answer to a conditional put while another is in flight, which may yet fail.
  409: 'transient',
  412: 'exists',
  416: 'pastEnd',
  507: 'full',
};

function meaningOf({ status, code = '' }: Refusal, answer = '', conditional = false): Meaning {
  const known = MEANING_OF_CODE[code] ?? MEANING_OF_STATUS[status ?? 0];
  if (known) return known;
  // Below 300, the answer broke off or held an error after all.
  if (!status || status < 300 || isTransient(status)) return 'transient';
  const refusesCondition = status === 501 || /if-none-match|condition|not.?(implemented|supported)/i.test(answer);
  return conditional && refusesCondition ? 'unconditional' : 'invalid';
}
