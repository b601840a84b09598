// Rewrites a group by joining the pages of its files, which costs about what copying them does.
import { randomBytes } from 'node:crypto';
import { mkdir, open, type FileHandle } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { create, toBinary } from '@bufbuild/protobuf';
import { MB } from '../../contract/values.js';
import type { TableWithBases } from '../../lance/bases.js';
import { ContainerWriter, parseContainer, type Container } from '../../lance/format/container.js';
import { fileBytes } from '../../lance/format/fragment.js';
import { FileDescriptorSchema, FragmentSchema, type Field, type Fragment } from '../../lance/format/lance_pb.js';
import { dataPath } from '../../lance/format/paths.js';
import { arrowFilesOf } from '../../lance/engine.js';
import { hasBlobSidecars } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { readView, type ViewSpec } from '../../lance/view.js';
import { digest } from '../../storage/json.js';
import { classify } from '../../storage/local.js';
import type { Store } from '../../storage/store.js';
import { sum } from '../job/operation.js';

/** Smaller files have pages that are worth merging, which only encoding them again does. */
const LEAST_FILE_BYTES = 1 * MB;
const MOST_SMALL_SHARE = 0.1;
/** A source is held in memory. */
const MOST_FILE_BYTES = 256 * MB;
/** The disk works while the copying goes on. */
const SYNC_EVERY_BYTES = 32 * MB;
const CHECKED_SOURCES = 8;

/**
 * One fragment with the rows of `sources`, its file under `output`; or `undefined` if Lance has to encode them again.
 * Blob columns are left to Lance, because their values hold positions in their file.
 */
export async function joinPages(
  table: TableWithBases,
  snapshot: Snapshot,
  sources: readonly Fragment[],
  output: Store,
): Promise<Fragment | undefined> {
  if (!table.store.local || !areAlike(snapshot, sources)) return undefined;
  const path = `${randomBytes(25).toString('hex')}.lance`;
  const target = join(output.uri, dataPath({ path }));
  const size = await mkdir(dirname(target), { recursive: true })
    .then(() => open(target, 'wx'))
    .then((handle) => writeJoined(table.store, sources, handle).finally(() => handle.close()))
    .catch(classify);
  if (size === undefined) return undefined;

  // Each of these is a list in protobuf, and lists are joined by joining their bytes.
  const joined = (key: 'rowIds' | 'createdAt' | 'updatedAt') =>
    sources[0]![key] && Buffer.concat(sources.map((source) => source[key]!));
  const { fieldIds, columnIndices, majorVersion, minorVersion } = sources[0]!.files[0]!;
  const fragment = create(FragmentSchema, {
    files: [{ path, fieldIds, columnIndices, majorVersion, minorVersion, size: BigInt(size) }],
    physicalRows: sum(sources, ({ physicalRows }) => physicalRows),
    rowIds: joined('rowIds'),
    createdAt: joined('createdAt'),
    updatedAt: joined('updatedAt'),
  });
  const [before, after] = await Promise.all([
    readSeams({ table, snapshot, fragments: sources }, sources),
    readSeams({ table, snapshot, guests: [{ root: output.uri, fragments: [fragment] }] }, sources),
  ]);
  return before === after ? fragment : undefined;
}

function areAlike(snapshot: Snapshot, sources: readonly Fragment[]): boolean {
  const { fields, dataFormat } = snapshot.manifest;
  const shape = ({ files, rowIds, createdAt, updatedAt }: Fragment): string =>
    JSON.stringify([
      files.map((file) => [file.fieldIds, file.columnIndices, file.majorVersion, file.minorVersion, file.baseId]),
      !rowIds,
      !createdAt,
      !updatedAt,
    ]);
  const [file, ...others] = sources[0]!.files;
  const first = shape(sources[0]!);
  return (
    others.length === 0 &&
    file!.baseId === undefined &&
    dataFormat?.version === `${file!.majorVersion}.${file!.minorVersion}` &&
    dataFormat.version !== '2.0' &&
    file!.fieldIds.every((id) => snapshot.field(id)) &&
    !hasBlobSidecars(snapshot) &&
    !fields.some(isBlobInFile) &&
    sources.every(
      (source) =>
        !source.deletions && shape(source) === first && fileBytes(source) > 0 && fileBytes(source) <= MOST_FILE_BYTES,
    ) &&
    sources.filter((source) => fileBytes(source) < LEAST_FILE_BYTES).length <= MOST_SMALL_SHARE * sources.length
  );
}

function isBlobInFile({ metadata }: Field): boolean {
  return 'lance-encoding:blob' in metadata;
}

/** The size of the file, or `undefined` if a source is not as its record says. */
async function writeJoined(
  store: Store,
  sources: readonly Fragment[],
  output: FileHandle,
): Promise<number | undefined> {
  const writer = new ContainerWriter();
  const buffer = Buffer.allocUnsafeSlow(Math.max(...sources.map(fileBytes)) + 1);
  let [syncing, syncedBytes]: [Promise<void> | undefined, number] = [undefined, 0];
  let last: Container | undefined;
  const write = async (chunks: Uint8Array[]): Promise<void> => {
    // A full disk can cut a write short without an error.
    const { bytesWritten } = await output.writev(chunks);
    if (bytesWritten < sum(chunks, ({ length }) => length))
      await output.writeFile(Buffer.concat(chunks).subarray(bytesWritten));
  };
  try {
    for (const source of sources) {
      const input = await open(join(store.uri, dataPath(source.files[0]!))).catch(() => undefined);
      const read = input && (await readAndClose(input, buffer));
      const file = read?.length === fileBytes(source) ? parseContainer(read) : undefined;
      const fits = file?.globalBuffers.length === 1 && file.columns.length === (last ?? file).columns.length;
      if (!fits || file.descriptor.rows !== BigInt(source.physicalRows)) return undefined;
      // The table's own mark of a blob column can be removed.
      if (file.descriptor.schema?.fields.some(isBlobInFile)) return undefined;
      await write(file.columns.flatMap((_, at) => writer.pages(file, at, at)));
      last = file;
      if (writer.size - syncedBytes < SYNC_EVERY_BYTES) continue;
      await syncing;
      [syncing, syncedBytes] = [output.datasync(), writer.size];
      syncing.catch(() => undefined);
    }
    const descriptor = { ...last!.descriptor, rows: BigInt(sum(sources, ({ physicalRows }) => physicalRows)) };
    await write(writer.finish(last!, [toBinary(FileDescriptorSchema, descriptor)]));
    return writer.size;
  } finally {
    await syncing;
  }
}

async function readAndClose(input: FileHandle, buffer: Buffer): Promise<Buffer> {
  try {
    return buffer.subarray(0, (await input.read(buffer, 0, buffer.length, 0)).bytesRead);
  } finally {
    await input.close();
  }
}

/** The first and last row of some of the sources, as LanceDB reads them from the view. */
function readSeams(spec: ViewSpec, sources: readonly Fragment[]): Promise<string> {
  const everyNth = Math.ceil(sources.length / CHECKED_SOURCES);
  let end = 0;
  const offsets = sources.flatMap(({ physicalRows }, at) => {
    end += physicalRows;
    return at % everyNth === 0 || at === sources.length - 1 ? [...new Set([end - physicalRows, end - 1])] : [];
  });
  return readView(spec, async ({ lance }) => {
    const files: string[] = [];
    for (const offset of offsets) {
      for await (const file of arrowFilesOf(lance.takeOffsets([offset]))) files.push(digest(file.toString('latin1')));
    }
    return files.join();
  });
}
