// Reads rows of pinned fragments a window at a time. Lance reads far ahead of an open scan, and a view's credentials
// can expire, so no scan or view stays open while the consumer works.
import type * as lancedb from '@lancedb/lancedb';
import { LanceError } from '../../contract/failures.js';
import { MB } from '../../contract/values.js';
import { fileBytes } from '../../lance/format/fragment.js';
import { withInlineBlobs } from '../../lance/schema.js';
import { readView, type ViewSpec } from '../../lance/view.js';
import { sum } from '../job/operation.js';
import { blobPaths, withBlobs } from './blobs.js';
import { sizeOfRows, type ColumnChunk } from './columns.js';
import { runQuery, schemaOf } from './decode.js';

const WINDOW = { bytes: 16 * MB, rows: 131_072, firstRows: 4096 };

/** Row ids, or a stretch of the view's live rows. */
export type Selection = BigUint64Array | { skip: number; rows: number };

export interface RowsChunk extends ColumnChunk {
  rowIds: BigUint64Array;
}

/** @param select Column names, whose blobs come as bytes; or SQL by the name of its result. */
export async function* readRows(
  spec: ViewSpec,
  selection: Selection,
  select: string[] | Map<string, string>,
): AsyncGenerator<RowsChunk> {
  const shown = { ...spec, snapshot: withInlineBlobs(spec.snapshot) };
  const inView = <T>(work: (lance: lancedb.Table) => Promise<T>) => readView(shown, ({ lance }) => work(lance));
  const { fragments = [] } = spec;
  const storedRowBytes = sum(fragments, fileBytes) / sum(fragments, ({ physicalRows }) => physicalRows) || 0;
  const rowsIn = (rowBytes: number) => Math.min(WINDOW.rows, Math.ceil(WINDOW.bytes / Math.max(rowBytes, 1)));
  const total = 'skip' in selection ? selection.rows : selection.length;

  for (let start = 0, step = Math.min(WINDOW.firstRows, rowsIn(storedRowBytes)); start < total;) {
    const count = Math.min(step, total - start);
    const { blobs, chunks } = await inView(async (lance) => {
      const query =
        'skip' in selection
          ? lance
              .query()
              .offset(selection.skip + start)
              .limit(count)
          : lance.takeRowIds([...selection.subarray(start, start + count)]);
      const named = Array.isArray(select)
        ? (await schemaOf(lance)).fields.filter(({ name }) => select.includes(name))
        : [];
      return { blobs: blobPaths(named), chunks: await runQuery(query.select(select).withRowId()) };
    });
    if (sum(chunks, ({ length }) => length) !== count) {
      throw new LanceError('DamagedTable', `${spec.table.store.uri} gave another number of rows than it declares.`);
    }
    for (const chunk of chunks.filter(({ length }) => length > 0)) {
      const rowIds = chunk.columns.at(-1)!.values as BigUint64Array;
      const parts =
        blobs.length > 0
          ? withBlobs(chunk, blobs, (path, ids) => inView((lance) => lance.fetchBlobs(path, ids)))
          : [{ ...chunk, fields: chunk.fields.slice(0, -1), columns: chunk.columns.slice(0, -1) }];
      let at = 0;
      for await (const part of parts) yield { ...part, rowIds: rowIds.subarray(at, (at += part.length)) };
    }
    const bytes = sum(chunks, ({ columns, length }) => sizeOfRows(columns, 0, length));
    [start, step] = [start + count, rowsIn(bytes / count)];
  }
}

export function joinIds(parts: readonly BigUint64Array[]): BigUint64Array {
  const ids = new BigUint64Array(sum(parts, ({ length }) => length));
  parts.reduce((at, part) => (ids.set(part, at), at + part.length), 0);
  return ids;
}
