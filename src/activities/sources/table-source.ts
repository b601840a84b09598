/** `{ table }` sources: runs of fragments of one version, read through views. */
import { createHash } from 'node:crypto';
import type * as lancedb from '@lancedb/lancedb';
import type { Resolver } from '../../catalog/resolver.js';
import { LanceError, listSome } from '../../contract/failures.js';
import { MB, type TableRef } from '../../contract/values.js';
import type { Source } from '../../contract/write.js';
import { fileBytes, liveRows } from '../../lance/format/fragment.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { checkExpression, enclose } from '../../lance/sql.js';
import { assertSupported } from '../../lance/support.js';
import { readVersion, requireLatest, type StoredVersion, type VersionName } from '../../lance/versions.js';
import { readView } from '../../lance/view.js';
import { openTable } from '../job/jobs.js';
import { blobPaths, withBlobs } from './blobs.js';
import { sizeOf, type ColumnChunk } from './columns.js';
import { runQuery, schemaOf } from './decode.js';
import type { Piece, Planned } from './splits.js';
import { invalid } from './types.js';

/** Lance reads far ahead of a scan, so a task asks for this much at a time. */
const WINDOW_BYTES = 8 * MB;
const WINDOW_ROWS = 262_144;
/** Small fragments share a view up to this size. */
const RUN_BYTES = 8 * MB;

export interface TablePart extends VersionName {
  table: TableRef;
  uri: string;
  /** Of the manifest. A table that is dropped and made again has other content under the same version. */
  digest: string;
  fragments: number[];
  columns: string[];
  filter?: string;
}

export async function planTable(source: Extract<Source, { table: unknown }>, resolver: Resolver): Promise<Planned> {
  const { filter } = source;
  if (filter !== undefined) checkExpression(filter, 'source filter');
  const table = await openTable(resolver, source.table, { fresh: true });
  const { uri } = table.store;
  const latest = await requireLatest(table);
  const { version = latest.snapshot.version } = source;
  const { naming } = latest;
  const stored = version === latest.snapshot.version ? latest : await readVersion(table, { version, naming });
  if (!stored || version > latest.snapshot.version) {
    throw invalid(`The source ${uri} has no version ${version}; its latest is ${latest.snapshot.version}.`);
  }
  const { snapshot } = stored;
  assertSupported(snapshot, uri);

  const schema = await readView({ table, snapshot }, async ({ lance }) => {
    if (filter !== undefined) await lance.countRows(enclose(filter));
    return schemaOf(lance);
  });
  const all = schema.fields.map(({ name }) => name);
  const { columns = all } = source;
  const unknown = columns.find((name) => !all.includes(name));
  if (unknown !== undefined)
    throw invalid(`The source ${uri} has no column "${unknown}". It has ${listSome(all, 30)}.`);
  const fields = columns.map((name) => schema.fields[all.indexOf(name)]!);
  blobPaths(fields);

  const label = `${uri} version ${version}`;
  const pin = { table: source.table, uri, version, naming, digest: digestOf(stored), columns, filter };
  const pieces: (Piece & { part: TablePart })[] = [];
  for (const fragment of snapshot.fragments.filter((each) => liveRows(each) > 0)) {
    if ((pieces.at(-1)?.bytes ?? Infinity) + fileBytes(fragment) > RUN_BYTES) {
      pieces.push({ label, part: { ...pin, fragments: [] }, rows: 0, bytes: 0, counted: true, seekable: true });
    }
    const piece = pieces.at(-1)!;
    piece.part.fragments.push(fragment.id);
    piece.rows += liveRows(fragment);
    piece.bytes += fileBytes(fragment);
  }
  return { columns: [{ label, fields, metadata: schema.metadata }], pieces };
}

