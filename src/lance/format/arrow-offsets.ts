// The Arrow form of a deletion file: one batch of one 32-bit column, compressed with ZSTD. `apache-arrow` 18 cannot
// read that, and general readers believe the lengths in a damaged file until memory runs out.
import { Decompress } from 'fzstd';
import { LanceError, messageOf } from '../../contract/failures.js';
import { MOST_IDS, union, type Ids } from './bitmap.js';

/** Positions of fields in the FlatBuffers tables of Arrow's format. */
const FOOTER_BATCHES = 3;
const MESSAGE_HEADER = 2;
const BATCH = { rows: 0, buffers: 2, compression: 3 };

/** @param limit All offsets are below this. */
export function decodeArrowOffsets(bytes: Uint8Array, limit: number, what: string): Ids {
  try {
    const values = readColumn(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length), Math.min(limit, MOST_IDS));
    const offsets = union(values, new Uint32Array());
    if (offsets.some((offset) => offset >= limit)) throw new Error('an offset lies outside its fragment');
    return offsets;
  } catch (cause) {
    throw new LanceError('DamagedTable', `${what} is unreadable: ${messageOf(cause)}`, { cause });
  }
}

/** Every read throws if it lies outside the file. */
function readColumn(file: Buffer, mostRows: number): Uint32Array {
  const long = (at: number): number => Number(file.readBigInt64LE(at));
  const follow = (at: number): number => at + file.readUInt32LE(at);
  const field = (table: number, nth: number): number => {
    const layout = table - file.readInt32LE(table);
    const offset = 4 + 2 * nth < file.readUInt16LE(layout) ? file.readUInt16LE(layout + 4 + 2 * nth) : 0;
    return offset ? table + offset : NaN;
  };

  const end = file.length - 10;
  if (file.toString('latin1', end + 4) !== 'ARROW1') throw new Error('its footer is missing');
  const blocks = follow(field(follow(end - file.readUInt32LE(end)), FOOTER_BATCHES));
  if (file.readUInt32LE(blocks) !== 1) throw new Error('it does not hold exactly one batch');
  const message = long(blocks + 4);
  const batch = follow(field(follow(message + 8), MESSAGE_HEADER));
  const rows = long(field(batch, BATCH.rows));
  if (rows > mostRows) throw new Error('it has more rows than its fragment');

  // The first buffer is the column's validity.
  const buffer = follow(field(batch, BATCH.buffers)) + 4 + 16;
  const start = message + file.readUInt32LE(blocks + 12) + long(buffer);
  let data: Uint8Array = file.subarray(start, start + long(buffer + 8));
  if (field(batch, BATCH.compression)) {
    data = long(start) === -1 ? data.subarray(8) : unzstd(data.subarray(8), 4 * rows + 64);
  }
  return new Uint32Array(new Uint8Array(data).buffer, 0, rows);
}

function unzstd(bytes: Uint8Array, mostBytes: number): Uint8Array {
  const chunks: Uint8Array[] = [];
  let size = 0;
  new Decompress((chunk) => {
    if ((size += chunk.length) > mostBytes) throw new Error('it is larger than its rows need');
    chunks.push(chunk);
  }).push(bytes, true);
  return Buffer.concat(chunks);
}
