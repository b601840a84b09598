import pLimit from 'p-limit';
import { LanceError } from '../../contract/failures.js';
import type { Store } from '../../storage/store.js';
import { withDeletions } from '../deletions.js';
import type { Ids } from '../format/bitmap.js';
import type { Fragment, Segment } from '../format/lance_pb.js';
import { dataPath, importedName, newSegmentUuid, segmentFolder, sidecarFolder } from '../format/paths.js';
import { stagedFragment, stagedSegment, type Staged } from '../staged.js';

const PARALLEL_FILES = 32;
/** A check ahead of a try counts for about as long as the try's own would have until its put. */
const CHECK_LASTS_MS = 250;

type Origin = { from: string; size?: number } | { bytes: Uint8Array };

/**
 * The files that one commit attempt brings into the table.
 *
 * They get names that no other attempt uses. So an attempt that knows that it did not land can delete them, whatever
 * its retries and zombies do at the same time.
 */
export class Imports {
  /** Original name to this attempt's name, so that a rebase copies nothing again. */
  readonly #renamed = new Map<string, unknown>();
  /** A rebase that asks for the same again gets the same record, which is then not encoded again. */
  readonly #deletions = new WeakMap<Ids, ReturnType<typeof withDeletions> & { from: Fragment }>();
  readonly #written = new Set<string>();
  #wanted = new Map<string, Origin>();
  #checkedUntil = 0;

  constructor(readonly store: Store) {}

  /** The record of a staged fragment. Files that it has under a `baseId` are left as they are. */
  fragment(staged: Staged): Fragment {
    const fragment = stagedFragment(staged);
    const files = fragment.files.map((file) => {
      if (file.baseId !== undefined) return file;
      const path = this.#nameFor(file.path, () => importedName(file));
      this.#wanted.set(dataPath({ path }), { from: `${staged.root}/${dataPath(file)}`, size: Number(file.size) });
      this.#wantFolder(staged, sidecarFolder(file), sidecarFolder({ path }));
      return { ...file, path };
    });
    return { ...fragment, files };
  }

  segment(staged: Staged): Segment {
    const original = stagedSegment(staged);
    const segment = { ...original, uuid: this.#nameFor(segmentFolder(original), newSegmentUuid) };
    this.#wantFolder(staged, segmentFolder(original), segmentFolder(segment));
    return segment;
  }

  /** The record of `fragment` with exactly these rows deleted. */
  deletions(fragment: Fragment, offsets: Ids, readVersion: number): Fragment {
    let made = this.#deletions.get(offsets);
    if (made?.from !== fragment) {
      const fresh = withDeletions(fragment, offsets, readVersion);
      const first = this.#nameFor(`${fragment.id}:${Buffer.from(fresh.bytes).toString('latin1')}`, () => fresh);
      made = { ...first, from: fragment, fragment: { ...fragment, deletions: first.fragment.deletions } };
      this.#deletions.set(offsets, made);
    }
    this.file(made.path, made.bytes);
    return made.fragment;
  }

  /** @param path A name that nobody else can choose. */
  readonly file = (path: string, bytes: Uint8Array): void => {
    this.#wanted.set(path, { bytes });
  };

  /** @param from Any immutable file under the table's root. */
  copy(path: string, from: string): void {
    this.#wanted.set(path, { from });
  }

  /** Forgets what the previous try wanted. */
  startTry(): void {
    this.#wanted = new Map();
  }

  /** The paths that this try wants or an earlier one wrote. */
  get paths(): string[] {
    return [...new Set([...this.#written, ...this.#wanted.keys()])];
  }

  /** Checks the files of earlier tries now, so that the next `flush` need not, while other writers can get in first. */
  async checkAhead(): Promise<void> {
    await pLimit(PARALLEL_FILES).map([...this.#written], async (path) => {
      if (!(await this.store.head(path))) this.#written.delete(path);
    });
    this.#checkedUntil = performance.now() + CHECK_LASTS_MS;
  }

  /** Brings in what this try wants. Files of earlier tries are checked: a cleanup of unverified files takes them. */
  async flush(): Promise<void> {
    const limit = pLimit(PARALLEL_FILES);
    const checked = performance.now() < this.#checkedUntil;
    const due = [...this.#wanted].filter(([path]) => !(checked && this.#written.has(path)));
    await allOf(due.map((entry) => limit(() => this.#bring(...entry))));
  }

  /** Gives the files of this try over to the table. */
  keep(): void {
    for (const path of this.#wanted.keys()) this.#written.delete(path);
  }

  /** Deletes every file that was brought in and not kept. */
  discard(): Promise<void> {
    return discardFiles(this.store, [...this.#written]);
  }

  async #bring(path: string, origin: Origin): Promise<void> {
    if (this.#written.has(path) && (await this.store.head(path))) return;
    this.#written.add(path);
    if ('bytes' in origin) return this.store.put(path, origin.bytes);
    const { from, size } = origin;
    const whole = size ? this.store.head(from).then((info) => info?.size === size) : Promise.resolve(true);
    const copied = this.store.copy(from, path);
    await allOf([whole, copied]);
    if (!(await whole) || !(await copied)) {
      const message = `The file ${this.store.uri}/${from} is gone or cut short. Run the job again.`;
      throw new LanceError('JobLost', message);
    }
  }

  #wantFolder({ root, files }: Staged, from: string, to: string): void {
    for (const file of files.filter((path) => path.startsWith(`${from}/`))) {
      this.#wanted.set(to + file.slice(from.length), { from: `${root}/${file}` });
    }
  }

  #nameFor<Name>(original: string, invent: () => Name): Name {
    if (!this.#renamed.has(original)) this.#renamed.set(original, invent());
    return this.#renamed.get(original) as Name;
  }
}

/** Waits for all calls before it throws the first error, so that none creates a file after `discard`. */
export async function allOf(calls: readonly Promise<unknown>[]): Promise<void> {
  for (const outcome of await Promise.allSettled(calls)) if (outcome.status === 'rejected') throw outcome.reason;
}

/** Deletes imported files that no version lists, and on a file system the folders that held only them. */
export async function discardFiles(store: Store, paths: readonly string[]): Promise<void> {
  if (paths.length === 0) return;
  await store.delete(paths);
  if (!store.local) return;
  const folders = new Set(paths.flatMap((path) => /^(_indices|data)\/[^/]+(?=\/)/.exec(path)?.[0] ?? []));
  for (const folder of folders) await store.deleteFolder(folder);
}
