// The container of Lance's data and index files from format 2.0 on: pages by column, global buffers, and a footer that
// finds them. Pages are moved as they are, never decoded.
import { fromBinary, toBinary } from '@bufbuild/protobuf';
import { LanceError } from '../../contract/failures.js';
import { ColumnSchema, FileDescriptorSchema, type Column, type FileDescriptor } from './lance_pb.js';

const FOOTER_BYTES = 40;
const ALIGNMENT = 64;
const PADDING = Buffer.alloc(ALIGNMENT);

export interface Container {
  bytes: Buffer;
  /** As manifests spell it, such as `2.2`. */
  version: string;
  descriptor: FileDescriptor;
  columns: Column[];
  /** The first is the encoded `descriptor`. */
  globalBuffers: Uint8Array[];
}

/** `undefined` unless every position that the file holds is one that moving its pages can keep right. */
export function parseContainer(file: Uint8Array): Container | undefined {
  const bytes = Buffer.from(file.buffer, file.byteOffset, file.length);
  const footer = bytes.subarray(-FOOTER_BYTES);
  if (footer.length < FOOTER_BYTES || footer.toString('latin1', 36) !== 'LANC') return undefined;
  const version = `${footer.readUInt16LE(32)}.${footer.readUInt16LE(34)}`.replace('0.3', '2.0');
  if (!/^2\.[012]$/.test(version)) return undefined;
  const listed = (tableAt: number, countAt: number): Uint8Array[] => {
    const table = slice(bytes, footer.readBigUInt64LE(tableAt), 16n * BigInt(footer.readUInt32LE(countAt)));
    const entry = (at: number) => slice(bytes, table.readBigUInt64LE(16 * at), table.readBigUInt64LE(16 * at + 8));
    return Array.from({ length: table.length / 16 }, (_, at) => entry(at));
  };
  // Decoded from copies, since a writer keeps these records long after the file's bytes.
  const columns = listed(8, 28).map((column) => fromBinary(ColumnSchema, Buffer.from(column)));
  const globalBuffers = listed(16, 24);
  const selfContained = columns.every(
    (column) =>
      column.bufferOffsets.length === 0 && [column, ...column.pages].every((each) => !each.encoding?.storedElsewhere),
  );
  if (!selfContained || !globalBuffers[0]) return undefined;
  return { bytes, version, descriptor: fromBinary(FileDescriptorSchema, globalBuffers[0]), columns, globalBuffers };
}

/** Lays out a new file from the pages of others. Each method returns the next bytes of that file. */
export class ContainerWriter {
  readonly #columns: Column[] = [];
  readonly #rows: bigint[] = [];
  size = 0;

  /** Appends the pages of a column of `source` to column `to`. */
  pages(source: Container, from: number, to: number): Uint8Array[] {
    const column = source.columns[from]!;
    const target = (this.#columns[to] ??= { ...column, pages: [] });
    const rowsBefore = this.#rows[to] ?? 0n;
    this.#rows[to] = rowsBefore + source.descriptor.rows;
    const chunks: Uint8Array[] = [];
    for (const page of column.pages) {
      const place = (offset: bigint, at: number) =>
        this.#place(slice(source.bytes, offset, page.bufferSizes[at]!), chunks);
      target.pages.push({
        ...page,
        bufferOffsets: page.bufferOffsets.map(place),
        firstRow: page.firstRow + rowsBefore,
      });
    }
    return chunks;
  }

  /** Ends the file, with the format version of `model`. */
  finish(model: Container, globalBuffers: readonly Uint8Array[]): Uint8Array[] {
    const chunks: Uint8Array[] = [];
    const tableOf = (buffers: readonly Uint8Array[], alignment: number): Uint8Array =>
      new Uint8Array(
        BigUint64Array.from(buffers.flatMap((each) => [this.#place(each, chunks, alignment), BigInt(each.length)]))
          .buffer,
      );
    const globalTable = tableOf(globalBuffers, ALIGNMENT);
    const footer = Buffer.from(model.bytes.subarray(-FOOTER_BYTES));
    footer.writeBigUInt64LE(BigInt(this.size), 0);
    const columnTable = tableOf(
      this.#columns.map((column) => toBinary(ColumnSchema, column)),
      1,
    );
    footer.writeBigUInt64LE(this.#place(columnTable, chunks, 1), 8);
    footer.writeBigUInt64LE(this.#place(globalTable, chunks, 1), 16);
    footer.writeUInt32LE(globalBuffers.length, 24);
    footer.writeUInt32LE(this.#columns.length, 28);
    this.#place(footer, chunks, 1);
    return chunks;
  }

  #place(buffer: Uint8Array, chunks: Uint8Array[], alignment = ALIGNMENT): bigint {
    const padding = (alignment - (this.size % alignment)) % alignment;
    chunks.push(PADDING.subarray(0, padding), buffer);
    this.size += padding + buffer.length;
    return BigInt(this.size - buffer.length);
  }
}

function slice(bytes: Buffer, offset: bigint, length: bigint): Buffer {
  if (offset + length > bytes.length) throw new LanceError('DamagedTable', 'A Lance file points past its own end.');
  return bytes.subarray(Number(offset), Number(offset + length));
}
