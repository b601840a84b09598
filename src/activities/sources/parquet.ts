/** Parquet. A stretch is a row group; a task fetches that group's part of the footer, not all of it. */
import { setImmediate } from 'node:timers/promises';

import type { ByteRange } from '../../storage/store.js';
import { rowNamer, sizeOfRows } from './columns.js';
import type { FileFormat, Stretch } from './format.js';
import { COLUMN, columnOf, FILE, GROUP, MAGIC } from './parquet-file.js';
import { GroupReader, WINDOW_BYTES } from './parquet-group.js';
import { arrowFieldsOf } from './parquet-schema.js';
import { fieldsOf, intOf, itemsOf, readStruct, TYPES, type Fields, type Value } from './thrift.js';

/** A footer may not tell how large repeated strings become, so the first rows are measured. */
const FIRST_ROWS = 4096;
/** Bytes of a value by physical type. Byte arrays count their offsets. */
const WIDTHS = [1 / 8, 4, 8, 8, 4, 8, 4, 4];

interface RowGroup {
  firstRow: number;
  /** Parts of the footer. */
  group: ByteRange;
  schema: ByteRange;
  properties?: ByteRange;
}

export const parquet: FileFormat<RowGroup> = {
  name: 'Parquet',

  async survey(file) {
    const tail = Buffer.from(await file.read(Math.max(0, file.pin.size - 8), 8));
    const offset = file.pin.size - 8 - (MAGIC.equals(tail.subarray(4)) ? tail.readUInt32LE() : Infinity);
    if (offset < MAGIC.length) throw new Error('it is cut short');
    const bytes = await file.read(offset, file.pin.size);
    const footer = readStruct(bytes).fields;
    const locate = (value: Value) => ({
      offset: offset + value.bytes.byteOffset - bytes.byteOffset,
      length: value.bytes.length,
    });
    const [schema, properties] = [footer[FILE.schema]!, footer[FILE.properties]];
    const shared = { schema: locate(schema), properties: properties && locate(properties) };

    const stretches: Stretch<RowGroup>[] = [];
    let firstRow = 0;
    for (const group of itemsOf(footer[FILE.groups])) {
      const { rows, columns } = describe(group);
      stretches.push({
        at: { firstRow, group: locate(group), ...shared },
        rows,
        bytes: arrowBytes(columns),
        counted: true,
      });
      firstRow += rows;
      if (stretches.length % 256 === 0) await setImmediate();
    }
    return { fields: arrowFieldsOf({ [FILE.schema]: schema, [FILE.properties]: properties }), stretches };
  },

  async *read(file, at, skip, count) {
    const fetch = async (range: ByteRange | undefined) =>
      range && { type: TYPES.list, bytes: await file.read(range.offset, range.length) };
    const [group, schema, properties] = await Promise.all([at.group, at.schema, at.properties].map(fetch));
    const header = { [FILE.schema]: schema, [FILE.properties]: properties };
    const { rows, columns } = describe(group);
    const reader = await GroupReader.open(file, header, rows, columns);
    const rowsIn = (rowBytes: number) => Math.ceil(WINDOW_BYTES / Math.max(1, rowBytes, arrowBytes(columns) / rows));
    for (let row = skip, step = Math.min(FIRST_ROWS, rowsIn(0)); row < skip + count;) {
      const length = Math.min(step, skip + count - row);
      const window = await reader.read(row, row + length);
      yield { ...window, length, where: rowNamer(file.name, at.firstRow + row) };
      step = rowsIn(sizeOfRows(window.columns, 0, length) / length);
      row += length;
    }
  },
};

function describe(group: Value | undefined): { rows: number; columns: Fields[] } {
  const fields = fieldsOf(group);
  return { rows: intOf(fields[GROUP.rows]), columns: itemsOf(fields[GROUP.columns]).map(columnOf) };
}

/** Dictionary and run-length encodings make the stored size alone too low an estimate. */
function arrowBytes(columns: Fields[]): number {
  const sizes = columns.map((column) => {
    const fixed = intOf(column[COLUMN.values]) * (WIDTHS[intOf(column[COLUMN.type])] ?? 0);
    const variable = intOf(fieldsOf(column[COLUMN.sizeStatistics])[1]);
    return Math.max(intOf(column[COLUMN.plainSize]), fixed + variable);
  });
  return Math.ceil(sizes.reduce((sum, size) => sum + size, 0));
}
