import { tableFromIPC } from '@uwdata/flechette';
import { ParquetFile, type RecordBatch, type RowGroupMetaData } from 'parquet-wasm/node';
import { MB } from '../../contract/values.js';
import type { SourceFile } from './files.js';
import type { FileFormat } from './format.js';
import { chunksOf } from './ipc.js';

const BATCH_BYTES = 4 * MB;

interface RowGroup {
  index: number;
  firstRow: number;
  batchRows: number;
}

export const parquet: FileFormat<RowGroup> = {
  async survey(file) {
    const { reader, decoding } = await open(file);
    try {
      const { fields } = await decoding(() => tableFromIPC(reader.schema().intoIPCStream()).schema);
      const metadata = reader.metadata();
      let firstRow = 0;
      const stretches = metadata.rowGroups().map((group, index) => {
        const [rows, bytes] = [group.numRows(), arrowBytes(group)];
        const batchRows = Math.max(1, Math.min(65_536, Math.floor((BATCH_BYTES * rows) / (bytes || 1))));
        group.free();
        firstRow += rows;
        return { at: { index, firstRow: firstRow - rows, batchRows }, rows, bytes, counted: true };
      });
      metadata.free();
      return { fields, stretches };
    } finally {
      reader.free();
    }
  },

  async *read(file, { index, firstRow, batchRows }, skip, rows) {
    const { reader, decoding } = await open(file);
    const options = { rowGroups: [index], offset: skip, limit: rows, batchSize: batchRows };
    const batches = ((await decoding(() => reader.stream(options))) as ReadableStream<RecordBatch>).getReader();
    try {
      for (let row = firstRow + skip; ;) {
        const table = await decoding(async () => {
          const { value } = await batches.read();
          return value && tableFromIPC(value.intoIPCStream(), { useBigInt: true });
        });
        if (!table) return;
        yield* chunksOf(table, file.name, row);
        row += table.numRows;
      }
    } finally {
      await batches.cancel().catch(() => undefined);
      reader.free();
    }
  },
};

async function open(file: SourceFile) {
  const decoding = <T>(decode: () => T | Promise<T>) => file.decoding('Parquet', decode);
  const blob = {
    size: file.pin.size,
    slice: (start: number, end: number) => ({
      arrayBuffer: async () => new Uint8Array(await file.read(start, end - start)).buffer,
    }),
  };
  return { reader: await decoding(() => ParquetFile.fromFile(blob as unknown as Blob)), decoding };
}

/** Dictionary and run-length encodings make the stored size too low an estimate. */
function arrowBytes(group: RowGroupMetaData): number {
  return group.columns().reduce((sum, column) => {
    const bytes = Math.max(column.uncompressedSize(), 4 * column.numValues());
    column.free();
    return sum + bytes;
  }, 0);
}
