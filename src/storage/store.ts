import { LanceError } from '../contract/failures.js';

export interface ObjectInfo {
  /** Relative to the store's root. */
  path: string;
  size: number;
  modifiedMs: number;
  /** Changes whenever the content does. */
  etag: string;
}

export interface ByteRange {
  offset: number;
  length: number;
}

/**
 * The objects under one root: a table, or a folder of source files.
 *
 * Paths are relative, joined by `/`, and never percent-encoded; a folder has no trailing `/`, and `''` is the root.
 * Failures that can be classified are thrown as `LanceError`.
 */
export interface Store {
  /** The root in one canonical spelling that LanceDB accepts: an absolute path, or a URL with encoded segments. */
  readonly uri: string;
  /** Whether the root is on a file system. If not, listings come in ascending order of path. */
  readonly local: boolean;
  /** The storage options that take LanceDB to the same place as the same identity. They hold secrets. */
  lanceOptions(): Promise<Record<string, string>>;
  /** The store rooted at a folder of this one. */
  child(folder: string): Store;
  /**
   * Throws `UnsupportedTable` unless the store honours `putIfAbsent`, tried on a scratch object in the folder. Success
   * is remembered for the bucket or device.
   */
  proveConditionalPut(scratchFolder: string): Promise<void>;
  /** Whether credentials that `lanceOptions()` gave have lapsed and new ones work, so that a retry may help. */
  renewLapsedCredentials(): Promise<boolean>;

  /** `undefined` if there is no such object. */
  get(path: string, range?: ByteRange): Promise<Uint8Array | undefined>;
  head(path: string): Promise<ObjectInfo | undefined>;
  /** Names of the objects directly in a folder, fetched page by page as they are consumed. */
  names(folder: string): AsyncIterable<string>;
  /** Names of the folders directly in a folder. */
  folders(folder: string): AsyncIterable<string>;
  /** Every object below a folder, at any depth. */
  walk(folder: string): AsyncIterable<ObjectInfo>;

  /** Durably creates or replaces an object. Readers see all of it or none. */
  put(path: string, bytes: Uint8Array): Promise<void>;
  /**
   * Durably creates an object unless it exists; of racing calls exactly one gets `true`. After `false` or an error the
   * object may still be this call's, because a reply can be lost: callers that care read it back.
   */
  putIfAbsent(path: string, bytes: Uint8Array): Promise<boolean>;
  /** Durably copies an immutable object to a new name with a fresh modification time. `false` if `from` is missing. */
  copy(from: string, to: string): Promise<boolean>;
  /** Missing objects are no error. */
  delete(paths: readonly string[]): Promise<void>;
  /** Deletes everything below a folder. */
  deleteFolder(folder: string): Promise<void>;
}

/** Returns `path` if it stays under the root that it is relative to. Paths come from manifests, which anyone writes. */
export function containedPath(path: string): string {
  if (path !== '' && path.split('/').some((part) => part === '' || part === '.' || part === '..' || /\0/.test(part))) {
    throw new LanceError('DamagedTable', `The path ${JSON.stringify(path)} does not stay inside its folder.`);
  }
  return path;
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export async function isEmpty(items: AsyncIterable<unknown>): Promise<boolean> {
  return (await items[Symbol.asyncIterator]().next()).done === true;
}
