import { createHash } from 'node:crypto';
import pLimit from 'p-limit';
import { LanceError } from '../contract/failures.js';
import type { ByteRange, ObjectInfo } from './store.js';

/** A vendor's client for one bucket. Each call is one attempt, takes whole keys, and throws the vendor's errors. */
export interface Bucket {
  /** The service's address, or `''` for the vendor's default. */
  readonly endpoint: string;
  /** The most keys that `delete` takes. */
  readonly deleteLimit: number;
  get(key: string, range?: ByteRange): Promise<Uint8Array>;
  head(key: string): Promise<ObjectInfo>;
  /** With a `delimiter`, one level; without, every level. */
  list(query: { prefix: string; delimiter?: '/'; token?: string }): Promise<Page>;
  put(key: string, bytes: Uint8Array, condition?: 'ifAbsent'): Promise<unknown>;
  copy(from: string, to: string): Promise<unknown>;
  /** Reports each key that is gone, also when it then throws for others. */
  delete(keys: string[], gone: (key: string) => void): Promise<unknown>;
  /** Where folders exist by themselves: removes one that is empty, and never an object of that name. */
  removeFolder?(key: string): Promise<unknown>;
  /** What the service answered, read from an error that another method threw. */
  refusal(error: unknown): Refusal;
}

export interface Page {
  objects: ObjectInfo[];
  /** Whole prefixes, ending in the delimiter. */
  folders: string[];
  /** The keys of folders that exist by themselves, parents first. */
  realFolders?: string[];
  next?: string;
}

export interface Refusal {
  /** Missing if no answer came. */
  status?: number;
  /** The vendor's name for the error. */
  code?: string;
  retryAfter?: string;
}

const PARALLEL_REQUESTS = 16;

/** Rejects only once no call is in flight, so that a retry does not race them. */
export async function inParallel<T, R>(items: T[], call: (item: T, index: number) => Promise<R>): Promise<R[]> {
  const limit = pLimit({ concurrency: PARALLEL_REQUESTS, rejectOnClear: true });
  const calls = items.map((item, index) => limit(call, item, index));
  try {
    return await Promise.all(calls);
  } finally {
    limit.clearQueue();
    await Promise.allSettled(calls);
  }
}

/** Awaits the import of an optional peer dependency. */
export function sdk<Module>(loading: Promise<Module>, install: string): Promise<Module> {
  return loading.catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw new LanceError('InvalidInput', `This store needs its vendor's SDK on the worker: npm install ${install}`);
  });
}

/** The checksum with which a service refuses a body that was damaged on the way. */
export function md5(body: string | Uint8Array): string {
  return createHash('md5').update(body).digest('base64');
}
