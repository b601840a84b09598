// Finds a source's rows by key, through hash tables in staging, so that no task holds more than a part of the keys.
// A record is five 32-bit words: 96 bits of the key's SHA-256, then the fragment and the offset of its row.
import { LanceError } from '../../contract/failures.js';
import { KB } from '../../contract/values.js';
import type { ByteRange, Store } from '../../storage/store.js';
import { sum } from '../job/operation.js';
import type { RowsChunk } from '../sources/view-rows.js';
import { isValid, offsetAt } from '../sources/columns.js';
import { aligned } from '../sources/decode.js';

const WORDS = 5;
const [FRAGMENT, OFFSET] = [3, 4];
const RECORD_BYTES = 4 * WORDS;
/** One ranged read costs about as much as this many more bytes of a whole one. */
const READ_COST_BYTES = 256 * KB;

/** Records grouped by partition, with the number of records up to the end of each. */
export interface KeyFile {
  path: string;
  ends: number[];
}

/** One partition, by open addressing without wrapping. A slot is free if its fragment is 0. */
export interface KeyTable {
  path: string;
  slots: number;
  /** No record lies further than this from its own slot. */
  reach: number;
}

/** @param chunks Have the SHA-256 of each key as their only column. Null keys are left out. */
export async function recordsOf(chunks: AsyncIterable<RowsChunk>, most: number): Promise<Uint32Array> {
  const records = new Uint32Array(most * WORDS);
  let at = 0;
  for await (const { columns, length, rowIds } of chunks) {
    const hashes = columns[0]!;
    const bytes = new DataView(hashes.values!.buffer, hashes.values!.byteOffset);
    const halves = new Uint32Array(rowIds.buffer, rowIds.byteOffset, 2 * length);
    for (let row = 0; row < length; row++) {
      if (!isValid(hashes, row)) continue;
      for (let word = 0; word < FRAGMENT; word++) records[at++] = bytes.getUint32(offsetAt(hashes, row) + 4 * word);
      records[at++] = halves[2 * row + 1]!;
      records[at++] = halves[2 * row]!;
    }
  }
  return records.subarray(0, at);
}

export async function writeKeyFile(
  store: Store,
  path: string,
  records: Uint32Array,
  partitions: number,
): Promise<KeyFile> {
  const grouped = new Uint32Array(records.length);
  let filled = 0;
  const ends = byPartition(records, partitions).map((starts) => {
    for (const start of starts) grouped.set(records.subarray(start, start + WORDS), WORDS * filled++);
    return filled;
  });
  await store.put(path, new Uint8Array(grouped.buffer));
  return { path, ends };
}

/** Returns the address of a row whose key is not unique instead, if there is one. */
export async function writeKeyTable(
  store: Store,
  path: string,
  partition: number,
  files: readonly (KeyFile & { fragmentShift: number })[],
): Promise<KeyTable | bigint> {
  const startOf = ({ ends }: KeyFile) => ends[partition - 1] ?? 0;
  const count = sum(files, (file) => file.ends[partition]! - startOf(file));
  const slots = Math.ceil(1.5 * count) + 1;
  const table = new Uint32Array((slots + count) * WORDS);
  let reach = 0;
  for (const file of files.filter((each) => each.ends[partition]! > startOf(each))) {
    const records = await readRecords(store, file.path, startOf(file), file.ends[partition]! - startOf(file));
    for (let start = 0; start < records.length; start += WORDS) {
      const home = records[start + 1]! % slots;
      const at = probe(table, home * WORDS, records, start);
      if (table[at + FRAGMENT]) return addressAt(table, at);
      table.set(records.subarray(start, start + WORDS), at);
      table[at + FRAGMENT]! += file.fragmentShift;
      reach = Math.max(reach, at / WORDS - home);
    }
  }
  await store.put(path, new Uint8Array(table.buffer, 0, (slots + reach) * RECORD_BYTES));
  return { path, slots, reach };
}

/** For each wanted record that the source has a key for, in their order: its own address, and that in the source. */
export async function lookUp(
  store: Store,
  tables: readonly KeyTable[],
  wanted: Uint32Array,
): Promise<{ own: BigUint64Array; source: BigUint64Array }> {
  const found = new BigUint64Array(wanted.length / WORDS);
  for (const [partition, starts] of byPartition(wanted, tables.length).entries()) {
    const { path, slots, reach } = tables[partition]!;
    const few = starts.length * READ_COST_BYTES < slots * RECORD_BYTES || starts.length === 0;
    const whole = few ? undefined : await readRecords(store, path, 0, slots + reach);
    for (const start of starts) {
      const home = wanted[start + 1]! % slots;
      const table = whole ?? (await readRecords(store, path, home, reach + 1));
      const at = probe(table, whole ? home * WORDS : 0, wanted, start);
      if (table[at + FRAGMENT]) found[start / WORDS] = addressAt(table, at);
    }
  }
  const own = found.map((_, at) => addressAt(wanted, at * WORDS));
  return { own: own.filter((_, at) => found[at] !== 0n), source: found.filter((address) => address !== 0n) };
}

/** Where the record with this hash lies, or else the first free slot. */
function probe(table: Uint32Array, from: number, records: Uint32Array, start: number): number {
  const same = (at: number) =>
    table[at] === records[start] && table[at + 1] === records[start + 1] && table[at + 2] === records[start + 2];
  let at = from;
  while (table[at + FRAGMENT] && !same(at)) at += WORDS;
  return at;
}

function byPartition(records: Uint32Array, partitions: number): number[][] {
  const starts = Array.from({ length: partitions }, (): number[] => []);
  for (let start = 0; start < records.length; start += WORDS) starts[records[start]! % partitions]!.push(start);
  return starts;
}

function addressAt(records: Uint32Array, start: number): bigint {
  return (BigInt(records[start + FRAGMENT]!) << 32n) | BigInt(records[start + OFFSET]!);
}

async function readRecords(store: Store, path: string, first: number, count: number): Promise<Uint32Array> {
  const range: ByteRange = { offset: first * RECORD_BYTES, length: count * RECORD_BYTES };
  const bytes = await store.get(path, range);
  if (bytes?.length !== range.length) {
    throw new LanceError('JobLost', `The staged file ${store.uri}/${path} is gone or cut short. Run the job again.`);
  }
  const { buffer, byteOffset } = aligned(bytes);
  return new Uint32Array(buffer, byteOffset, count * WORDS);
}
