// The tables that the benchmark runs on, made by plain LanceDB from a fixed seed and kept between runs.
import { randomFillSync } from 'node:crypto';
import fs from 'node:fs';
import { join } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import * as arrow from 'apache-arrow';
import * as parquet from 'parquet-wasm';
import { ROOT, TOOLS } from '../scripts/tools.js';

const DAYS = 30;
export const REPLACED_DAY = 3;
const DIMENSIONS = 128;

/** Each has `id` and `day`. `slice(from, count)` gives the same rows every time, also past the end. */
export const TABLES = {
  standard: embeddings(2_000_000, 400),
  large: embeddings(10_000_000, 2000),
  tiny: embeddings(3000, 6),
  flights: { rows: 3_000_000, fragments: 600, slice: flights },
  blobs: { rows: 4000, fragments: 200, slice: blobs },
};

export const INDICES = {
  btree: { column: 'id', config: () => lancedb.Index.btree() },
  bitmap: { column: 'day', config: () => lancedb.Index.bitmap() },
  fts: { column: 'text', config: () => lancedb.Index.fts() },
  ivf_pq: { column: 'vector', config: () => lancedb.Index.ivfPq() },
};

/** The folder of `plain.lance`, `indexed.lance`, `day.arrow` or `parquet`, which is made on first use. */
export async function fixture(name, part) {
  const table = TABLES[name];
  const folder = join(TOOLS, 'bench', name);
  const path = join(folder, part);
  if (fs.existsSync(`${path}.done`)) return path;
  process.stderr.write(`Making ${name}/${part}\n`);
  fs.rmSync(path, { recursive: true, force: true });
  fs.mkdirSync(folder, { recursive: true });
  const database = await lancedb.connect(folder);
  const size = table.rows / table.fragments;
  if (part === 'plain.lance') {
    const made = await database.createTable('plain', table.slice(0, size));
    for (let from = size; from < table.rows; from += size) await append(made, table.slice(from, size));
    // Only the latest version stays, so that listing versions costs every side the same little.
    const versions = fs.readdirSync(join(path, '_versions')).filter((file) => file.endsWith('.manifest'));
    for (const file of versions.sort().slice(1)) fs.rmSync(join(path, '_versions', file));
    fs.rmSync(join(path, '_transactions'), { recursive: true });
  } else if (part === 'indexed.lance') {
    linkCopy(await fixture(name, 'plain.lance'), path);
    const made = await database.openTable('indexed');
    for (const { column, config } of Object.values(INDICES)) await made.createIndex(column, { config: config() });
  } else if (part === 'day.arrow') {
    const [from, to] = [REPLACED_DAY, REPLACED_DAY + 1].map((day) => Math.ceil((day * table.rows) / DAYS));
    fs.writeFileSync(path, arrow.tableToIPC(table.slice(from, to - from), 'file'));
  } else {
    fs.mkdirSync(path);
    for (let from = 0; from < table.rows; from += 20 * size) {
      const rows = parquet.Table.fromIPCStream(
        arrow.tableToIPC(table.slice(from, Math.min(20 * size, table.rows - from))),
      );
      const settings = new parquet.WriterPropertiesBuilder().setCompression(parquet.Compression.SNAPPY).build();
      fs.writeFileSync(join(path, `${String(from).padStart(9, '0')}.parquet`), parquet.writeParquet(rows, settings));
    }
  }
  fs.writeFileSync(`${path}.done`, '');
  return path;
}

export function append(table, rows) {
  return table.inner.add(Buffer.from(arrow.tableToIPC(rows, 'file')), 'append');
}

/** Lance never changes a file in place, so hard links make a copy. */
export function linkCopy(from, to) {
  for (const entry of fs.readdirSync(from, { recursive: true, withFileTypes: true })) {
    const folder = join(to, entry.parentPath.slice(from.length));
    fs.mkdirSync(folder, { recursive: true });
    if (entry.isFile() && !entry.name.endsWith('.json'))
      fs.linkSync(join(entry.parentPath, entry.name), join(folder, entry.name));
  }
}

function seeded(seed) {
  let state = seed * 2654435761 + 1;
  return () => (state = (Math.imul(state ^ (state >>> 15), 2246822519) + 374761393) >>> 0) / 2 ** 32;
}

function keys(rows, from, count) {
  const id = Int32Array.from({ length: count }, (_, at) => from + at);
  return { id: arrow.makeVector(id), day: arrow.makeVector(id.map((each) => Math.floor((each * DAYS) / rows))) };
}

/** Twelve words of a Zipf-like vocabulary, and a vector near a 16-dimensional subspace, as embeddings tend to be. */
function embeddings(rows, fragments) {
  const basis = Float32Array.from({ length: 16 * DIMENSIONS }, seeded(7)).map((value) => value - 0.5);
  const slice = (from, count) => {
    const random = seeded(from + 1);
    const word = () => `w${Math.floor(50_000 ** random()).toString(36)}`;
    const text = Array.from({ length: count }, () => Array.from({ length: 12 }, word).join(' '));
    const data = new Float32Array(count * DIMENSIONS);
    for (let start = 0; start < data.length; start += DIMENSIONS) {
      for (let at = 0; at < DIMENSIONS; at++) data[start + at] = 0.05 * random();
      for (let axis = 0; axis < 16; axis++) {
        const weight = random() - 0.5;
        for (let at = 0; at < DIMENSIONS; at++) data[start + at] += weight * basis[axis * DIMENSIONS + at];
      }
    }
    const type = new arrow.FixedSizeList(DIMENSIONS, new arrow.Field('item', new arrow.Float32(), true));
    const child = arrow.makeData({ type: new arrow.Float32(), data });
    const vector = arrow.makeVector(arrow.makeData({ type, length: count, child }));
    return new arrow.Table({ ...keys(rows, from, count), text: arrow.vectorFromArray(text, new arrow.Utf8()), vector });
  };
  return { rows, fragments, slice, embeddings: true };
}

let allFlights;

/** The US flights of `vega-datasets`, with a key and the thirtieth of the table that each is in. */
function flights(from, count) {
  const file = join(ROOT, 'node_modules/vega-datasets/data/flights-3m.parquet');
  allFlights ??= arrow.tableFromIPC(parquet.readParquet(fs.readFileSync(file), { batchSize: 5000 }).intoIPCStream());
  const rows = allFlights.slice(from, from + count);
  const columns = Object.fromEntries(rows.schema.fields.map(({ name }) => [name, rows.getChild(name)]));
  return new arrow.Table({ ...keys(TABLES.flights.rows, from, count), ...columns });
}

/** 256 KB a row that no codec shrinks. */
function blobs(from, count) {
  const bodies = Array.from({ length: count }, () => randomFillSync(Buffer.alloc(256 * 1024)));
  return new arrow.Table({
    ...keys(TABLES.blobs.rows, from, count),
    body: arrow.vectorFromArray(bodies, new arrow.Binary()),
  });
}
