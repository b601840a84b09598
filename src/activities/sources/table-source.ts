/** `{ table }` sources: runs of fragments of one version, read through views. */
import { createHash } from 'node:crypto';
import type * as lancedb from '@lancedb/lancedb';
import type { Resolver } from '../../catalog/resolver.js';
import { LanceError, listSome } from '../../contract/failures.js';
import { MB, type TableRef } from '../../contract/values.js';
import type { Source } from '../../contract/write.js';
import { fileBytes, liveRows } from '../../lance/format/fragment.js';

import { checkExpression, enclose } from '../../lance/sql.js';
import { assertSupported } from '../../lance/support.js';
import { readVersion, requireLatest, type StoredVersion, type VersionName } from '../../lance/versions.js';
import { readView } from '../../lance/view.js';
import { openTable } from '../job/jobs.js';
import { sum } from '../job/operation.js';
import { blobPaths } from './blobs.js';
import type { ColumnChunk } from './columns.js';
import { runQuery, schemaOf } from './decode.js';
import type { Piece, Planned } from './splits.js';
import { invalid } from './types.js';
import { joinIds, readRows } from './view-rows.js';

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
  const snapshot = await pinned();
  const spec = { table, snapshot, fragments: snapshot.pick(part.fragments) };
  try {
    const { filter } = part;
    const ids = filter === undefined ? undefined : await readView(spec, ({ lance }) => matchingIds(lance, filter));
    const shareOf = (row: number, count: number) => Math.floor((row / sum(spec.fragments, liveRows)) * count);
    const selection = ids?.subarray(shareOf(skip, ids.length), shareOf(skip + rows, ids.length)) ?? { skip, rows };
    for await (const chunk of readRows(spec, selection, part.columns)) yield { ...chunk, where: () => name };
  } catch (error) {
    if (error instanceof LanceError) await pinned();
    throw error;
  }
}

async function matchingIds(lance: lancedb.Table, filter: string): Promise<BigUint64Array> {
  const chunks = await runQuery(lance.query().where(enclose(filter)).select([]).withRowId());
  return joinIds(chunks.map(({ columns, length }) => (columns[0]!.values as BigUint64Array).subarray(0, length)));
}

function digestOf({ bytes }: StoredVersion): string {
  return createHash('sha256').update(bytes).digest('base64url');
}
