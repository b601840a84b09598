/** One page of a Parquet column: its header, and the parts of its body. */
import { tableFromIPC } from '@uwdata/flechette';
import { uncompress } from 'snappy';
import { assemble, COLUMN, decode, ELEMENT, FILE } from './parquet-file.js';
import { Cursor, fieldsOf, i32, intOf, list, struct, text, TYPES, type Fields } from './thrift.js';

/** Field ids of a page's header, and of the headers in it. A dictionary's starts as `V1` does. */
const PAGE = { kind: 1, plainSize: 2, size: 3, v1: 5, dictionary: 7, v2: 8 } as const;
const V1 = { values: 1, encoding: 2, definitionEncoding: 3, repetitionEncoding: 4 } as const;
const V2 = { values: 1, nulls: 2, rows: 3, encoding: 4, definitionSize: 5, repetitionSize: 6, compressed: 7 } as const;
const KINDS = { v1: 0, dictionary: 2, v2: 3 };
export const ENCODINGS = { plain: 0, oldDictionary: 2, runs: 3, delta: 5, dictionary: 8 };
const CODECS = { none: 0, snappy: 1 };
const [REQUIRED, FIXED_BYTES] = [0, 7];

/** The parts of a page of a column in a list. */
export interface PageParts {
  repetitions: Uint8Array;
  /** Missing if they are in an obsolete encoding. */
  definitions?: Uint8Array;
  values(): Promise<Uint8Array>;
}

export class PageHeader {
  readonly #kind: number;
  readonly #details: Fields;
  /** Of the header and the body. */
  readonly size: number;

  constructor(
    private readonly fields: Fields,
    private readonly length: number,
    private readonly column: Fields,
  ) {
    this.#kind = intOf(fields[PAGE.kind]);
    this.#details = fieldsOf(fields[PAGE.v1] ?? fields[PAGE.v2] ?? fields[PAGE.dictionary]);
    this.size = length + intOf(fields[PAGE.size]);
    if (this.size < length || this.count < 0) throw new Error('a page is damaged');
  }

  get isDictionary(): boolean {
    return this.#kind === KINDS.dictionary;
  }

  /** Of values, with nulls. */
  get count(): number {
    return intOf(this.#details[V1.values]);
  }

  get encoding(): number {
    return intOf(this.#details[this.#kind === KINDS.v2 ? V2.encoding : V1.encoding]);
  }

  /** All that follows the header of a dictionary or a version 1 page. */
  content(page: Uint8Array): Promise<Uint8Array> {
    return this.#decompress(page.subarray(this.length), 0);
  }

  async parts(page: Uint8Array): Promise<PageParts> {
    const detail = (id: number): number => intOf(this.#details[id]);
    if (this.#kind === KINDS.v2) {
      const body = page.subarray(this.length);
      const [split, levels] = [detail(V2.repetitionSize), detail(V2.repetitionSize) + detail(V2.definitionSize)];
      const [stored, plain] = [body.subarray(levels), this.#details[V2.compressed]?.type === TYPES.false];
      const values = () => (plain ? Promise.resolve(stored) : this.#decompress(stored, levels));
      return { repetitions: body.subarray(0, split), definitions: body.subarray(split, levels), values };
    }
    if (detail(V1.repetitionEncoding) !== ENCODINGS.runs) throw new Error('it uses obsolete encodings');
    const [repetitions, rest] = lengthPrefixed(await this.content(page));
    const [definitions, values] = detail(V1.definitionEncoding) === ENCODINGS.runs ? lengthPrefixed(rest) : [];
    return { repetitions, definitions, values: () => Promise.resolve(values!) };
  }

  /** @param uncompressed How many bytes of the page's plain size lie outside `stored`. */
  async #decompress(stored: Uint8Array, uncompressed: number): Promise<Uint8Array> {
    const codec = intOf(this.column[COLUMN.codec]);
    if (codec === CODECS.none) return stored;
    const size = intOf(this.fields[PAGE.plainSize]) - uncompressed;
    if (codec !== CODECS.snappy) return decompressInWasm(this.column, stored, size);
    // Most writers' default. Its first bytes say how much memory to take, and 3 bytes stand for at most 64.
    if (new Cursor(stored).unsigned() !== size || size > 22 * stored.length) throw new Error('a page is damaged');
    // Only a collection of the whole heap would free the library's own buffer.
    return (await uncompress(stored, { copyOutputData: true })) as Buffer;
  }
}

/** A page that claims rows and holds nothing. */
export function emptyPage(rows: number): Uint8Array {
  const zeros = [V2.nulls, V2.encoding, V2.definitionSize, V2.repetitionSize].map((id) => [id, i32(0)] as const);
  return struct({
    [PAGE.kind]: i32(KINDS.v2),
    [PAGE.plainSize]: i32(0),
    [PAGE.size]: i32(0),
    [PAGE.v2]: struct({ ...Object.fromEntries(zeros), [V2.values]: i32(rows), [V2.rows]: i32(rows) }),
  }).bytes;
}

function lengthPrefixed(bytes: Uint8Array): [part: Uint8Array, rest: Uint8Array] {
  const end = 4 + new DataView(bytes.buffer, bytes.byteOffset, bytes.length).getUint32(0, true);
  return [bytes.subarray(4, end), bytes.subarray(end)];
}

/** parquet-wasm has every codec but exports none, so it is handed the bytes as a column of one long binary value. */
function decompressInWasm(column: Fields, stored: Uint8Array, size: number): Uint8Array {
  const name = text('page');
  const leaf = {
    [ELEMENT.type]: i32(FIXED_BYTES),
    [ELEMENT.width]: i32(size),
    [ELEMENT.repetition]: i32(REQUIRED),
    [ELEMENT.name]: name,
  };
  const schema = list([struct({ [ELEMENT.name]: name, [ELEMENT.children]: i32(1) }), struct(leaf)]);
  const header = struct({
    [PAGE.kind]: i32(KINDS.v1),
    [PAGE.plainSize]: i32(size),
    [PAGE.size]: i32(stored.length),
    [PAGE.v1]: struct({
      [V1.values]: i32(1),
      [V1.encoding]: i32(ENCODINGS.plain),
      [V1.definitionEncoding]: i32(ENCODINGS.runs),
      [V1.repetitionEncoding]: i32(ENCODINGS.runs),
    }),
  });
  const chunk = { column: { ...column, [COLUMN.type]: i32(FIXED_BYTES) }, pages: [header.bytes, stored] };
  return tableFromIPC(decode(assemble({ [FILE.schema]: schema }, 1, [chunk])))
    .getChildAt(0)
    .at(0) as Uint8Array;
}
