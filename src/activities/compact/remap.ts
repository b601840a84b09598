// Moves a segment's entries to the rewritten fragments by changing its row addresses and nothing else. That costs a
// small part of indexing the rows again, and leaves no work to later readers.
import { MB } from '../../contract/values.js';
import { changeAddresses } from '../../lance/address-column.js';
import type { Imports } from '../../lance/commit/imports.js';
import { countBelow, encodeBitmap, type Ids } from '../../lance/format/bitmap.js';
import type { Segment } from '../../lance/format/lance_pb.js';
import { newSegmentUuid, segmentFolder } from '../../lance/format/paths.js';
import { kindOf, type LiveSegment } from '../../lance/indices.js';
import type { Job } from '../job/job.js';
import { uniqueName } from '../job/staging.js';
import type { Source } from './sources.js';

/** A file with addresses is held in memory a few times over. */
const MOST_FILE_BYTES = 128 * MB;

/** The segment formats in which one column of these files is known to be the only place with row addresses. */
const LAYOUTS = {
  btree: { versions: [0], addresses: /^page_data\.lance$/, column: 'ids', others: /^page_lookup\.lance$/ },
  fts: {
    versions: [1, 2],
    addresses: /^part_\d+_docs\.lance$/,
    column: '_rowid',
    others: /^(metadata|part_\d+_(tokens|invert))\.lance$/,
  },
  vector: { versions: [1, 2], addresses: /^auxiliary\.idx$/, column: '_rowid', others: /^index\.idx$/ },
};

/** A group's sources, and the fragment that holds their live rows in order. */
export interface Move {
  sources: readonly Source[];
  outputId: number;
}

export function isRemappable(segment: Segment): boolean {
  return layoutOf(segment) !== undefined;
}

/** Remaps segments for the tries of one commit, each once for the same moves. */
export class Remaps {
  readonly #done = new Map<string, Promise<Remapped | undefined>>();

  constructor(readonly job: Job) {}

  /** The segment to list in place of `live`, or `undefined` if its files turn out to have another layout. */
  async apply(live: LiveSegment, moves: readonly Move[], imports: Imports): Promise<Segment | undefined> {
    const key = [live.id, ...moves.map(({ outputId }) => outputId)].join();
    if (!this.#done.has(key)) this.#done.set(key, this.#remap(live.segment, moves));
    const remapped = await this.#done.get(key);
    if (!remapped) return undefined;
    const coverage = new Set(live.coverage);
    for (const { sources, outputId } of moves) {
      // The entries of rows that were left out keep their addresses. Lance masks them by the gone fragment's id.
      for (const { fragment, deleted } of sources) if (deleted.length === 0) coverage.delete(fragment.id);
      coverage.add(outputId);
    }
    const { uuid, files } = remapped;
    for (const { path, from } of files) imports.copy(`${segmentFolder({ uuid })}/${path}`, from);
    return {
      ...live.segment,
      uuid,
      coverage: encodeBitmap(coverage),
      files: files.map(({ path, size }) => ({ $typeName: 'SegmentFile', path, size })),
    };
  }

  async #remap(segment: Segment, moves: readonly Move[]): Promise<Remapped | undefined> {
    const { table, staging } = this.job;
    const layout = layoutOf(segment)!;
    const files: Remapped['files'] = [];
    for (const { path, size } of segment.files) {
      const original = `${segmentFolder(segment)}/${path}`;
      if (!layout.addresses.test(path)) {
        files.push({ path, size, from: original });
        continue;
      }
      const bytes = await table.store.get(original);
      const changed = bytes && (await changeAddresses(table, bytes, layout.column, (halves) => move(halves, moves)));
      if (!changed) return undefined;
      const from = `${staging.folder}/remapped-${uniqueName()}`;
      await table.store.put(from, changed);
      files.push({ path, size: BigInt(changed.length), from });
    }
    return { uuid: newSegmentUuid(), files };
  }
}

interface Remapped {
  uuid: Segment['uuid'];
  files: { path: string; size: bigint; from: string }[];
}

function layoutOf(segment: Segment): (typeof LAYOUTS)[keyof typeof LAYOUTS] | undefined {
  const kind = kindOf(segment);
  const layout = kind?.vector
    ? LAYOUTS.vector
    : kind?.type === 'btree' || kind?.type === 'fts'
      ? LAYOUTS[kind.type]
      : undefined;
  const { files, baseId, formatVersion = -1, carriedFieldIds } = segment;
  const known =
    layout?.versions.includes(formatVersion) &&
    baseId === undefined &&
    carriedFieldIds.length === 0 &&
    files.some(({ path }) => layout.addresses.test(path)) &&
    files.every(({ path, size }) => (layout.addresses.test(path) ? size <= MOST_FILE_BYTES : layout.others.test(path)));
  return known ? layout : undefined;
}

/** @param halves Row addresses as pairs of offset and fragment id. */
function move(halves: Uint32Array, moves: readonly Move[]): void {
  const targets = new Map<number, { outputId: number; start: number; deleted: Ids }>();
  for (const { sources, outputId } of moves) {
    let start = 0;
    for (const { fragment, deleted } of sources) {
      targets.set(fragment.id, { outputId, start, deleted });
      start += fragment.physicalRows - deleted.length;
    }
  }
  for (let at = 0; at < halves.length; at += 2) {
    const target = targets.get(halves[at + 1]!);
    if (!target) continue;
    const offset = halves[at]!;
    const deletedBefore = countBelow(target.deleted, offset);
    if (target.deleted[deletedBefore] === offset) continue;
    halves[at] = target.start + offset - deletedBefore;
    halves[at + 1] = target.outputId;
  }
}
