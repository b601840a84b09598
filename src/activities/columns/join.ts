// Values from a source, by key. The source is first copied into staging as Lance fragments and its keys are hashed;
// so it may be larger than memory, and rows that are appended later can still be looked up.
import * as arrow from 'apache-arrow';
import { LanceError } from '../../contract/failures.js';
import { addArrowFile } from '../../lance/engine.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { assertEmptyStructsHarmless } from '../../lance/read-back.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { quoteName } from '../../lance/sql.js';
import { stagedFragment, stageFragments, type Staged } from '../../lance/staged.js';
import { readView, viewRoot, writeView, type ViewSpec } from '../../lance/view.js';
import { sum } from '../job/operation.js';
import { requireColumn } from '../scan/rows.js';
import { readRows } from '../sources/view-rows.js';
import { arrowSchemaOf, planSources, readSplit, schemaFor, type SourceSplit } from '../sources/index.js';
import { addressed, addressesOf, PIECE, rowsOf, selectRows, type Context, type Patch, type Row } from './files.js';
import { lookUp, recordsOf, writeKeyFile, writeKeyTable, type KeyFile, type KeyTable } from './keys.js';
import type { MergeJob } from './state.js';
import { encodeFields, fieldsOf, lanceFields, layoutOf, resolveTarget, type Target } from './target.js';

const KEYS_PER_PARTITION = 1_000_000;
const PATCH_ROWS = 65_536;

export interface Join {
  /** Of the copy. */
  fields: string[];
  /** SQL for the bytes or text that stand for a key. Both sides have the table's type. */
  key: string;
  partitions: number;
  copies?: SplitCopy[];
  tables?: KeyTable[];
}

export interface SplitCopy {
  fragments: Staged[];
  keys: KeyFile;
  /** Of the Arrow data. */
  rowBytes: number;
}

export async function planJoin(
  job: MergeJob,
  latest: Snapshot,
): Promise<{ target: Target; join: Join; splits: SourceSplit[] }> {
  const { table, input, resolver } = job;
  const on = input.on!;
  const { logicalType } = requireColumn(latest, on);
  if (/list|struct|map|json/.test(logicalType)) {
    throw new LanceError(
      'InvalidInput',
      `The key "${on}" is of type ${logicalType}. Join on a number, text or the like.`,
    );
  }
  const { columns, splits } = await planSources(input.sources!, PIECE, resolver);
  const existing = await readView({ table, snapshot: latest }, ({ lance }) => arrowSchemaOf(lance));
  const given = columns ? schemaFor(columns, { existing, keepAllExisting: false }).fields : [];
  const names = given.map(({ name }) => name).filter((name) => name !== on);
  if (names.length === given.length || names.length === 0) {
    const has = given.map(({ name }) => name).join(', ') || 'none';
    throw new LanceError(
      'InvalidInput',
      `The sources need the key "${on}" and another column. Their columns are: ${has}.`,
    );
  }
  // A primary key is one of its own table only.
  const loose = given.map((field) => {
    const metadata = new Map([...field.metadata].filter(([key]) => !key.startsWith('lance-schema:unenforced')));
    return field.clone({ nullable: true, metadata });
  });
  const fields = await lanceFields(new arrow.Schema(loose), latest);
  const wanted = { names, fields: () => Promise.resolve(fieldsOf(latest.with({ manifest: { fields } }), names)) };
  const key = `arrow_cast(${quoteName(on)}, '${logicalType.includes('binary') ? 'Binary' : 'Utf8'}')`;
  const partitions = Math.ceil((sum(splits, ({ rows }) => rows) + 1) / KEYS_PER_PARTITION);
  const target = await resolveTarget(job, latest, wanted, [on]);
  return { target, join: { fields: encodeFields(fields), key, partitions }, splits };
}

