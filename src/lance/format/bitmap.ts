import roaring from 'roaring-wasm';
import { LanceError } from '../../contract/failures.js';

/**
 * Fragment ids or row offsets, ascending and distinct. They are plain arrays everywhere but here, because a Roaring
 * bitmap lives in WebAssembly memory and has to be freed by hand.
 */
export type Ids = Uint32Array;

/** A limit that comes from a manifest may be damaged too. This many ids take 256 MB. */
export const MOST_IDS = 2 ** 26;

export function encodeBitmap(ids: Iterable<number>): Uint8Array {
  const bitmap = new roaring.RoaringBitmap32(ids instanceof Uint32Array ? ids : Uint32Array.from(ids));
  try {
    bitmap.optimize();
    return bitmap.serialize('portable');
  } finally {
    bitmap.dispose();
  }
}

/** @param limit All ids are below this. A few bytes of runs could otherwise expand to 16 GB. */
export function decodeBitmap(bytes: Uint8Array, limit: number, what: string): Ids {
  try {
    const ids = readPortable(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length), Math.min(limit, MOST_IDS));
    if (ids.at(-1)! >= limit) throw new Error(`it holds ${ids.at(-1)}, and the limit is ${limit - 1}`);
    return ids;
  } catch (cause) {
    throw new LanceError('DamagedTable', `${what} is not a valid bitmap: ${(cause as Error).message}`, { cause });
  }
}

export function union(left: Ids, right: Ids): Ids {
  const all = new Uint32Array(left.length + right.length);
  all.set(left);
  all.set(right, left.length);
  return all.sort().filter((id, at) => at === 0 || id !== all[at - 1]);
}

export function difference(left: Ids, right: Ids): Ids {
  let at = 0;
  return left.filter((id) => {
    while (at < right.length && right[at]! < id) at++;
    return right[at] !== id;
  });
}

export function countBelow(ids: Ids, limit: number): number {
  let [low, high] = [0, ids.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (ids[middle]! < limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** `0` to `count - 1`. */
export function range(count: number): Ids {
  return new Uint32Array(count).map((_, at) => at);
}

/** Roaring's portable format. Its own reader checks neither order nor counts, and goes on with a damaged bitmap. */
function readPortable(file: Buffer, mostIds: number): Ids {
  const [WITH_RUNS, WITHOUT_RUNS, LARGEST_ARRAY] = [12347, 12346, 4096];
  const hasRuns = file.readUInt16LE(0) === WITH_RUNS;
  if (!hasRuns && file.readUInt32LE(0) !== WITHOUT_RUNS) throw new Error('its header is wrong');
  const containers = hasRuns ? file.readUInt16LE(2) + 1 : file.readUInt32LE(4);
  const headers = hasRuns ? 4 + Math.ceil(containers / 8) : 8;
  const sizeOf = (nth: number): number => file.readUInt16LE(headers + 4 * nth + 2) + 1;
  let total = 0;
  for (let nth = 0; nth < containers; nth++) total += sizeOf(nth);
  if (total > mostIds) throw new Error(`it holds ${total} ids, and the limit is ${mostIds}`);

  const ids = new Uint32Array(total);
  let [at, count] = [headers + containers * (hasRuns && containers < 4 ? 4 : 8), 0];
  const next = (): number => file.readUInt16LE((at += 2) - 2);
  for (let nth = 0; nth < containers; nth++) {
    const [high, end] = [file.readUInt16LE(headers + 4 * nth) * 0x10000, count + sizeOf(nth)];
    const add = (low: number): void => {
      if (count === end || low > 0xffff || high + low <= (ids[count - 1] ?? -1)) throw new Error('it is out of order');
      ids[count++] = high + low;
    };
    if (hasRuns && file[4 + (nth >> 3)]! & (1 << (nth & 7))) {
      for (let runs = next(); runs > 0; runs--)
        for (let low = next(), last = low + next(); low <= last; low++) add(low);
    } else if (sizeOf(nth) <= LARGEST_ARRAY) {
      while (count < end) add(next());
    } else {
      for (let low = 0, bits = 0; low < 0x10000; low++, bits >>= 1) if ((bits = low % 16 ? bits : next()) & 1) add(low);
    }
    if (count < end) throw new Error('a count is wrong');
  }
  return ids;
}
