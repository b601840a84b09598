// Values from a function of the user's. The result of each call is saved in staging before the next call starts.
import { setTimeout } from 'node:timers/promises';
import { ApplicationFailure } from '@temporalio/common';
import { msToNumber } from '@temporalio/common/time';
import * as arrow from 'apache-arrow';
import type { ResolvedConfig } from '../../contract/config.js';
import { LanceError, listSome, messageOf } from '../../contract/failures.js';
import { decodeBitmap, type Ids } from '../../lance/format/bitmap.js';
import { liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { readView } from '../../lance/view.js';
import { collect } from '../../storage/store.js';
import { fragmentsLabel, sum, type Task } from '../job/operation.js';
import { requireColumn, toArrow } from '../scan/rows.js';
import { joinIds, readRows } from '../sources/view-rows.js';
import { isList, isRecord } from '../sources/build.js';
import { aligned, chunksOf, decodeIpc } from '../sources/decode.js';
import { arrowSchemaOf, columnsOf, encodeRows, schemaFor, type Rows } from '../sources/index.js';
import { show } from '../sources/scalars.js';
import { addressed, addressesOf, misaligned, rowsOf, selectRows, type Context, type Patch } from './files.js';
import type { MergeJob, State, Work } from './state.js';
import { lanceFields, layoutOf, resolveTarget } from './target.js';

/** Few, so that a task's attempts outlast a function that fails every other time. */
export const BATCHES_PER_TASK = 8;
/** An attempt that saved a batch is not stuck, so the next one need not wait long. */
const RETRY_AFTER_PROGRESS_MS = 200;

/** Some of the rows to fill of each fragment. */
export interface CallTask extends Task {
  slices: { id: number; skip: number; rows: number }[];
}

/** The batches `first` to `last` in `folder` hold rows of a fragment. */
export interface SavedBatches {
  folder: string;
  first: number;
  last: number;
}

/** Runs on a worker that has the function. */
export async function describeFunction(job: MergeJob, latest: Snapshot): Promise<Pick<State, 'target' | 'call'>> {
  const { inputs, outputs, batchRows } = definitionOf(job);
  for (const name of inputs) requireColumn(latest, name);
  const declared = new arrow.Schema(Object.entries(outputs).map(([name, type]) => new arrow.Field(name, type, true)));
  const fields = () =>
    lanceFields(schemaFor(columnsOf(new arrow.Table(declared))!, { keepAllExisting: false }), latest);
  const target = await resolveTarget(job, latest, { names: Object.keys(outputs), fields }, inputs);
  return { target, call: { inputs, batchRows } };
}

/** A large fragment is shared among tasks, and small ones share a task. */
export function callTasks(job: MergeJob, state: State, fragments: readonly Fragment[]): CallTask[] {
  const most = BATCHES_PER_TASK * state.call!.batchRows;
  const groups: CallTask['slices'][] = [];
  let room = 0;
  for (const fragment of fragments) {
    const total = selectedIn(fragment, state.work[fragment.id])?.length ?? liveRows(fragment);
    for (let skip = 0; skip < total;) {
      if (room === 0) [room, groups[groups.length]] = [most, []];
      const rows = Math.min(room, total - skip);
      groups.at(-1)!.push({ id: fragment.id, skip, rows });
      [room, skip] = [room - rows, skip + rows];
    }
  }
  return groups.map((slices) => {
    const [fragmentIds, rows] = [slices.map(({ id }) => id), sum(slices, (slice) => slice.rows)];
    return {
      label: `${job.input.function}: ${rows} rows of ${fragmentsLabel(fragmentIds)}`,
      rows,
      bytes: 0,
      fragmentIds,
      slices,
    };
  });
}

/** Calls the function for each batch that no earlier attempt has saved. */
export async function callFunction(
  job: MergeJob,
  context: Context,
  { slices }: CallTask,
): Promise<Map<number, SavedBatches>> {
  const { table } = job;
  const { pinned, state, sharedFolder: folder, signal } = context;
  const [{ inputs, batchRows }, { names, fields }] = [state.call!, state.target!];
  const fragments = pinned.pick(slices.map(({ id }) => id));
  const live = state.target!.filter ? undefined : await selectRows(job, pinned, fragments);
  const addresses = addressesOf(
    slices.map(({ id, skip, rows }, at) => {
      const offsets = live?.get(id) ?? selectedIn(fragments[at]!, state.work[id])!;
      return [id, offsets.subarray(skip, skip + rows)] as const;
    }),
  );
  const spec = addressed(
    job,
    pinned,
    slices.map(({ id }) => id),
  );
  const schema = await readView({ table, snapshot: layoutOf(pinned, fields) }, ({ lance }) => arrowSchemaOf(lance));
  let progressed = false;
  for (let batch = 0; batch * batchRows < addresses.length; batch++) {
    const path = batchPath(folder, batch);
    if (await table.store.head(path)) continue;
    const wanted = addresses.slice(batch * batchRows, (batch + 1) * batchRows);
    const chunks = await collect(readRows(spec, wanted, inputs));
    if (joinIds(chunks.map(({ rowIds }) => rowIds)).some((address, at) => address !== wanted[at])) throw misaligned();
    await awaitTurn(job, signal);
    const values = await call(job, toArrow(chunks), signal, progressed);
    const file = await encodeResult(job, values, names, wanted.length, schema);
    await table.store.putIfAbsent(
      path,
      Buffer.concat([BigUint64Array.of(BigInt(wanted.length)), wanted, file].map(bytesOf)),
    );
    progressed = true;
  }
  let before = 0;
  return new Map(
    slices.map(({ id, rows }) => {
      const first = Math.floor(before / batchRows);
      return [id, { folder, first, last: Math.floor(((before += rows) - 1) / batchRows) }];
    }),
  );
}

/** A saved batch is its number of rows, their addresses, and an Arrow file of their values. */
export async function* savedPatches(
  { table }: MergeJob,
  { state }: Context,
  fragments: readonly Fragment[],
): AsyncGenerator<Patch> {
  let held: (Patch & { path: string }) | undefined;
  for (const { id } of fragments) {
    for (const { folder, first, last } of state.work[id]!.saved!) {
      for (let batch = first; batch <= last; batch++) {
        const path = batchPath(folder, batch);
        if (held?.path !== path) {
          const stored = await table.store.get(path);
          if (!stored)
            throw new LanceError('JobLost', `The saved batch ${table.store.uri}/${path} is gone. Run the job again.`);
          const bytes = aligned(stored);
          const count = Number(new BigUint64Array(bytes.buffer, bytes.byteOffset, 1)[0]);
          const chunks = [...chunksOf(decodeIpc(bytes.subarray(8 + 8 * count)), path, 0)];
          const addresses = new BigUint64Array(bytes.buffer, bytes.byteOffset + 8, count);
          held = {
            path,
            addresses,
            rows: chunks.flatMap((chunk) =>
              rowsOf(
                chunk,
                chunk.fields.map(({ name }) => name),
              ),
            ),
          };
        }
        const own = (address: bigint) => address >> 32n === BigInt(id);
        const [from, to] = [held.addresses.findIndex(own), held.addresses.findLastIndex(own) + 1];
        yield { addresses: held.addresses.subarray(from, to), rows: held.rows.slice(from, to) };
      }
    }
  }
}

function definitionOf({ resolver, input }: MergeJob): ResolvedConfig['functions'][string] {
  const { functions } = resolver.config;
  if (Object.hasOwn(functions, input.function!)) return functions[input.function!]!;
  throw new LanceError(
    'InvalidInput',
    `The function "${input.function}" is not registered. Add it to \`functions\` in the worker's config, which has: ${listSome(Object.keys(functions)) || 'none'}.`,
  );
}

function selectedIn({ physicalRows }: Fragment, work: Work | undefined): Ids | undefined {
  return work?.selected === undefined
    ? undefined
    : decodeBitmap(Buffer.from(work.selected, 'base64'), physicalRows, 'A staged selection');
}

/** Time is cut into one turn a call. Workers claim turns in staging, so the limit holds over all of them. */
async function awaitTurn({ table, input, staging }: MergeJob, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  if (input.maxCallsPerSecond === undefined) return;
  const turnMs = 1000 / input.maxCallsPerSecond;
  let turn = -1;
  do turn = Math.max(turn + 1, Math.ceil(Date.now() / turnMs));
  while (!(await table.store.putIfAbsent(`${staging.folder}/turns/${turn}`, Uint8Array.of(0))));
  await setTimeout(Math.max(turn * turnMs - Date.now(), 0), undefined, { signal }).catch(() => signal.throwIfAborted());
}

async function call(job: MergeJob, batch: arrow.Table, signal: AbortSignal, progressed: boolean): Promise<unknown> {
  const { run } = definitionOf(job);
  try {
    return await run(batch, { signal });
  } catch (cause) {
    signal.throwIfAborted();
    const { nonRetryable, nextRetryDelay } =
      cause instanceof ApplicationFailure ? cause : ({} as Partial<ApplicationFailure>);
    const retryAfterMs = nextRetryDelay ? msToNumber(nextRetryDelay) : progressed ? RETRY_AFTER_PROGRESS_MS : undefined;
    const message = `The function "${job.input.function}" failed: ${messageOf(cause)}`;
    throw new LanceError(nonRetryable ? 'InvalidInput' : 'Unavailable', message, { cause, retryAfterMs });
  }
}

async function encodeResult(
  job: MergeJob,
  values: unknown,
  names: string[],
  count: number,
  schema: arrow.Schema,
): Promise<Uint8Array> {
  try {
    const whole = { rowsPerFragment: Infinity, bytesPerFragment: Infinity };
    return (await collect(encodeRows(asRows(values, names, count), schema, whole)))[0]!;
  } catch (cause) {
    if (!(cause instanceof LanceError)) throw cause;
    const reason = cause.message.replace(/ Correct the source.*/, '');
    throw new LanceError('InvalidInput', `The function "${job.input.function}" returned a wrong result. ${reason}`);
  }
}

/** A column that is left out is an error, since reading it as nulls would hide a slip of the pen. */
function asRows(values: unknown, names: string[], count: number): Rows {
  const refuse = (problem: string) => new LanceError('InvalidInput', problem);
  const check = (length: number, has: (name: string) => boolean, what = 'rows') => {
    if (length !== count) throw refuse(`It has ${length} ${what} for a batch of ${count}. Return one for each row.`);
    const missing = names.find((name) => !has(name));
    if (missing !== undefined) throw refuse(`It lacks the column "${missing}". Use null for a row without a value.`);
  };
  if (Array.isArray(values)) {
    const rows = values as Record<string, unknown>[];
    check(rows.length, (name) => rows.every((row) => row?.[name] !== undefined));
    return rows;
  }
  if (typeof values === 'object' && values !== null && 'schema' in values && 'numRows' in values) {
    const table = values as arrow.Table;
    check(table.numRows, (name) => table.schema.fields.some((field) => field.name === name));
    return table;
  }
  if (!isRecord(values))
    throw refuse(`It is ${show(values)}. Return an array of values for each of: ${listSome(names)}.`);
  check(count, (name) => Object.hasOwn(values, name));
  const columns = Object.entries(values).map(([name, column]) => {
    if (!isList(column)) throw refuse(`Its "${name}" is ${show(column)}. Return an array with a value for each row.`);
    check(column.length, () => true, `values of "${name}"`);
    return [name, column] as const;
  });
  return Array.from({ length: count }, (_, row) =>
    Object.fromEntries(columns.map(([name, column]) => [name, column[row]])),
  );
}

function batchPath(folder: string, batch: number): string {
  return `${folder}/batch-${batch}`;
}

function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}
