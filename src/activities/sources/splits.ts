/** Shares the pieces of all sources out among tasks. */
import type { FragmentSizing } from '../../contract/write.js';
import type { FilePart } from './file-source.js';
import type { Stretch } from './format.js';
import type { SourceSchema } from './schema.js';
import type { TablePart } from './table-source.js';

/** One task's work. It is plain JSON without credentials; `rows` and `bytes` may be estimates. */
export interface SourceSplit {
  label: string;
  rows: number;
  bytes: number;
  slices: { part: Part; skip: number; rows: number }[];
}

export type Part = FilePart | TablePart | { inline: readonly unknown[] };

/** The smallest thing that can be read without reading its neighbours. */
export interface Piece extends Omit<Stretch<unknown>, 'at'> {
  label: string;
  part: Part;
}

export interface Planned {
  columns: SourceSchema;
  pieces: Piece[];
}

const FRAGMENTS_PER_SPLIT = 64;
const PIECES_PER_SPLIT = 512;
/** A task may have to read the rows that it skips, so a piece is cut for its size only so often. */
const MOST_CUTS = 4;

/** What a split aims at. A split is a little smaller than two fragments, so that a low estimate adds no tiny third. */
export function splitSize({ rowsPerFragment, bytesPerFragment }: FragmentSizing): { rows: number; bytes: number } {
  return { rows: FRAGMENTS_PER_SPLIT * rowsPerFragment, bytes: Math.ceil(1.8 * bytesPerFragment) };
}

export function toSplits(pieces: Piece[], sizing: FragmentSizing): SourceSplit[] {
  const most = splitSize(sizing);
  const splits: (SourceSplit & { labels: Set<string> })[] = [];
  for (const { label, part, rows: total, bytes, counted, seekable } of pieces) {
    const cuts = seekable ? Math.ceil(bytes / most.bytes) : Math.min(MOST_CUTS, Math.floor(bytes / most.bytes));
    const share = Math.ceil(total / Math.max(1, cuts));
    for (let skip = 0; skip < total;) {
      let rows = counted ? Math.min(share, total - skip) : total;
      let split = splits.at(-1);
      const full =
        !split ||
        split.slices.length === PIECES_PER_SPLIT ||
        split.rows + (counted ? 1 : rows) > most.rows ||
        split.bytes + (bytes * rows) / total > most.bytes;
      if (full) splits.push((split = { label, rows: 0, bytes: 0, slices: [], labels: new Set() }));
      if (counted) rows = Math.min(rows, most.rows - split!.rows);
      split!.slices.push(
        'inline' in part
          ? { part: { inline: part.inline.slice(skip, skip + rows) }, skip, rows }
          : { part, skip, rows },
      );
      split!.labels.add(label);
      split!.rows += rows;
      split!.bytes += Math.ceil((bytes * rows) / total);
      skip += rows;
    }
  }
  return splits.map(({ labels, ...split }) =>
    labels.size > 1 ? { ...split, label: `${split.label} and ${labels.size - 1} more` } : split,
  );
}
