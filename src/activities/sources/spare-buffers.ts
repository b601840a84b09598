/**
 * Large buffers that are used again. V8 collects its whole heap for every 64 MB of new ones, and the system clears each
 * of their pages, which together take longer than filling them.
 */
import { MB } from '../../contract/values.js';

const MOST_SPARE_BYTES = 192 * MB;
/** An idle worker keeps none. */
const KEPT_MS = 5000;

const lent = new WeakSet<ArrayBufferLike>();
let spares: ArrayBufferLike[] = [];
const expiry = setTimeout(() => (spares = []), KEPT_MS).unref();

/** Bytes with any content, at the start of their buffer. They need not be given back. */
export function borrow(length: number): Buffer {
  if (length < MB) return Buffer.allocUnsafeSlow(length);
  const at = spares.findIndex(({ byteLength }) => byteLength >= length && byteLength <= 2 * length);
  // With some room, it also fits the next request of about this size.
  const buffer = at >= 0 ? spares.splice(at, 1)[0]! : Buffer.allocUnsafeSlow(Math.ceil(1.1 * length)).buffer;
  lent.add(buffer);
  return Buffer.from(buffer, 0, length);
}

/** Nothing may read the bytes, or any view of them, afterwards. */
export function giveBack({ buffer }: Uint8Array): void {
  if (!lent.delete(buffer)) return;
  spares.unshift(buffer);
  let total = 0;
  spares = spares.filter(({ byteLength }) => (total += byteLength) <= MOST_SPARE_BYTES);
  expiry.refresh();
}