export async function copySplit(job: MergeJob, context: Context, split: SourceSplit): Promise<SplitCopy> {
  const { table, resolver } = job;
  const { pinned, state, newFolder, signal } = context;
  const join = state.join!;
  const [folder, snapshot] = [newFolder(), layoutOf(pinned, join.fields)];
  let bytes = 0;
  const { made, fragments } = await writeView({ table, snapshot }, folder, async (view) => {
    for await (const file of readSplit(split, await arrowSchemaOf(view.lance), PIECE, resolver)) {
      signal.throwIfAborted();
      bytes += file.length;
      await addArrowFile(view.lance, file);
    }
    const made = await view.latest();
    assertEmptyStructsHarmless(made, made.fragments);
    return { made, fragments: await stageFragments(view, folder, made, [...made.fragments]) };
  });
  const rows = sum(made.fragments, liveRows);
  const guests = [{ root: table.store.child(viewRoot(folder)).uri, fragments: made.fragments }];
  const records = await recordsOf(readRows({ table, snapshot, guests }, { skip: 0, rows }, hashOf(join)), rows);
  const keys = await writeKeyFile(table.store, `${folder}/keys`, records, join.partitions);
  return { fragments, keys, rowBytes: bytes / Math.max(rows, 1) };
}

export async function hashPartition(job: MergeJob, context: Context, partition: number): Promise<KeyTable> {
  const join = context.state.join!;
  const files = shifted(join).map(({ keys, fragmentShift }) => ({ ...keys, fragmentShift }));
  const table = await writeKeyTable(job.table.store, `${context.newFolder()}.keys`, partition, files);
  if (typeof table !== 'bigint') return table;
  const select = new Map([['key', join.key]]);
  const [key] = (await sourceRows(job, context, BigUint64Array.of(table), select)).values();
  const shown = key!.key instanceof Buffer ? `0x${key!.key.toString('hex')}` : String(key!.key);
  throw new LanceError(
    'InvalidInput',
    `The sources have a duplicate key: more than one row has ${job.input.on} = ${shown.slice(0, 200)}. Nothing was committed. Keep one row for each key.`,
  );
}

export async function* joinPatches(
  job: MergeJob,
  context: Context,
  fragments: readonly Fragment[],
): AsyncGenerator<Patch> {
  const { pinned, state } = context;
  const [join, { names, filter }] = [state.join!, state.target!];
  const addresses = addressesOf(await selectRows(job, pinned, fragments, filter));
  const spec = addressed(
    job,
    pinned,
    fragments.map(({ id }) => id),
  );
  const wanted = await recordsOf(readRows(spec, addresses, hashOf(join)), addresses.length);
  const { own, source } = await lookUp(job.table.store, join.tables!, wanted);
  const rowBytes = join.copies!.reduce((most, copy) => Math.max(most, copy.rowBytes), 1);
  const step = Math.min(PATCH_ROWS, Math.ceil(PIECE.bytesPerFragment / rowBytes));
  for (let start = 0; start < own.length; start += step) {
    const matches = source.subarray(start, start + step);
    const found = await sourceRows(job, context, matches, names);
    yield { addresses: own.subarray(start, start + step), rows: Array.from(matches, (address) => found.get(address)!) };
  }
}

async function sourceRows(
  job: MergeJob,
  context: Context,
  addresses: BigUint64Array,
  select: string[] | Map<string, string>,
): Promise<Map<bigint, Row>> {
  const distinct = addresses.toSorted().filter((address, at, all) => address !== all[at - 1]);
  const names = Array.isArray(select) ? select : [...select.keys()];
  const found = new Map<bigint, Row>();
  for await (const chunk of readRows(copyView(job, context, distinct), distinct, select)) {
    rowsOf(chunk, names).forEach((row, at) => found.set(chunk.rowIds[at]!, row));
  }
  return found;
}

/** The fragments of the source's copy that hold these rows. */
function copyView({ table }: MergeJob, { pinned, state }: Context, addresses: BigUint64Array): ViewSpec {
  const needed = new Set(Array.from(addresses, (address) => Number(address >> 32n)));
  const guests = shifted(state.join!).flatMap(({ fragments: staged, fragmentShift }) => {
    const all = staged.map(stagedFragment).map((fragment) => ({ ...fragment, id: fragment.id + fragmentShift }));
    const fragments = all.filter(({ id }) => needed.has(id));
    return fragments.length > 0 ? { root: table.store.child(staged[0]!.root).uri, fragments } : [];
  });
  return { table, snapshot: layoutOf(pinned, state.join!.fields), guests };
}

/** Each copy numbers its fragments from 1. Shifted, they have one numbering. */
function shifted({ copies = [] }: Join): (SplitCopy & { fragmentShift: number })[] {
  let before = 0;
  return copies.map((copy) => ({ ...copy, fragmentShift: (before += copy.fragments.length) - copy.fragments.length }));
}

function hashOf({ key }: Join): Map<string, string> {
  return new Map([['__hash', `sha256(${key})`]]);
}
