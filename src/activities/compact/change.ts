// Rebases rewritten groups on the latest version.
import pLimit from 'p-limit';
import type { CompactOptions } from '../../contract/compact.js';
import { LanceError } from '../../contract/failures.js';
import type { TableWithBases } from '../../lance/bases.js';
import type { Change } from '../../lance/commit/commit.js';
import type { Imports } from '../../lance/commit/imports.js';
import { readDeletions } from '../../lance/deletions.js';
import { difference, encodeBitmap, type Ids } from '../../lance/format/bitmap.js';
import { encodeFragment, liveRows, sameData, sameDeletions } from '../../lance/format/fragment.js';
import type { Fragment, ReuseHistory_Group, Segment } from '../../lance/format/lance_pb.js';
import { segmentId } from '../../lance/format/paths.js';
import { readIndices, type Index, type LiveSegment } from '../../lance/indices.js';
import { REUSE_INDEX, reuseEntry, reuseGroup } from '../../lance/reuse.js';
import { filesStillFit } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { stagedFragment } from '../../lance/staged.js';
import { sum } from '../job/operation.js';
import { byId } from '../job/runs.js';
import type { RewriteTask, Rewritten } from './rewrite.js';
import { canCarry, overlaps } from './routes.js';

export interface RewrittenGroup {
  task: RewriteTask;
  output: Rewritten;
}

export interface Landed {
  /** The group's position among those given. */
  at: number;
  outputIds: number[];
}

interface Source {
  fragment: Fragment;
  /** The rows that the rewrite left out. */
  deleted: Ids;
}

/** Lands each group whose sources have at most lost rows since the pin. */
export class Rewrites {
  /** Kept across tries; a cleanup could also take these files meanwhile. */
  readonly #sources = new Map<RewrittenGroup, Promise<Source[] | undefined>>();

  constructor(
    readonly table: TableWithBases,
    readonly pinned: Snapshot,
    readonly groups: readonly RewrittenGroup[],
    readonly options: CompactOptions,
  ) {}

