import { createHash } from 'node:crypto';
import { LanceError } from '../contract/failures.js';
import type { Store } from './store.js';

// Records in staging steer what is committed and deleted, so each carries the digest of its JSON on a first line.

/** `undefined` if there is no such record. */
export async function readJson<T>(store: Store, path: string): Promise<T | undefined> {
  const bytes = await store.get(path);
  if (!bytes) return undefined;
  const text = new TextDecoder().decode(bytes);
  const json = text.slice(text.indexOf('\n') + 1);
  if (!text.startsWith(`${digest(json)}\n`)) {
    throw new LanceError('JobLost', `The record ${store.uri}/${path} is damaged. Run the job again.`);
  }
  return JSON.parse(json) as T;
}

export function writeJson(store: Store, path: string, value: unknown): Promise<void> {
  return store.put(path, encode(value));
}

/** Stores `value` unless another is there already, and returns the one that counts. */
export async function publishJson<T>(store: Store, path: string, value: T): Promise<T> {
  if (await store.putIfAbsent(path, encode(value))) return value;
  const winner = await readJson<T>(store, path);
  if (winner === undefined) throw new LanceError('Unavailable', `${store.uri}/${path} is being written or removed.`);
  return winner;
}

/** 128 bits, safe in a path. */
export function digest(text: string): string {
  return createHash('sha256').update(text).digest().toString('base64url', 0, 16);
}

function encode(value: unknown): Uint8Array {
  const json = JSON.stringify(value);
  return Buffer.from(`${digest(json)}\n${json}`);
}
