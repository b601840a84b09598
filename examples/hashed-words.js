// A stand-in for an embedding model: each word is hashed to one of a few dimensions. Texts that share words are near
// each other; it knows nothing of meaning.
import { createHash } from 'node:crypto';

export const DIMENSIONS = 256;

export function hashedWords(text) {
  const vector = new Float32Array(DIMENSIONS);
  for (const word of text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? []) {
    const [place, sign] = createHash('sha256').update(word).digest();
    vector[place % DIMENSIONS] += sign % 2 === 0 ? 1 : -1;
  }
  const length = Math.hypot(...vector) || 1;
  return vector.map((value) => value / length);
}
