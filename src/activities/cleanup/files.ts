// Which stored files a version needs.
import type { Fragment } from '../../lance/format/lance_pb.js';
import { dataPath, deletionPath, segmentFolder, transactionPath, VERSIONS } from '../../lance/format/paths.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { collect, type Store } from '../../storage/store.js';

/** The folders that hold what manifests list. */
export const FILE_FOLDERS = ['data', '_deletions', '_indices', '_transactions'];

/**
 * A set of what versions list: files, and the folders of index segments.
 *
 * Entries count by their last name, whatever base path they lie under. Lance's names are random, so this costs nothing,
 * and it holds however a branch or a base path spells the table's location.
 */
export class Listed {
  readonly #names: Set<string>;
  /** Neighbouring versions share most of their fragments. */
  readonly #seen = new WeakSet<Fragment>();

  constructor(names: Iterable<string> = []) {
    this.#names = new Set(names);
  }

  get names(): string[] {
    return [...this.#names];
  }

  add({ manifest, fragments, segments }: Snapshot): this {
    const paths = segments.map(segmentFolder);
    if (manifest.transactionFile) paths.push(transactionPath(manifest.transactionFile));
    for (const fragment of fragments.filter((each) => !this.#seen.has(each))) {
      this.#seen.add(fragment);
      paths.push(...fragment.files.map(dataPath));
      if (fragment.deletions) paths.push(deletionPath(fragment.id, fragment.deletions));
    }
    for (const path of paths) this.#names.add(path.slice(path.lastIndexOf('/') + 1));
    return this;
  }

  /** Whether the stored file is listed, lies in a listed segment, or is a blob sidecar of a listed data file. */
  covers(path: string): boolean {
    const parts = path.split('/');
    if (parts[0] === '_indices') return this.#names.has(parts[1]!);
    return this.#names.has(path.endsWith('.blob') ? `${parts.at(-2)}.lance` : parts.at(-1)!);
  }
}

/** Whether Lance writes files of this form. Anything else in the table's folders is somebody else's. */
export function isLanceFile(path: string): boolean {
  return /^(data\/[^/]+(\.lance|\/[^/]+\.blob)|_deletions\/[^/]+\.(arrow|bin)|_transactions\/[^/]+\.txn|_indices\/[\da-f-]{36}\/.+|_versions\/\.tmp[^/]*)$/.test(
    path,
  );
}

/** Where a removed version's manifest waits until its files are gone, if the disk has no room for a list of them. */
export function setAsidePath(version: number): string {
  return `${VERSIONS}/.tmp-v${version}`;
}

export async function versionsSetAside(store: Store): Promise<number[]> {
  const names = store.local ? await collect(store.names(VERSIONS)) : [];
  return names.flatMap((name) => /^\.tmp-v(\d+)$/.exec(name)?.[1] ?? []).map(Number);
}