  async rebase(latest: Snapshot, imports: Imports): Promise<{ change?: Change; landed: Landed[] }> {
    const fits = filesStillFit(this.pinned, latest) && latest.stableRowIds === this.pinned.stableRowIds;
    const { all, reuseSteps } = await readIndices(this.table, latest);
    const landed: Landed[] = [];
    const swaps: { sources: Fragment[]; outputs: Fragment[] }[] = [];
    const moves: ReuseHistory_Group[] = [];
    const coverage = new Map<Segment, Set<number>>();
    let nextId = latest.nextFragmentId;

    for (const [at, group] of fits ? this.groups.entries() : []) {
      const { task, output } = group;
      const present = latest.pick(task.fragmentIds);
      const carried = this.#carriedSegments(latest, all, group, present);
      const sources = carried && (await this.#sourcesOf(group));
      const lost = sources && (await this.#lostRows(latest, sources));
      // With most of its rows gone, the output is not worth keeping.
      if (!carried || !sources || !lost || present.length === 0 || lost.length > task.rows * 0.9) continue;
      const firstId = task.segments?.firstFragmentId ?? nextId;
      if (task.segments && output.fragments.some((_, nth) => latest.fragmentsById.has(firstId + nth))) continue;
      if (!task.segments) nextId += output.fragments.length;

      let start = 0;
      const whole = output.fragments.map((staged, nth) => ({ ...stagedFragment(staged), id: firstId + nth }));
      const outputs = whole.flatMap(({ id, physicalRows }, nth) => {
        const [from, to] = [start, (start += physicalRows)];
        const deleted = lost.filter((row) => row >= from && row < to).map((row) => row - from);
        if (deleted.length === physicalRows) return [];
        const fragment = { ...imports.fragment(output.fragments[nth]!), id };
        return deleted.length > 0 ? imports.deletions(fragment, deleted, latest.version) : fragment;
      });
      if (!latest.stableRowIds && carried.length > 0) moves.push(reuseGroup(sources, whole));
      for (const live of latest.stableRowIds ? carried : []) {
        const ids = coverage.get(live.segment) ?? new Set(live.coverage);
        for (const id of task.fragmentIds) ids.delete(id);
        for (const { id } of outputs) ids.add(id);
        coverage.set(live.segment, ids);
      }
      swaps.push({ sources: present, outputs });
      landed.push({ at, outputIds: outputs.map(({ id }) => id) });
    }
    if (landed.length === 0) return { landed };

    // Like Lance, this leaves the bitmaps to be translated on load. Should the record of the move get lost, the index
    // then loses coverage instead of rows.
    let segments = latest.segments.map((each) =>
      coverage.has(each) ? { ...each, coverage: encodeBitmap(coverage.get(each)!) } : each,
    );
    if (moves.length > 0) {
      const step = { $typeName: 'ReuseHistory.Step', tableVersion: latest.manifest.version, groups: moves } as const;
      const entry = reuseEntry([...reuseSteps, step], latest.version, imports.file);
      segments = [...segments.filter(({ name }) => name !== REUSE_INDEX), entry];
    }
    const gone = new Set(swaps.flatMap(({ sources }) => sources));
    const fragments = byId([
      ...latest.fragments.filter((each) => !gone.has(each)),
      ...swaps.flatMap(({ outputs }) => outputs),
    ]);
    if (sum(fragments, liveRows) !== sum(latest.fragments, liveRows)) {
      throw new LanceError('DamagedTable', 'Nothing was committed, because the compaction would change the row count.');
    }
    const groups = swaps.map(({ sources, outputs }) => ({
      sources: sources.map(encodeFragment),
      outputs: outputs.map(encodeFragment),
    }));
    const next = latest.with({ fragments, segments, manifest: { maxFragmentId: nextId - 1 } });
    return { change: { next, operation: { case: 'rewrite', value: { groups } } }, landed };
  }

  /** The segments that follow the group's rows; `undefined` if an index that came meanwhile would lose coverage. */
  #carriedSegments(
    latest: Snapshot,
    all: Index[],
    { task }: RewrittenGroup,
    present: Fragment[],
  ): LiveSegment[] | undefined {
    const orders = task.segments?.orders ?? [];
    const known = new Set(this.pinned.segments.map(segmentId));
    const carried: LiveSegment[] = [];
    for (const { index, segments, crossing } of overlaps(all, present)) {
      if (orders.some((order) => order.index === index.name)) {
        if (index.segments.every(({ id }) => known.has(id))) continue;
        return undefined;
      }
      // A reuse step would also lead the old entries of the rebuilt indices to the output.
      const mixesRoutes = !latest.stableRowIds && orders.length > 0;
      const whole = !crossing && task.fragmentIds.every((id) => segments[0]!.coverage.has(id));
      if (mixesRoutes || !whole || !canCarry(latest, all, index, this.options)) return undefined;
      carried.push(segments[0]!);
    }
    return carried;
  }

  #sourcesOf(group: RewrittenGroup): Promise<Source[] | undefined> {
    const read = async (fragment: Fragment): Promise<Source> => ({
      fragment,
      deleted: await readDeletions(this.table, this.pinned, fragment),
    });
    if (!this.#sources.has(group)) {
      const sources = pLimit(32).map(this.pinned.pick(group.task.fragmentIds), read);
      const cleanedUp = (error: unknown): undefined => {
        if (!(error instanceof LanceError && error.type === 'DamagedTable')) throw error;
      };
      this.#sources.set(group, sources.catch(cleanedUp));
    }
    return this.#sources.get(group)!;
  }

  /**
   * The positions in the output of the rows that left the sources since the pin: deleted, updated, or moved by another
   * compaction. `undefined` if a source changed in any other way.
   */
  async #lostRows(latest: Snapshot, sources: Source[]): Promise<Ids | undefined> {
    const lost: number[] = [];
    let start = 0;
    for (const { fragment, deleted } of sources) {
      const now = latest.fragmentsById.get(fragment.id);
      if (!now) for (let row = 0; row < liveRows(fragment); row++) lost.push(start + row);
      else if (!sameData(fragment, now)) return undefined;
      else if (!sameDeletions(fragment, now)) {
        const deletedNow = await readDeletions(this.table, latest, now);
        if (difference(deleted, deletedNow).length > 0) return undefined;
        let skipped = 0;
        for (const offset of difference(deletedNow, deleted)) {
          while (skipped < deleted.length && deleted[skipped]! < offset) skipped++;
          lost.push(start + offset - skipped);
        }
      }
      start += liveRows(fragment);
    }
    return Uint32Array.from(lost);
  }
}
