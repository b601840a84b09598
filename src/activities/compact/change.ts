// Rebases rewritten groups on the latest version.
import pLimit from 'p-limit';
import type { CompactOptions } from '../../contract/compact.js';
import { LanceError } from '../../contract/failures.js';
import type { JobOptions } from '../../contract/values.js';
import type { Change } from '../../lance/commit/commit.js';
import type { Imports } from '../../lance/commit/imports.js';
import { encodeBitmap, type Ids } from '../../lance/format/bitmap.js';
import { encodeFragment, liveRows } from '../../lance/format/fragment.js';
import type { Fragment, Segment } from '../../lance/format/lance_pb.js';
import { segmentId } from '../../lance/format/paths.js';
import { isRanked, kindOf, readIndices, type Indices, type LiveSegment } from '../../lance/indices.js';
import { REUSE_INDEX, reuseEntry, reuseGroup } from '../../lance/reuse.js';
import { filesStillFit } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { stagedFragment } from '../../lance/staged.js';
import type { Job } from '../job/job.js';
import { sum } from '../job/operation.js';
import { byId } from '../job/runs.js';
import { Remaps } from './remap.js';
import type { RewriteTask, Rewritten } from './rewrite.js';
import { canCarry, canRemap, overlaps } from './routes.js';
import { lostRows, readSources, type Source } from './sources.js';

/** With more of its rows gone, an output is not worth keeping. */
const MOST_LOST_SHARE = 0.9;
const PARALLEL_REMAPS = 2;

export interface RewrittenGroup {
  task: RewriteTask;
  output: Rewritten;
}

export interface Rebased {
  change?: Change;
  /** Each group's position among those given, and its new fragments. */
  landed: { at: number; outputIds: number[] }[];
  neverRemap?: true;
}

/** A group that can land, with the segments that follow its rows. */
interface Landing {
  at: number;
  sources: Source[];
  /** The sources as the latest version has them. */
  present: Fragment[];
  /** As written, and as they are committed. */
  written: Fragment[];
  outputs: Fragment[];
  carried: LiveSegment[];
  remapped: LiveSegment[];
}

/** Lands each group whose sources have at most lost rows since the pin. One instance serves all tries of a commit. */
export class Rewrites {
  readonly #sources = new Map<RewrittenGroup, Promise<Source[] | undefined>>();
  readonly #remaps: Remaps;

  constructor(
    readonly job: Job<JobOptions & CompactOptions>,
    readonly pinned: Snapshot,
    readonly groups: readonly RewrittenGroup[],
  ) {
    this.#remaps = new Remaps(job);
  }

  async rebase(latest: Snapshot, imports: Imports): Promise<Rebased> {
    const indices = await readIndices(this.job.table, latest);
    const landings = await this.#landings(latest, indices, imports);
    if (landings.length === 0) return { landed: [] };

    const gone = new Set(landings.flatMap(({ present }) => present));
    const added = landings.flatMap(({ outputs }) => outputs);
    const fragments = byId([...latest.fragments.filter((each) => !gone.has(each)), ...added]);
    if (sum(fragments, liveRows) !== sum(latest.fragments, liveRows)) {
      throw new LanceError('DamagedTable', 'Nothing was committed, because the compaction would change the row count.');
    }

    const successors = await this.#remapped(landings, imports);
    if (!successors) return { landed: [], neverRemap: true };
    const carry = latest.stableRowIds ? withCoverageMoved : withReuseStep;
    const segments = carry(latest, indices, landings, imports).map((each) => successors.get(each) ?? each);

    const value = {
      groups: landings.map(({ present, outputs }) => ({
        sources: present.map(encodeFragment),
        outputs: outputs.map(encodeFragment),
      })),
      remapped: [...successors].map(([old, { uuid, details, formatVersion, files }]) => ({
        oldUuid: old.uuid,
        newUuid: uuid,
        details,
        formatVersion,
        files,
      })),
    };
    // A reuse step also names an output that has lost all its rows, so its id must not be given out again.
    const writtenIds = landings.flatMap(({ written }) => written.map(({ id }) => id));
    const manifest = { maxFragmentId: Math.max(latest.nextFragmentId - 1, ...writtenIds) };
    return {
      change: { next: latest.with({ manifest, fragments, segments }), operation: { case: 'rewrite', value } },
      landed: landings.map(({ at, outputs }) => ({ at, outputIds: outputs.map(({ id }) => id) })),
    };
  }

