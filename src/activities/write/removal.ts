import pLimit from 'p-limit';
import type { TableWithBases } from '../../lance/bases.js';
import type { Imports } from '../../lance/commit/imports.js';
import { keepsDeletions, readDeletions } from '../../lance/deletions.js';
import { union, type Ids } from '../../lance/format/bitmap.js';
import { liveRows, sameData } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { findMatches } from '../../lance/matches.js';
import type { Snapshot } from '../../lance/snapshot.js';

export interface Removed {
  /** The fragments that keep rows. */
  kept: Fragment[];
  updated: Fragment[];
  removedIds: number[];
  rows: number;
}

/**
 * Deletes the rows that match a predicate from whichever version a commit meets. Fragments that other writers added,
 * rewrote or restored since they were evaluated are evaluated then, which makes the overwrite serializable.
 */
export class Removal {
  /** Each evaluated fragment as it was then, with its matching live rows. */
  readonly #known = new Map<number, { fragment: Fragment; matches?: Ids }>();
  /** All rows that a fragment loses, kept for the tries that meet it unchanged. */
  readonly #deleted = new WeakMap<Fragment, Ids>();
  /** Fragments evaluated here, beyond those of the tasks. */
  caughtUp = 0;

  constructor(
    readonly table: TableWithBases,
    readonly filter: string,
  ) {}

  learn(fragments: readonly Fragment[], matches: ReadonlyMap<number, Ids>): void {
    for (const fragment of fragments) {
      this.#known.set(fragment.id, { fragment, matches: matches.get(fragment.id) });
    }
  }

  async apply(latest: Snapshot, imports: Imports): Promise<Removed> {
    const limit = pLimit(32);
    const unknown = latest.fragments.filter(({ id }, at) => this.#known.get(id)?.fragment !== latest.fragments[at]);
    const holds = await limit.map(unknown, (fragment) => this.#stillHolds(latest, fragment));
    const stale = unknown.filter((_, at) => !holds[at]);
    this.learn(stale, await findMatches(this.table, latest, stale, this.filter));
    this.caughtUp += stale.length;

    const hit = latest.fragments.filter(({ id }) => this.#known.get(id)?.matches);
    const outcome = new Map<number, Fragment | undefined>();
    let rows = 0;
    await limit.map(
      hit.filter((fragment) => !this.#deleted.has(fragment)),
      async (fragment) => {
        const earlier = await readDeletions(this.table, latest, fragment);
        this.#deleted.set(fragment, union(earlier, this.#known.get(fragment.id)!.matches!));
      },
    );
    for (const fragment of hit) {
      const deleted = this.#deleted.get(fragment)!;
      const remaining = fragment.physicalRows - deleted.length;
      if (remaining === liveRows(fragment)) continue;
      rows += liveRows(fragment) - remaining;
      outcome.set(fragment.id, remaining > 0 ? imports.deletions(fragment, deleted, latest.version) : undefined);
    }
    return {
      kept: latest.fragments.flatMap((fragment) =>
        outcome.has(fragment.id) ? (outcome.get(fragment.id) ?? []) : fragment,
      ),
      updated: hit.flatMap(({ id }) => outcome.get(id) ?? []),
      removedIds: hit.map(({ id }) => id).filter((id) => outcome.has(id) && !outcome.get(id)),
      rows,
    };
  }

  /** What was found still holds if the fragment has only lost rows since. */
  async #stillHolds(latest: Snapshot, now: Fragment): Promise<boolean> {
    const known = this.#known.get(now.id);
    return (
      known !== undefined && sameData(known.fragment, now) && keepsDeletions(this.table, latest, known.fragment, now)
    );
  }
}
