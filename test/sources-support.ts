// Source files and tables of exact types, made with flechette: apache-arrow 18 lacks several of them.
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import * as f from '@uwdata/flechette';
import * as wasm from 'parquet-wasm/node';
import { expect } from 'vitest';
import { failureOf } from './support/harness.js';
import { open } from './support/tables.js';

const EXACT = { useBigInt: true, useBigIntTimestamp: true, useDecimalInt: true };

/** `{ name: [type, values] }` as a table. Decimals and timestamps are given as the integers that they store. */
export function tableOf(columns: Record<string, [f.DataType, unknown[]]>, options = {}) {
  const built = Object.entries(columns).map(([name, [type, values]]) => {
    if (![f.Type.Timestamp, f.Type.Duration].includes(type.typeId)) {
      return [name, f.columnFromArray(values, type, { ...EXACT, ...options })];
    }
    const { data } = f.columnFromArray(values, f.int64(), { ...EXACT, ...options });
    return [name, new f.Column(data, type)];
  });
  return f.tableFromColumns(Object.fromEntries(built));
}

export function parquetOf(table, configure = (builder) => builder) {
  const properties = configure(new wasm.WriterPropertiesBuilder()).build();
  return wasm.writeParquet(wasm.Table.fromIPCStream(f.tableToIPC(table, {})), properties);
}

export const jsonLinesOf = (rows: unknown[]) => rows.map((row) => `${JSON.stringify(row)}\n`).join('');

/** Each column's values as stored. Typed arrays become arrays. */
export function valuesOf(table) {
  const decoded = f.tableFromIPC(table instanceof Uint8Array ? table : f.tableToIPC(table, {}), EXACT);
  const plain = (value) => (ArrayBuffer.isView(value) ? [...value] : value);
  return Object.fromEntries(decoded.names.map((name) => [name, [...decoded.getChild(name)].map(plain)]));
}

export async function storedValues(uri: string, only?: string[]) {
  const query = (await open(uri)).query();
  const batches = await (only ? query.select(only) : query).nativeExecute();
  const columns: Record<string, unknown[]> = Object.create(null);
  for (let batch; (batch = await batches.next());) {
    for (const [name, values] of Object.entries(valuesOf(new Uint8Array(batch)))) {
      columns[name] = (columns[name] ?? []).concat(values);
    }
  }
  return { ...columns };
}

export async function storedTypes(uri: string) {
  return Object.fromEntries((await (await open(uri)).schema()).fields.map(({ name, type }) => [name, String(type)]));
}

export function sourcesIn(env) {
  let files = 0;
  /** Writes a file, as Arrow IPC if it is a table, and gives it as a source. */
  const file = (content, name = `source-${files++}`) => {
    const uri = join(env.folder, name);
    mkdirSync(dirname(uri), { recursive: true });
    writeFileSync(uri, content instanceof f.Table ? f.tableToIPC(content, { format: 'file' }) : content);
    return { uri };
  };
  const write = (uri: string, mode: string, sources, options = {}) =>
    env.lance.write({ table: { uri }, mode, sources: [sources].flat(), ...options });
  const create = async (sources, options = {}) => {
    const uri = env.newUri();
    await write(uri, 'create', sources, options);
    return uri;
  };
  return { file, write, create };
}

/** The message of the `InvalidInput` that a job must end with. */
export async function refusal(job: Promise<unknown>) {
  const { type, message } = await failureOf(job);
  expect(type, message).toBe('InvalidInput');
  return message;
}
