/** The text that a JSON column is given. Lance parses it, and keeps numbers as 64-bit integers or floats. */
import { isUtf8 } from 'node:buffer';
import { float64 } from '@uwdata/flechette';
import { stringify } from 'lossless-json';
import { Digits, Instant, Misfit, scalarConverter, show, Span } from './scalars.js';

/** Text without a match has no number that Lance would change. */
const LONG_NUMBER = /\d{20}|-\d{19}|\de\+?\d{3}/i;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?/gi;
const DIGITS = { test: (item: unknown) => item instanceof Digits, stringify: (item: unknown) => (item as Digits).text };
const toDouble = scalarConverter(float64(), true);

/** Text and bytes are JSON already; any other value is spelled as JSON. Throws `Misfit` if something would be lost. */
export function jsonText(value: unknown): string | undefined {
  const text =
    typeof value === 'string'
      ? value
      : value instanceof Uint8Array
        ? fromBytes(value)
        : stringify(value, (_, item) => jsonValue(item), undefined, [DIGITS]);
  if (text && LONG_NUMBER.test(text)) for (const [token] of text.matchAll(STRING_OR_NUMBER)) checkToken(token);
  return text;
}

/** Whether some JSON texts can be stored without a look at each. */
export function hasOnlyShortNumbers(texts: Uint8Array): boolean {
  return !LONG_NUMBER.test(bufferOf(texts).toString('latin1'));
}

/** SQL over a JSON column gives Lance's binary form, which is never valid as text. */
function fromBytes(bytes: Uint8Array): string {
  const text = bufferOf(bytes).toString();
  try {
    JSON.parse(text);
    if (isUtf8(bytes)) return text;
  } catch {
    // The parser's reason would quote the bytes.
  }
  throw new Misfit("it is not JSON text; in SQL, json_extract(value, '$') gives the text of a JSON value");
}

function jsonValue(item: unknown): unknown {
  if (ArrayBuffer.isView(item) && 'length' in item && !Buffer.isBuffer(item)) return Array.from(item as Float64Array);
  const foreign = [Buffer, Instant, Span, Map, Set].some((kind) => item instanceof kind);
  if (foreign || (typeof item === 'number' && !Number.isFinite(item))) {
    throw new Misfit('JSON has no bytes, times, maps, sets, NaN or infinity; give text, lists and objects');
  }
  return item;
}

function checkToken(token: string): void {
  if (token.startsWith('"') || !LONG_NUMBER.test(token)) return;
  if (/^-?\d{19,20}$/.test(token) && BigInt(token) >= -(2n ** 63n) && BigInt(token) < 2n ** 64n) return;
  try {
    toDouble(new Digits(token));
  } catch (error) {
    if (!(error instanceof Misfit)) throw error;
    throw new Misfit(`Lance would change the number ${show(new Digits(token))}; put it in quotes`);
  }
}

function bufferOf({ buffer, byteOffset, byteLength }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, byteLength);
}
