/** Arrow IPC files and streams. Batches are found by their headers and fetched by range. */
import { CompressionType, setCompressionCodec, tableFromIPC, type Table } from '@uwdata/flechette';
import { DictionaryBatch } from 'apache-arrow/fb/dictionary-batch';
import { Footer } from 'apache-arrow/fb/footer';
import { Message } from 'apache-arrow/fb/message';
import { MessageHeader } from 'apache-arrow/fb/message-header';
import { RecordBatch } from 'apache-arrow/fb/record-batch';
import { ByteBuffer } from 'flatbuffers';
import { decompress } from 'fzstd';
import { decompressFrameSync } from 'lz4-napi';
import { KB, MB } from '../../contract/values.js';
import type { ByteRange } from '../../storage/store.js';
import type { Column, ColumnChunk } from './columns.js';
import type { SourceFile } from './files.js';
import type { FileFormat, Stretch } from './format.js';
import { encodeIpc } from './fragments.js';

const FORMAT = 'Arrow IPC';
const MAGIC = Buffer.from('ARROW1');
/** Neighbouring batches up to this size are fetched together. */
const STRETCH_BYTES = 8 * MB;

interface Batches extends ByteRange {
  firstRow: number;
  /** The schema message of a stream, or the footer of a file. */
  schema: ByteRange & { footer: boolean };
  dictionaries: ByteRange[];
}

export const ipc: FileFormat<Batches> = {
  survey: (file) =>
    file.decoding(FORMAT, async () => {
      const stretches: Stretch<Batches>[] = [];
      const { schema, messages } = await layoutOf(file);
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
        const last = stretches.at(-1);
        if (last && last.at.offset + last.at.length === range.offset && last.bytes + bytes <= STRETCH_BYTES) {
          last.at.length += range.length;
          last.rows += rows;
          last.bytes += bytes;
        } else {
          const ranges = dictionaries.map(({ offset, length }) => ({ offset, length }));
          stretches.push({ at: { ...range, firstRow, schema, dictionaries: ranges }, rows, bytes, counted: true });
        }
        firstRow += rows;
      }
      return { fields: tableFromIPC(await readSchema(file, schema)).schema.fields, stretches };
    }),

  async *read(file, at, skip, rows) {
    const table = await file.decoding(FORMAT, async () => {
      const messages = [...at.dictionaries, at].map(async ({ offset, length }) =>
        aligned(await file.read(offset, length)),
      );
      return decodeIpc(await Promise.all([readSchema(file, at.schema), ...messages]));
    });
    let first = 0;
    for (const chunk of chunksOf(table, file.name, at.firstRow)) {
      const [start, end] = [Math.max(0, skip - first), Math.min(chunk.length, skip + rows - first)];
      if (start < end) yield { ...chunk, start, length: end };
      first += chunk.length;
    }
  },
};

export function decodeIpc(messages: Uint8Array | Uint8Array[]): Table {
  const encode = () => {
    throw new Error('Arrow data is never compressed here.');
  };
  setCompressionCodec(CompressionType.ZSTD, {
    encode,
    decode: (bytes, size) => decompress(bytes, new Uint8Array(size)),
  });
  setCompressionCodec(CompressionType.LZ4_FRAME, {
    encode,
    decode: ({ buffer, byteOffset, length }) => aligned(decompressFrameSync(Buffer.from(buffer, byteOffset, length))),
  });
  return tableFromIPC(messages, { useBigInt: true, useBigIntTimestamp: true, useDecimalInt: true });
}

export function* chunksOf(table: Table, source: string, firstRow: number): Generator<ColumnChunk> {
  let next = firstRow;
  for (const [i, { length }] of (table.children[0]?.data ?? []).entries()) {
    const first = next;
    const columns = table.children.map(({ data }) => data[i] as unknown as Column);
    yield { fields: table.schema.fields, columns, length, where: (row) => `row ${first + row + 1} of ${source}` };
    next += length;
  }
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
  return encodeIpc(tableFromIPC(Buffer.concat([MAGIC, new Uint8Array(2), bytes])).schema.fields, [], 'stream');
}

function aligned(bytes: Uint8Array): Uint8Array {
  return bytes.byteOffset % 8 === 0 ? bytes : new Uint8Array(bytes);
}
