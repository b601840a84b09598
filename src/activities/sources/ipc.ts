/** Arrow IPC files and streams. Batches are found by their headers and fetched by range. */
import {
  CompressionType,
  getCompressionCodec,
  setCompressionCodec,
  type CompressionType_,
  type Field,
} from '@uwdata/flechette';
import { DictionaryBatch } from 'apache-arrow/fb/dictionary-batch';
import { Footer } from 'apache-arrow/fb/footer';
import { Message } from 'apache-arrow/fb/message';
import { MessageHeader } from 'apache-arrow/fb/message-header';
import { RecordBatch } from 'apache-arrow/fb/record-batch';
import { ByteBuffer } from 'flatbuffers';
import { decompressFrameSync } from 'lz4-napi';
import { ZSTDDecoder } from 'zstddec';
import { KB, MB } from '../../contract/values.js';
import type { ByteRange } from '../../storage/store.js';
import { rowNamer, type ColumnChunk } from './columns.js';
import { aligned, chunksOf, decodeIpc } from './decode.js';
import type { SourceFile } from './files.js';
import type { FileFormat, Stretch } from './format.js';
import { encodeIpc } from './fragments.js';
import { assertLengthsFit } from './ipc-lengths.js';
import { isRangeable, readRows } from './ipc-ranges.js';
import { invalid } from './types.js';

const MAGIC = Buffer.from('ARROW1');
/** Neighbouring batches up to this size are fetched together. */
const STRETCH_BYTES = 8 * MB;
const MAX_WHOLE_BYTES = 1024 * MB;

interface Batches extends ByteRange {
  firstRow: number;
  /** The schema message of a stream, or the footer of a file. */
  schema: ByteRange & { footer: boolean };
  dictionaries: ByteRange[];
  /** One large batch, of which any rows can be fetched alone. */
  ranged: boolean;
}

export const ipc: FileFormat<Batches> = {
  name: 'Arrow IPC',

  async survey(file) {
    const stretches: Stretch<Batches>[] = [];
    const { schema, messages } = await layoutOf(file);
    const { fields } = decodeIpc(await readSchema(file, schema)).schema;
    let dictionaries: (ByteRange & { id: bigint })[] = [];
    let firstRow = 0;
    for await (const { message, ...range } of messages) {
      if (message.headerType() === MessageHeader.DictionaryBatch) {
        const header = message.header(new DictionaryBatch()) as DictionaryBatch;
        const kept = dictionaries.filter(({ id }) => header.isDelta() || id !== header.id());
        dictionaries = [...kept, { ...range, id: header.id() }];
        continue;
      }
      if (message.headerType() !== MessageHeader.RecordBatch) throw new Error('it holds more than one schema');
      const header = message.header(new RecordBatch()) as RecordBatch;
      const [rows, bytes] = [Number(header.length()), range.length * (header.compression() ? 2 : 1)];
      const ranged = bytes > STRETCH_BYTES && !header.compression() && fields.every(isRangeable);
      if (!ranged && range.length > MAX_WHOLE_BYTES) {
        throw invalid(
          `${file.name} has a record batch of ${Math.ceil(range.length / MB)} MB that can only be read whole, and ` +
            `the limit is ${MAX_WHOLE_BYTES / MB} MB. Write the file in smaller batches.`,
        );
      }
      const last = stretches.at(-1);
      if (last && last.at.offset + last.at.length === range.offset && last.bytes + bytes <= STRETCH_BYTES) {
        last.at.length += range.length;
        last.rows += rows;
        last.bytes += bytes;
      } else {
        const at = { ...range, firstRow, schema, ranged, dictionaries: dictionaries.map(({ id, ...rest }) => rest) };
        stretches.push({ at, rows, bytes, counted: true, seekable: ranged });
      }
      firstRow += rows;
    }
    return { fields, stretches };
  },

  async *read(file, at, skip, rows) {
    const schema = await readSchema(file, at.schema);
    if (at.ranged) {
      yield* readInWindows(file, at, decodeIpc(schema).schema.fields, skip, skip + rows);
      return;
    }
    const messages = [...at.dictionaries, at].map(async ({ offset, length }) =>
      aligned(await file.read(offset, length)),
    );
    const all = [schema, ...(await Promise.all(messages))];
    await registerCodecs();
    let first = 0;
    for (const chunk of chunksOf(decodeIpc(all), file.name, at.firstRow)) {
      const [start, end] = [Math.max(0, skip - first), Math.min(chunk.length, skip + rows - first)];
      if (start < end) yield { ...chunk, start, length: end };
      first += chunk.length;
    }
  },
};