/** With a filter, the task takes the same share of the matching rows as `skip` and `rows` are of all rows. */
export async function* readTablePart(
  part: TablePart,
  skip: number,
  rows: number,
  resolver: Resolver,
): AsyncGenerator<ColumnChunk> {
  const table = await openTable(resolver, part.table, { pinnedUri: part.uri });
  const name = `${part.uri} version ${part.version}`;
  const pinned = async () => {
    const stored = await readVersion(table, part);
    if (stored && digestOf(stored) === part.digest) return stored.snapshot;
    throw invalid(`The source ${name} was cleaned up or replaced while the job ran. Start the job again.`);
  };
  const snapshot = withInlineBlobs(await pinned());
  const fragments = snapshot.pick(part.fragments);
  const total = fragments.reduce((sum, fragment) => sum + liveRows(fragment), 0);
  const bytes = fragments.reduce((sum, fragment) => sum + fileBytes(fragment), 0);
  const inView = <T>(work: (lance: lancedb.Table) => Promise<T>) =>
    readView({ table, snapshot, fragments }, ({ lance }) => work(lance)).catch(async (error: unknown) => {
      if (error instanceof LanceError) await pinned();
      throw error;
    });

  const { filter } = part;
  const ids = filter === undefined ? undefined : await inView((lance) => matchingIds(lance, filter));
  const shareOf = (row: number) => (ids ? Math.floor((row / total) * ids.length) : row);
  const rowsIn = (rowBytes: number) =>
    Math.min(WINDOW_ROWS, Math.ceil(WINDOW_BYTES / Math.max(1, rowBytes, bytes / total)));
  // Files are compressed, so the first rows are measured.
  for (let start = shareOf(skip), step = Math.min(4096, rowsIn(0)); start < shareOf(skip + rows);) {
    const end = Math.min(start + step, shareOf(skip + rows));
    const { blobs, chunks } = await inView(async (lance) => {
      const blobs = blobPaths((await schemaOf(lance)).fields.filter(({ name }) => part.columns.includes(name)));
      const query = ids
        ? lance.takeRowIds([...ids.subarray(start, end)])
        : lance
            .query()
            .offset(start)
            .limit(end - start);
      return {
        blobs,
        chunks: await runQuery(blobs.length > 0 ? query.select(part.columns).withRowId() : query.select(part.columns)),
      };
    });
    if (chunks.reduce((sum, { length }) => sum + length, 0) !== end - start) {
      throw new LanceError('DamagedTable', `The source ${name} gave another number of rows than it declares.`);
    }
    for (const chunk of chunks.map((each) => ({ ...each, where: () => name }))) {
      if (blobs.length === 0) yield chunk;
      else yield* withBlobs(chunk, blobs, (path, rowIds) => inView((lance) => lance.fetchBlobs(path, rowIds)));
    }
    const size = chunks
      .flatMap(({ columns }) => columns)
      .reduce((sum, column) => sum + sizeOf(column, 0, column.length), 0);
    step = rowsIn(size / (end - start));
    start = end;
  }
}

/** A scan gives only the position of a column marked as an old-style blob, and the bytes of the same column unmarked. */
function withInlineBlobs(snapshot: Snapshot): Snapshot {
  const fields = snapshot.manifest.fields.map((field) => {
    const { 'lance-encoding:blob': _mark, ...metadata } = field.metadata;
    return field.logicalType === 'large_binary' ? { ...field, metadata } : field;
  });
  return snapshot.with({ manifest: { fields } });
}

async function matchingIds(lance: lancedb.Table, filter: string): Promise<BigUint64Array> {
  const chunks = await runQuery(lance.query().where(enclose(filter)).select([]).withRowId());
  const ids = new BigUint64Array(chunks.reduce((sum, { length }) => sum + length, 0));
  let filled = 0;
  for (const { columns, length } of chunks) {
    ids.set(columns[0]!.values as BigUint64Array, filled);
    filled += length;
  }
  return ids;
}

function digestOf({ bytes }: StoredVersion): string {
  return createHash('sha256').update(bytes).digest('base64url');
}
