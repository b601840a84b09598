// Changes the row addresses in an index file. LanceDB decodes and encodes that one column, as if it were table data; the
// other columns' pages stay as they are.
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { create } from '@bufbuild/protobuf';
import { tableFromIPC } from '@uwdata/flechette';
import { LanceError } from '../contract/failures.js';
import type { TableWithBases } from './bases.js';
import { addArrowFile, arrowFilesOf } from './engine.js';
import { ContainerWriter, parseContainer, type Container } from './format/container.js';
import { FragmentSchema, ManifestSchema, type Field } from './format/lance_pb.js';
import { dataPath } from './format/paths.js';
import { Snapshot } from './snapshot.js';
import { inTemporaryFolder, readView, scratchTable } from './view.js';

const BATCH_ROWS = 524_288;

/**
 * The file with other addresses, or `undefined` if it has no such column at its start or end.
 *
 * @param change Gets the addresses as pairs of offset and fragment id, to change in place.
 */
export async function changeAddresses(
  table: TableWithBases,
  bytes: Uint8Array,
  columnName: string,
  change: (halves: Uint32Array) => void,
): Promise<Uint8Array | undefined> {
  const file = parseContainer(bytes);
  const fields = file?.descriptor.schema?.fields ?? [];
  const field = [fields[0], fields.at(-1)].find((each) => each?.name === columnName && each.logicalType === 'uint64');
  if (!file || !field) return undefined;
  if (file.descriptor.rows === 0n) return bytes;
  const column = field === fields[0] ? 0 : file.columns.length - 1;

  const addresses = new BigUint64Array(Number(file.descriptor.rows));
  await readColumn(table, file, field, column, (batch, start) => addresses.set(batch, start));
  change(new Uint32Array(addresses.buffer));
  const parts = await encodeColumn(addresses, field, file.version);
  const writer = new ContainerWriter();
  const pages = file.columns.flatMap((_, at) =>
    at === column ? parts.flatMap((part) => writer.pages(part, 0, at)) : writer.pages(file, at, at),
  );
  const changed = Buffer.concat([...pages, ...writer.finish(file, file.globalBuffers)]);

  await readColumn(table, parseContainer(changed)!, field, column, (batch, start) => {
    if (isDeepStrictEqual(batch, addresses.subarray(start, start + batch.length))) return;
    throw new LanceError(
      'DamagedTable',
      'Nothing was committed, because a remapped index does not read back as written.',
    );
  });
  return changed;
}

function readColumn(
  table: TableWithBases,
  file: Container,
  field: Field,
  column: number,
  visit: (batch: BigUint64Array, start: number) => void,
): Promise<void> {
  const [majorVersion, minorVersion] = file.version.split('.').map(Number);
  const record = { path: 'index.lance', fieldIds: [field.id], columnIndices: [column], majorVersion, minorVersion };
  const fragment = create(FragmentSchema, { files: [record], physicalRows: Number(file.descriptor.rows) });
  const dataFormat = { name: 'lance', version: file.version };
  // The name is Lance's own in a table.
  const fields = [{ ...field, name: 'address' }];
  const manifest = create(ManifestSchema, { fields, dataFormat, writer: { library: 'temporal-lance' } });
  return inTemporaryFolder(async ({ uri: root }) => {
    await mkdir(join(root, 'data'));
    await writeFile(join(root, dataPath(record)), file.bytes);
    const spec = { table, snapshot: new Snapshot(manifest, [], []), guests: [{ root, fragments: [fragment] }] };
    let count = 0;
    await readView(spec, async ({ lance }) => {
      for await (const batch of arrowFilesOf(lance.query())) {
        const addresses = tableFromIPC(new Uint8Array(batch), { useBigInt: true }).getChildAt(0);
        if (addresses.nullCount > 0) return;
        visit(addresses.toArray() as BigUint64Array, count);
        count += addresses.length;
      }
    });
    if (count !== fragment.physicalRows) throw new LanceError('DamagedTable', 'An index file lacks row addresses.');
  });
}

/** Files of this one column, in order. */
async function encodeColumn(addresses: BigUint64Array, { nullable }: Field, version: string): Promise<Container[]> {
  const arrow = await import('apache-arrow');
  const schema = new arrow.Schema([new arrow.Field('address', new arrow.Uint64(), nullable)]);
  return inTemporaryFolder((folder) =>
    scratchTable(folder, schema, { new_table_data_storage_version: version }, async (view) => {
      // LanceDB would write a larger batch in parallel, in any order.
      for (let start = 0; start < addresses.length; start += BATCH_ROWS) {
        const address = arrow.makeVector(addresses.subarray(start, start + BATCH_ROWS));
        await addArrowFile(view.lance, arrow.tableToIPC(new arrow.Table({ address }), 'file'));
      }
      const { fragments } = await view.latest();
      const files = await Promise.all(
        fragments.map(({ files }) => readFile(join(view.store.uri, dataPath(files[0]!)))),
      );
      return files.map((bytes) => parseContainer(bytes)!);
    }),
  );
}