async function* readInWindows(
  file: SourceFile,
  at: Batches,
  fields: Field[],
  from: number,
  to: number,
): AsyncGenerator<ColumnChunk> {
  const { message } = (await headerReader(file)(at.offset))!;
  const batch = message.header(new RecordBatch()) as RecordBatch;
  const body = at.offset + at.length - Number(message.bodyLength());
  const step = Math.ceil((Number(batch.length()) * STRETCH_BYTES) / at.length);
  for (let start = from; start < to; start += step) {
    const end = Math.min(to, start + step);
    const columns = await readRows(file, batch, body, fields, [start, end]);
    yield { fields, columns, length: end - start, where: rowNamer(file.name, at.firstRow + start) };
  }
}

const zstd = new ZSTDDecoder();

/** flechette keeps codecs for the whole process. Without an encoder of someone else's, buffers are stored as they are. */
async function registerCodecs(): Promise<void> {
  await zstd.init();
  const register = (type: CompressionType_, decode: (bytes: Uint8Array, size: number) => Uint8Array) =>
    setCompressionCodec(type, {
      encode: (bytes) => bytes,
      ...getCompressionCodec(type),
      decode(bytes, size) {
        if (size < 0 || size > MAX_WHOLE_BYTES) throw new Error(`a compressed buffer claims ${size} bytes`);
        const plain = decode(bytes, size);
        if (plain.length !== size) throw new Error('a compressed buffer is damaged');
        return aligned(plain);
      },
    });
  register(CompressionType.ZSTD, (bytes, size) => zstd.decode(bytes, size));
  register(CompressionType.LZ4_FRAME, (bytes) =>
    decompressFrameSync(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length)),
  );
}

type Located = ByteRange & { message: Message };

async function layoutOf(file: SourceFile): Promise<{ schema: Batches['schema']; messages: AsyncIterable<Located> }> {
  const messageAt = headerReader(file);
  const { size } = file.pin;
  if (!MAGIC.equals(await file.read(0, MAGIC.length))) {
    const { length } = (await messageAt(0))!;
    async function* inOrder() {
      let offset = length;
      for (let found; (found = await messageAt(offset)); offset += found.length) yield found;
      if (size - offset > 8) throw new Error('more data follows the end of the stream');
    }
    return { schema: { offset: 0, length, footer: false }, messages: inOrder() };
  }

  const tail = Buffer.from(await file.read(size - 10, 10));
  if (!MAGIC.equals(tail.subarray(4))) throw new Error('it is cut short');
  const schema = { offset: size - 10 - tail.readInt32LE(), length: tail.readInt32LE() + 10, footer: true };
  const footer = Footer.getRootAsFooter(new ByteBuffer(await file.read(schema.offset, schema.length)));
  assertLengthsFit(footer);
  async function* asListed() {
    for (let i = 0; i < footer.dictionariesLength(); i++)
      yield (await messageAt(Number(footer.dictionaries(i)!.offset())))!;
    for (let i = 0; i < footer.recordBatchesLength(); i++)
      yield (await messageAt(Number(footer.recordBatches(i)!.offset())))!;
  }
  return { schema, messages: asListed() };
}

/** Reads ahead, so that a run of small batches costs few requests. */
function headerReader(file: SourceFile): (offset: number) => Promise<Located | undefined> {
  let [window, windowStart]: [Uint8Array, number] = [new Uint8Array(0), 0];
  const bytesAt = async (offset: number, length: number) => {
    if (offset < windowStart || offset + length > windowStart + window.length) {
      [window, windowStart] = [await file.read(offset, Math.max(length, 64 * KB)), offset];
    }
    return window.subarray(offset - windowStart, offset - windowStart + length);
  };
  return async (offset) => {
    if (offset === file.pin.size) return undefined;
    const prefix = Buffer.from(await bytesAt(offset, 8));
    if (prefix.length < 8 || prefix.readInt32LE() !== -1) throw new Error(`no message starts at byte ${offset}`);
    const headerLength = prefix.readUInt32LE(4);
    if (headerLength === 0) return undefined;
    if (offset + 8 + headerLength > file.pin.size) throw new Error('it is cut short');
    const message = Message.getRootAsMessage(new ByteBuffer(await bytesAt(offset + 8, headerLength)));
    assertLengthsFit(message);
    const length = 8 + headerLength + Number(message.bodyLength());
    if (length < 8 || offset + length > file.pin.size) throw new Error('it is cut short');
    return { offset, length, message };
  };
}

/** Not every writer repeats the schema at the start of a file, so the footer is decoded as a file without batches. */
async function readSchema(file: SourceFile, { offset, length, footer }: Batches['schema']): Promise<Uint8Array> {
  const bytes = await file.read(offset, length);
  if (!footer) return bytes;
  const { bb, bb_pos: table } = Footer.getRootAsFooter(new ByteBuffer(bytes));
  for (const blocks of [8, 10].map((slot) => bb!.__offset(table, slot)).filter(Boolean)) {
    bb!.writeInt32(bb!.__vector(table + blocks) - 4, 0);
  }
  return encodeIpc(decodeIpc(Buffer.concat([MAGIC, new Uint8Array(2), bytes])).schema.fields, [], 'stream');
}
