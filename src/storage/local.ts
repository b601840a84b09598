import { randomUUID } from 'node:crypto';
import type { Dirent } from 'node:fs';
import * as fs from 'node:fs/promises';
import { dirname, join, posix } from 'node:path';
import { LanceError, type FailureType } from '../contract/failures.js';
import { proveConditionalPut } from './proof.js';
import { containedPath, type ByteRange, type ObjectInfo, type Store } from './store.js';

const FAILURE_OF_CODE: Record<string, FailureType> = {
  EACCES: 'PermissionDenied',
  EPERM: 'PermissionDenied',
  EROFS: 'PermissionDenied',
  ENOSPC: 'StorageFull',
  EDQUOT: 'StorageFull',
  ENOTDIR: 'InvalidInput',
  ENAMETOOLONG: 'InvalidInput',
  ENOTSUP: 'UnsupportedTable',
};

/** A folder on a file system that has hard links. */
export class LocalStore implements Store {
  readonly local = true;

  /**
   * @param uri An absolute path.
   * @param confine Throws for a path that must not be touched.
   */
  constructor(
    readonly uri: string,
    private readonly confine?: (path: string) => void,
  ) {}

  lanceOptions(): Promise<Record<string, string>> {
    return Promise.resolve({});
  }

  child(folder: string): Store {
    return new LocalStore(this.#resolve(folder), this.confine);
  }

  async proveConditionalPut(scratchFolder: string): Promise<void> {
    const stats = await unlessMissing(fs.stat(this.uri));
    await proveConditionalPut(this, scratchFolder, stats && `device ${stats.dev}`);
  }

  renewLapsedCredentials(): Promise<boolean> {
    return Promise.resolve(false);
  }

  get(path: string, range?: ByteRange): Promise<Uint8Array | undefined> {
    const file = this.#resolve(path);
    return unlessMissing(range ? readRange(file, range) : fs.readFile(file));
  }

  async head(path: string): Promise<ObjectInfo | undefined> {
    const stats = await unlessMissing(fs.stat(this.#resolve(path)));
    if (!stats?.isFile()) return undefined;
    return { path, size: stats.size, modifiedMs: stats.mtimeMs, etag: `${stats.size}-${stats.mtimeMs}` };
  }

  async *names(folder: string): AsyncIterable<string> {
    for (const entry of await this.#entries(folder)) if (!entry.isDirectory()) yield entry.name;
  }

  async *folders(folder: string): AsyncIterable<string> {
    for (const entry of await this.#entries(folder)) if (entry.isDirectory()) yield entry.name;
  }

  /** Links to folders are not followed, so a walk never leaves the root. */
  async *walk(folder: string): AsyncIterable<ObjectInfo> {
    for (const entry of await this.#entries(folder)) {
      const path = posix.join(folder, entry.name);
      if (entry.isDirectory()) yield* this.walk(path);
      else {
        const info = await this.head(path);
        if (info) yield info;
      }
    }
  }

  put(path: string, bytes: Uint8Array): Promise<void> {
    return this.#publish(path, bytes, fs.rename);
  }

  /** `link` refuses an existing name and shows the file whole; `rename` would overwrite, `open('wx')` show a part. */
  putIfAbsent(path: string, bytes: Uint8Array): Promise<boolean> {
    return this.#publish(path, bytes, (temporary, file) =>
      fs.link(temporary, file).then(
        () => true,
        (error: unknown) => (codeOf(error) === 'EEXIST' ? false : classify(error)),
      ),
    );
  }

  /** A hard link keeps the old modification time, by which cleanup would take the file for garbage. */
  async copy(from: string, to: string): Promise<boolean> {
    const [source, target] = [this.#resolve(from), this.#resolve(to)];
    const link = async (): Promise<boolean> => {
      const now = new Date();
      await fs.utimes(source, now, now);
      await fs.mkdir(dirname(target), { recursive: true });
      await fs.link(source, target);
      await Promise.all([sync(target), sync(dirname(target))]);
      return true;
    };
    return (await unlessMissing(link())) ?? false;
  }

  async delete(paths: readonly string[]): Promise<void> {
    await Promise.all(paths.map((path) => unlessMissing(fs.unlink(this.#resolve(path)))));
  }

  async deleteFolder(folder: string): Promise<void> {
    await fs.rm(this.#resolve(folder), { recursive: true, force: true, maxRetries: 3 }).catch(classify);
  }

  #resolve(path: string): string {
    const file = join(this.uri, containedPath(path));
    this.confine?.(file);
    return file;
  }

  async #entries(folder: string): Promise<Dirent[]> {
    return (await unlessMissing(fs.readdir(this.#resolve(folder), { withFileTypes: true }))) ?? [];
  }

  async #publish<T>(
    path: string,
    bytes: Uint8Array,
    name: (temporary: string, file: string) => Promise<T>,
  ): Promise<T> {
    const file = this.#resolve(path);
    // Lance's cleanup collects `.tmp*` names that a crash leaves in `_versions`.
    const temporary = join(dirname(file), `.tmp${randomUUID()}`);
    try {
      await fs.mkdir(dirname(file), { recursive: true });
      await fs.writeFile(temporary, bytes, { flush: true });
      const outcome = await name(temporary, file);
      await sync(dirname(file));
      return outcome;
    } catch (error) {
      return classify(error);
    } finally {
      await fs.unlink(temporary).catch(() => undefined);
    }
  }
}

async function readRange(file: string, { offset, length }: ByteRange): Promise<Uint8Array> {
  const handle = await fs.open(file);
  try {
    const { buffer, bytesRead } = await handle.read(Buffer.allocUnsafeSlow(length), 0, length, offset);
    return buffer.subarray(0, bytesRead);
  } finally {
    await handle.close();
  }
}

/** Writes a file, or a folder's entries, through to the disk. */
export async function sync(path: string): Promise<void> {
  const handle = await fs.open(path);
  await handle.sync().finally(() => handle.close());
}

function unlessMissing<T>(call: Promise<T>): Promise<T | undefined> {
  return call.catch((error: unknown) =>
    ['ENOENT', 'ENOTDIR', 'EISDIR'].includes(codeOf(error)) ? undefined : classify(error),
  );
}

function codeOf(error: unknown): string {
  return (error as NodeJS.ErrnoException).code ?? '';
}

/** Throws an error of the file system as the failure that it stands for. */
export function classify(error: unknown): never {
  const type = FAILURE_OF_CODE[codeOf(error)];
  throw type ? new LanceError(type, (error as Error).message, { cause: error }) : error;
}
