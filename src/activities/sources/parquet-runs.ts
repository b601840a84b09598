/** Parquet's encoding of levels and dictionary indices: runs of one value, and values packed in groups of eight. */
import { Cursor } from './thrift.js';

/** Calls `visit` for runs of one value that make up the first `count` values. */
export function eachRun(
  bytes: Uint8Array,
  bitWidth: number,
  count: number,
  visit: (value: number, start: number, length: number) => void,
): void {
  if (bitWidth > MOST_BITS) throw new Error('a page is damaged');
  const cursor = new Cursor(bytes);
  const mask = (1 << bitWidth) - 1;
  for (let seen = 0; seen < count;) {
    const head = cursor.unsigned();
    const packed = head % 2 === 1;
    const length = Math.min(count - seen, Math.floor(head / 2) * (packed ? 8 : 1));
    let at = cursor.position;
    cursor.skip(Math.ceil(((packed ? length : 1) * bitWidth) / 8));
    let value = 0;
    let first = 0;
    for (let nth = 0, bits = 0, held = 0; nth < (packed ? length : 1); nth++) {
      for (; held < bitWidth; held += 8) bits |= bytes[at++]! << held;
      if (nth > 0 && (bits & mask) !== value) {
        visit(value, seen + first, nth - first);
        first = nth;
      }
      value = bits & mask;
      bits >>>= bitWidth;
      held -= bitWidth;
    }
    if (length > 0) visit(value, seen + first, length - first);
    seen += length;
  }
}

/** What fits in 32 bits beside the rest of a byte. */
export const MOST_BITS = 25;

/** The width of levels up to `most`. */
export function bitsFor(most: number): number {
  return 32 - Math.clz32(most);
}
