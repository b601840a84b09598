/** JSON Lines. A stretch is a range of bytes, and owns the lines that start in it. */
import { isUtf8 } from 'node:buffer';
import { setImmediate } from 'node:timers/promises';
import { parse } from 'lossless-json';
import { messageOf } from '../../contract/failures.js';
import { KB, MB } from '../../contract/values.js';
import { isRecord } from './build.js';
import type { RowChunk } from './columns.js';
import type { SourceFile } from './files.js';
import type { FileFormat } from './format.js';
import { Digits, show } from './scalars.js';
import { invalid } from './types.js';

const BLOCK_BYTES = MB;
const MAX_LINE_BYTES = 64 * MB;
const MAX_DEPTH = 64;
const SAMPLE_WINDOWS = 16;
const NEWLINE = 10;

interface Range {
  start: number;
  end: number;
}

export const jsonLines: FileFormat<Range> = {
  name: 'JSON Lines',

  async survey(file, { shape, sampleBytes, stretch }) {
    const { size } = file.pin;
    let [rows, bytes] = [0, 0];
    for (const window of sampleWindows(size, sampleBytes)) {
      for await (const chunk of readLines(file, window, parseForTypes)) {
        for (const row of chunk.rows) shape.add(row);
        rows += chunk.rows.length;
        await setImmediate();
      }
      bytes += window.end - window.start;
    }
    const rowBytes = bytes / Math.max(rows, 1);
    const step = Math.ceil(Math.min(stretch.bytes, stretch.rows * rowBytes)) || 1;
    const stretches = Array.from({ length: Math.ceil(size / step) }, (_, i) => {
      const at = { start: i * step, end: Math.min(size, (i + 1) * step) };
      return {
        at,
        rows: Math.max(1, Math.round((at.end - at.start) / rowBytes)),
        bytes: at.end - at.start,
        counted: false,
      };
    });
    return { stretches: rows === 0 && bytes === size ? [] : stretches };
  },

  read: (file, range, _skip, _rows, { decimals }) => {
    const long = decimals ? LONG_NUMBER : LONG_INTEGER;
    return readLines(file, range, (line) => (long.test(line) ? parseExactly(line, isLong) : JSON.parse(line)));
  },
};

/** `JSON.parse` is several times faster, but rounds numbers of over 15 digits. These find lines that may hold one. */
const LONG_INTEGER = /[:,[]\s*-?\d{16}/;
const LONG_NUMBER = /[:,[]\s*-?[\d.]{16}/;

const isLong = (text: string) => text.length > 15;
const showsType = (text: string) => isLong(text) || /\.0+$/.test(text);

/** Whoever wrote `1.0` means a float. */
function parseForTypes(line: string): unknown {
  return /\.0+\s*[,}\]]/.test(line) || LONG_INTEGER.test(line) ? parseExactly(line, showsType) : JSON.parse(line);
}

/** Python's `json` writes `NaN` and `Infinity`, which JSON lacks. They pass the parser as numbers that nobody writes. */
function parseOrAsPython(line: string, parseLine: (line: string) => unknown): unknown {
  try {
    return parseLine(line);
  } catch (error) {
    const marked = line.replace(/"(?:[^"\\]+|\\.)*"?|NaN|Infinity/g, (token) => STAND_INS[token] ?? token);
    if (marked === line) throw error;
    return parseExactly(marked, showsType);
  }
}

const STAND_INS: Record<string, string> = { NaN: '0e99999', Infinity: '1e99999' };

function parseExactly(line: string, keepDigits: (text: string) => boolean): unknown {
  return parse(line, null, {
    parseNumber: (text) => (text === STAND_INS.NaN ? NaN : keepDigits(text) ? new Digits(text) : Number(text)),
    onDuplicateKey: ({ newValue }) => newValue,
  });
}

function sampleWindows(size: number, budget: number): Range[] {
  if (size <= budget) return [{ start: 0, end: size }];
  const count = Math.max(1, Math.min(SAMPLE_WINDOWS, Math.floor(budget / (16 * KB))));
  const length = Math.floor(budget / count);
  return Array.from({ length: count }, (_, i) => {
    const start = Math.floor((i * (size - length)) / Math.max(1, count - 1));
    return { start, end: start + length };
  });
}

async function* readLines(
  file: SourceFile,
  range: Range,
  parseLine: (line: string) => unknown,
): AsyncGenerator<RowChunk> {
  let linesBefore = 0;
  for await (const { bytes, offset } of wholeLines(file, range)) {
    const rows: unknown[] = [];
    const places: { line: number; byte: number }[] = [];
    const describe = ({ line, byte }: (typeof places)[number]) =>
      range.start === 0 ? `line ${line} of ${file.name}` : `the line at byte ${byte} of ${file.name}`;
    const wellEncoded = isUtf8(bytes);
    for (let start = 0, end; start < bytes.length; start = end + 1) {
      end = bytes.indexOf(NEWLINE, start);
      if (end < 0) end = bytes.length;
      const place = { line: ++linesBefore, byte: offset + start };
      // Trimming also drops a carriage return and a byte order mark.
      const line = bytes.toString('utf8', start, end).trim();
      if (line === '') continue;
      try {
        if (!wellEncoded && !isUtf8(bytes.subarray(start, end))) throw new Error('it is not UTF-8');
        const row = parseOrAsPython(line, parseLine);
        if (!isRecord(row)) throw new Error(`${show(row)} is not an object`);
        if (line.length > 2 * MAX_DEPTH && isTooDeep(row, MAX_DEPTH)) throw new Error('it is nested too deeply');
        rows.push(row);
        places.push(place);
      } catch (error) {
        await file.checkUnchanged();
        throw invalid(`Cannot read ${describe(place)}: ${messageOf(error)}. ${RULE}`);
      }
    }
    yield { rows, where: (row) => describe(places[row]!) };
  }
}

const RULE = 'JSON Lines holds one whole JSON object on each line, in UTF-8.';

function isTooDeep(value: unknown, depth: number): boolean {
  if (typeof value !== 'object' || value === null) return false;
  const items: unknown[] = Array.isArray(value) ? value : Object.values(value);
  return depth === 0 || items.some((item) => typeof item === 'object' && isTooDeep(item, depth - 1));
}

/** Blocks of the complete lines that start in the range. */
async function* wholeLines(file: SourceFile, { start, end }: Range): AsyncGenerator<{ bytes: Buffer; offset: number }> {
  // The byte before the range tells whether a line starts with it.
  let offset = Math.max(0, start - 1);
  let inEarlierLine = start > 0;
  let pending: Buffer = Buffer.alloc(0);
  while (offset < end) {
    const position = offset + pending.length;
    const wanted = Math.max(pending.length, Math.min(BLOCK_BYTES, Math.max(0, end - position) + 16 * KB));
    const more = await file.read(position, wanted);
    pending = Buffer.concat([pending, more]);
    let used: number;
    if (inEarlierLine) {
      used = pending.indexOf(NEWLINE) + 1;
      inEarlierLine = used === 0;
      if (inEarlierLine) used = pending.length;
    } else {
      const afterLast = pending.indexOf(NEWLINE, end - 1 - offset) + 1;
      used =
        afterLast || (position + more.length === file.pin.size ? pending.length : pending.lastIndexOf(NEWLINE) + 1);
      if (used > 0) yield { bytes: pending.subarray(0, used), offset };
      else if (pending.length > MAX_LINE_BYTES) {
        throw invalid(`The line at byte ${offset} of ${file.name} is longer than ${MAX_LINE_BYTES / MB} MB. ${RULE}`);
      }
    }
    offset += used;
    pending = pending.subarray(used);
  }
}
