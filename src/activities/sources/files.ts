/** Finds source files and reads them as they were when the job was planned. */
import { unescape as unescaped } from 'node:querystring';
import picomatch from 'picomatch';
import type { Resolver } from '../../catalog/resolver.js';
import { LanceError, messageOf } from '../../contract/failures.js';
import { collect, type ObjectInfo, type Store } from '../../storage/store.js';
import { invalid } from './types.js';

export interface PinnedFile {
  /** A store's URI. */
  root: string;
  path: string;
  size: number;
  etag: string;
}

export class SourceFile {
  readonly name: string;

  constructor(
    readonly pin: PinnedFile,
    private readonly store: Store,
  ) {
    this.name = `${pin.root.replace(/\/$/, '')}/${pin.path}`;
  }

  /** Stops at the end of the file. */
  async read(offset: number, most: number): Promise<Uint8Array> {
    const length = Math.min(most, this.pin.size - offset);
    if (length <= 0) return new Uint8Array(0);
    const bytes = await this.store.get(this.pin.path, { offset, length }).catch(async (error: unknown) => {
      await this.checkUnchanged();
      throw storeFailure(error);
    });
    if (bytes?.length !== length) throw this.#changed();
    return bytes;
  }

  /** Call it after the last read: it vouches for all before it. */
  async checkUnchanged(): Promise<void> {
    const now = await this.store.head(this.pin.path).catch((error: unknown) => {
      throw storeFailure(error);
    });
    if (now?.etag !== this.pin.etag || now.size !== this.pin.size) throw this.#changed();
  }

  /** Throws what a decoder's error means: the store failed, or the file changed, or it is damaged. */
  async explain(format: string, error: unknown): Promise<never> {
    if (error instanceof LanceError) throw error;
    await this.checkUnchanged();
    throw invalid(`${this.name} is not a readable ${format} file: ${messageOf(error)}. Write it again.`, error);
  }

  #changed(): LanceError {
    return invalid(`${this.name} changed or vanished while the job ran. Start the job again once the file is final.`);
  }
}

/** A file, else a folder, else a glob. Listings leave out names that start with `.` or `_`, as Spark's `_SUCCESS`. */
export async function listFiles(uri: string, resolver: Resolver): Promise<SourceFile[]> {
  const pin = (store: Store, { path, size, etag }: ObjectInfo) =>
    new SourceFile({ root: store.uri, path, size, etag }, store);
  const [, scheme = '', rest = ''] = /^([a-z][a-z\d+]*:\/\/[^/]*)?(.*)$/is.exec(uri)!;
  const parts = rest.split('/');
  const storeAt = (depth: number) =>
    resolver.store(scheme + parts.slice(0, depth).join('/') || (depth > 0 ? '/' : '.'));
  const below = (depth: number) => parts.slice(depth).map((part) => (scheme ? unescaped(part) : part));
  const wild = parts.findIndex((part) => /[*?[{]/.test(part));
  // In a URL, `?` would start a query; on a disk it may be part of a name, as brackets may anywhere.
  if (!scheme || !rest.includes('?')) {
    if (!/^\.{0,2}$/.test(parts.at(-1)!)) {
      // The parent of an allowed root is out of bounds. Any other fault shows again below.
      const parent = await storeAt(parts.length - 1).catch(() => undefined);
      const file = await parent?.head(below(parts.length - 1)[0]!);
      if (parent && file) return [pin(parent, file)];
    }
    const folder = await storeAt(parts.length);
    const files = await collect(folder.walk(''));
    if (files.some(({ path }) => /^(_versions|_delta_log)\//.test(path))) {
      throw invalid(
        `${uri} is a table, not a folder of files. Give a Lance table as { table: { uri } }; export others.`,
      );
    }
    const visible = files.filter(({ path }) => !path.split('/').some(isHidden));
    if (visible.length > 0) return sorted(visible).map((file) => pin(folder, file));
  }
  if (wild >= 0) {
    const base = await storeAt(wild);
    const found = await collect(glob(base, '', below(wild).filter(Boolean)));
    const distinct = [...new Map(found.map((file) => [file.path, file])).values()];
    if (distinct.length > 0) return sorted(distinct).map((file) => pin(base, file));
  }
  throw invalid(`No file was found at ${uri}. Give a file, a folder or a glob that the workers can reach.`);
}

/** Visits only folders that can match. A folder that matches the whole pattern stands for its files. */
async function* glob(store: Store, folder: string, [pattern, ...rest]: string[]): AsyncIterable<ObjectInfo> {
  const join = (name: string) => (folder ? `${folder}/${name}` : name);
  if (pattern === undefined || pattern === '**') {
    const matches = picomatch(['**', ...rest].join('/'));
    for await (const file of store.walk(folder)) {
      const path = file.path.slice(folder ? folder.length + 1 : 0);
      if (matches(path) && !path.split('/').some(isHidden)) yield file;
    }
    return;
  }
  const fits = picomatch(pattern, { nonegate: true, noextglob: true });
  const matches = (name: string) => name === pattern || (fits(name) && (!isHidden(name) || isHidden(pattern)));
  for await (const name of store.folders(folder)) if (matches(name)) yield* glob(store, join(name), rest);
  if (rest.length > 0) return;
  const paths = (await collect(store.names(folder))).filter(matches).map(join);
  for (let i = 0; i < paths.length; i += 32) {
    yield* (await Promise.all(paths.slice(i, i + 32).map((path) => store.head(path)))).filter((file) => !!file);
  }
}

/** Keeps a fault of the store from being taken for damage, which is not retried. */
function storeFailure(error: unknown): LanceError {
  return error instanceof LanceError ? error : new LanceError('Internal', messageOf(error), { cause: error });
}

function isHidden(name: string): boolean {
  return /^[._][^=]*$/.test(name);
}

/** `part-2` comes before `part-10`. */
function sorted(files: ObjectInfo[]): ObjectInfo[] {
  const order = new Intl.Collator('en', { numeric: true });
  return files.sort((a, b) => order.compare(a.path, b.path));
}
