import { isDeepStrictEqual } from 'node:util';
import { LanceError } from '../../contract/failures.js';
import type { TableWithBases } from '../../lance/bases.js';
import { sameData, sameDeletions } from '../../lance/format/fragment.js';
import { findMatches } from '../../lance/matches.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { latestName, operationOf, readVersion, type StoredVersion } from '../../lance/versions.js';

/** Watches that no row matching a filter changes after the version that new rows were computed from. */
export class ReadVersionGuard {
  #checked: Snapshot | undefined;

  constructor(
    readonly table: TableWithBases,
    readonly filter: string,
    readonly version: number,
  ) {}

  /** Throws `Conflict` if matching rows were added, changed or deleted up to `latest`, or if that cannot be told. */
  async check(latest: Snapshot): Promise<void> {
    if (this.version > latest.version) {
      throw new LanceError(
        'InvalidInput',
        `readVersion is ${this.version}, but the latest version is ${latest.version}.`,
      );
    }
    let before = (this.#checked ??= (await this.#read(this.version)).snapshot);
    // Compaction moves rows without changing them, which only the versions in between can tell from a change.
    if (await this.#differ(before, latest)) {
      while (before.version < latest.version) {
        const stored = await this.#read(before.version + 1);
        const { snapshot } = stored;
        if (operationOf(stored) !== 'rewrite' && (await this.#differ(before, snapshot))) {
          throw this.#conflict(`Rows that match the predicate changed in version ${snapshot.version}`);
        }
        before = snapshot;
      }
    }
    this.#checked = latest;
  }

  /** Whether the matching rows are not the very same rows, at the same addresses, in both. */
  async #differ(before: Snapshot, after: Snapshot): Promise<boolean> {
    const matchesOnlyIn = (one: Snapshot, other: Snapshot) => {
      const changed = one.fragments.filter((fragment) => {
        const counterpart = other.fragmentsById.get(fragment.id);
        return !counterpart || !sameData(fragment, counterpart) || !sameDeletions(fragment, counterpart);
      });
      return findMatches(this.table, one, changed, this.filter).catch((error: unknown) => {
        const cleaned = error instanceof LanceError && error.type === 'DamagedTable';
        throw cleaned ? this.#conflict(`Files of version ${one.version} were cleaned up`) : error;
      });
    };
    const [was, is] = await Promise.all([matchesOnlyIn(before, after), matchesOnlyIn(after, before)]);
    return (
      was.size !== is.size ||
      [...was].some(
        ([id, offsets]) =>
          !isDeepStrictEqual(offsets, is.get(id)) ||
          !sameData(before.fragmentsById.get(id)!, after.fragmentsById.get(id)!),
      )
    );
  }

  async #read(version: number): Promise<StoredVersion> {
    const name = await latestName(this.table);
    const stored = name && (await readVersion(this.table, { ...name, version }));
    if (!stored) throw this.#conflict(`Version ${version} was cleaned up, so changes cannot be ruled out`);
    return stored;
  }

  #conflict(what: string): LanceError {
    return new LanceError(
      'Conflict',
      `${what} (readVersion is ${this.version}). Nothing was committed. Compute the rows again from the latest version.`,
    );
  }
}
