import roaring from 'roaring-wasm';
import { LanceError } from '../../contract/failures.js';

/**
 * Fragment ids or row offsets, ascending and distinct. They are plain arrays everywhere but here, because a Roaring
 * bitmap lives in WebAssembly memory and has to be freed by hand.
 */
export type Ids = Uint32Array;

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
  const bitmap = new roaring.RoaringBitmap32();
  try {
    bitmap.deserialize(bytes, 'portable');
    if (bitmap.size > limit || (!bitmap.isEmpty && bitmap.maximum() >= limit)) {
      throw new Error(`it holds ${bitmap.maximum()}, and the limit is ${limit - 1}`);
    }
    return bitmap.toUint32Array();
  } catch (cause) {
    throw new LanceError('DamagedTable', `${what} is not a valid bitmap: ${(cause as Error).message}`, { cause });
  } finally {
    bitmap.dispose();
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