  /** The successor of each segment that is remapped, or `undefined` if one of them cannot be. */
  async #remapped(landings: Landing[], imports: Imports): Promise<Map<Segment, Segment> | undefined> {
    const successors = new Map<Segment, Segment>();
    const segments = new Set(landings.flatMap(({ remapped }) => remapped));
    await pLimit(PARALLEL_REMAPS).map(segments, async (live) => {
      const moves = landings.flatMap(({ remapped, sources, written }) =>
        remapped.includes(live) ? { sources, outputId: written[0]!.id } : [],
      );
      const successor = await this.#remaps.apply(live, moves, imports);
      if (successor) successors.set(live.segment, successor);
    });
    return successors.size === segments.size ? successors : undefined;
  }

  async #landings(latest: Snapshot, indices: Indices, imports: Imports): Promise<Landing[]> {
    const { job, pinned } = this;
    if (!filesStillFit(pinned, latest) || latest.stableRowIds !== pinned.stableRowIds) return [];
    const landings: Landing[] = [];
    let nextId = latest.nextFragmentId;
    for (const [at, group] of this.groups.entries()) {
      const { task, output } = group;
      const present = latest.pick(task.fragmentIds);
      const following = this.#followingSegments(latest, indices, task, present);
      if (!following) continue;
      if (!this.#sources.has(group)) this.#sources.set(group, readSources(job.table, pinned, task.fragmentIds));
      const sources = await this.#sources.get(group);
      const lost = sources && (await lostRows(job.table, latest, sources));
      if (!sources || !lost || lost.length > MOST_LOST_SHARE * task.rows) continue;

      const firstId = task.segments?.firstFragmentId ?? nextId;
      const written = output.fragments.map((staged, nth) => ({ ...stagedFragment(staged), id: firstId + nth }));
      if (written.some(({ id }) => latest.fragmentsById.has(id))) continue;
      if (!task.segments) nextId += written.length;
      const imported = output.fragments.map((staged, nth) => ({ ...imports.fragment(staged), id: firstId + nth }));
      landings.push({ at, sources, present, written, outputs: without(lost, imported, latest, imports), ...following });
    }
    return landings;
  }

  /** `undefined` if an index that came or changed meanwhile would lose coverage. */
  #followingSegments(
    latest: Snapshot,
    indices: Indices,
    task: RewriteTask,
    present: Fragment[],
  ): Pick<Landing, 'carried' | 'remapped'> | undefined {
    const { orders = [], remaps = [] } = task.segments ?? {};
    const known = new Set(this.pinned.segments.map(segmentId));
    // A reuse step would also lead the old entries of the other routes' indices to the output.
    const mayCarry = latest.stableRowIds || !task.segments;
    const [carried, remapped]: [LiveSegment[], LiveSegment[]] = [[], []];
    for (const { index, segments, crossing } of overlaps(indices.all, present)) {
      const live = segments[0]!;
      if (orders.some((order) => order.index === index.name)) {
        if (!index.segments.every(({ id }) => known.has(id))) return undefined;
      } else if (crossing || !task.fragmentIds.every((id) => live.coverage.has(id))) return undefined;
      else if (remaps.includes(index.name) && canRemap(latest, indices, live)) remapped.push(live);
      else if (mayCarry && canCarry(latest, indices.all, index, this.job.input)) carried.push(live);
      else return undefined;
    }
    return { carried, remapped };
  }
}

/** The outputs with the rows at these positions deleted. */
function without(lost: Ids, outputs: Fragment[], latest: Snapshot, imports: Imports): Fragment[] {
  let start = 0;
  return outputs.flatMap((fragment) => {
    const [from, to] = [start, (start += fragment.physicalRows)];
    const deleted = lost.filter((row) => row >= from && row < to).map((row) => row - from);
    if (deleted.length === fragment.physicalRows) return [];
    return deleted.length > 0 ? imports.deletions(fragment, deleted, latest.version) : fragment;
  });
}

/**
 * The entries of rows that were left out stay, and would take the places of real rows in ranked answers. Lance masks them
 * only while a bitmap names a fragment that has deletions or is gone, so one source stays in it.
 */
function withCoverageMoved(latest: Snapshot, _indices: Indices, landings: Landing[]): Segment[] {
  const coverage = new Map<Segment, Set<number>>();
  const masked = new Set<LiveSegment>();
  for (const { carried, sources, outputs } of landings) {
    const leavesRows =
      sum(sources, ({ fragment }) => fragment.physicalRows) > sum(outputs, ({ physicalRows }) => physicalRows);
    for (const live of carried) {
      const ids = coverage.get(live.segment) ?? new Set(live.coverage);
      for (const { fragment } of sources) ids.delete(fragment.id);
      for (const { id } of outputs) ids.add(id);
      const isMasked = masked.has(live) || live.coverage.size > live.fragments.length;
      if (leavesRows && !isMasked && isRanked(kindOf(live.segment))) {
        ids.add(sources[0]!.fragment.id);
        masked.add(live);
      }
      coverage.set(live.segment, ids);
    }
  }
  return latest.segments.map((each) =>
    coverage.has(each) ? { ...each, coverage: encodeBitmap(coverage.get(each)!) } : each,
  );
}

/**
 * Like Lance, this leaves the bitmaps to be translated on load. Should the record of the move get lost, the index then
 * loses coverage instead of rows.
 */
function withReuseStep(latest: Snapshot, { reuseSteps }: Indices, landings: Landing[], imports: Imports): Segment[] {
  const groups = landings.flatMap(({ carried, sources, written }) =>
    carried.length > 0 ? reuseGroup(sources, written) : [],
  );
  if (groups.length === 0) return latest.segments;
  const step = { $typeName: 'ReuseHistory.Step', tableVersion: latest.manifest.version, groups } as const;
  const entry = reuseEntry([...reuseSteps, step], latest.version, imports.file);
  return [...latest.segments.filter(({ name }) => name !== REUSE_INDEX), entry];
}
