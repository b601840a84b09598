/** `{ uri }` sources: which format a file has, what its folders' names add, and its pieces. */
import { unescape } from 'node:querystring';
import * as f from '@uwdata/flechette';
import pLimit from 'p-limit';
import type { Resolver } from '../../catalog/resolver.js';
import { KB, MB } from '../../contract/values.js';
import { buildColumn } from './build.js';
import { valuesOf, type Chunk } from './columns.js';
import { listFiles, SourceFile, type PinnedFile } from './files.js';
import type { FileFormat, Needs, SurveyOptions } from './format.js';
import type { SourceColumns } from './schema.js';
import { namesVector, Shape } from './shapes.js';
import type { Piece, Planned } from './splits.js';
import { invalid, itemOf, plainField } from './types.js';

const FORMATS: Record<FormatName, () => Promise<FileFormat<unknown>>> = {
  parquet: async () => (await import('./parquet.js')).parquet,
  ipc: async () => (await import('./ipc.js')).ipc,
  jsonLines: async () => (await import('./json-lines.js')).jsonLines,
};
type FormatName = 'parquet' | 'ipc' | 'jsonLines';

/** How much JSON of one source is read to infer types. */
const SAMPLE_BYTES = 8 * MB;
const VECTOR_SAMPLE_ROWS = 1024;

export interface FilePart {
  file: PinnedFile;
  format: FormatName;
  at: unknown;
  /** The columns that `name=value` folders stand for. */
  partition: Partition;
}

type Partition = Record<string, string | number | null>;

export async function planFiles(uri: string, stretch: SurveyOptions['stretch'], resolver: Resolver): Promise<Planned> {
  const files = await listFiles(uri, resolver);
  const partitions = partitionsOf(files);
  const total = files.reduce((sum, { pin }) => sum + pin.size, 0);
  const formats = await pLimit(16).map(files, formatOf);
  const shape = new Shape();
  const typed = new Map<string, Extract<SourceColumns, { fields: unknown }>>();
  const pieces: Piece[] = [];

  // Samples are taken in turn, so that the order of columns does not depend on which file answers first.
  const [inTurn, together] = [pLimit(1), pLimit(16)];
  const surveys = await Promise.all(
    files.map((file, i) =>
      (formats[i] === 'jsonLines' ? inTurn : together)(async () => {
        const sampleBytes = Math.max(4 * KB, Math.ceil((SAMPLE_BYTES * file.pin.size) / (total || 1)));
        const format = await FORMATS[formats[i]!]();
        return format
          .survey(file, { shape, sampleBytes, stretch })
          .catch((error: unknown) => file.explain(format.name, error));
      }),
    ),
  ).finally(() => [inTurn, together].forEach((limit) => limit.clearQueue()));

  for (const [i, { fields, stretches }] of surveys.entries()) {
    const [file, partition] = [files[i]!, partitions[i]!];
    const own = stretches.map(({ at, ...size }) => ({
      ...size,
      label: file.name,
      part: { file: file.pin, format: formats[i]!, at, partition: partition.values },
    }));
    for (const piece of own) if (piece.rows > 0) pieces.push(piece);
    if (!fields) {
      if (own.length > 0) shape.add(partition.values);
      continue;
    }
    const all = [...fields, ...partition.fields.filter(({ name }) => !fields.some((field) => field.name === name))];
    const key = JSON.stringify(all);
    const columns = typed.get(key) ?? { label: file.name, fields: all };
    typed.set(key, columns);
    const first = own.find(({ rows }) => rows > 0);
    if (first) columns.vectors ??= await vectorsOf(fields, first.part, first.rows, resolver);
  }
  return { columns: [...typed.values(), ...(shape.fields.size > 0 ? [{ label: uri, shape }] : [])], pieces };
}

export async function* readFilePart(
  { file: pin, format, at, partition }: FilePart,
  skip: number,
  rows: number,
  needs: Needs,
  resolver: Resolver,
): AsyncGenerator<Chunk> {
  const file = new SourceFile(pin, await resolver.store(pin.root));
  await file.checkUnchanged();
  const reader = await FORMATS[format]();
  try {
    for await (const chunk of reader.read(file, at, skip, rows, needs)) yield withPartition(chunk, partition);
  } catch (error) {
    await file.explain(reader.name, error);
  }
  await file.checkUnchanged();
}

async function formatOf(file: SourceFile): Promise<FormatName> {
  const start = Buffer.from(await file.read(0, 64));
  const magic = start.toString('latin1');
  if (magic.startsWith('PAR1')) return 'parquet';
  if (magic.startsWith('ARROW1') || magic.startsWith('\xff\xff\xff\xff')) return 'ipc';
  if (/\.(jsonl|ndjson|json)$/i.test(file.name) || /^\s*\{/.test(start.toString())) return 'jsonLines';
  throw invalid(
    `${file.name} is ${start.length === 0 ? 'empty' : 'not in a supported format'}. Sources are Parquet, Arrow IPC ` +
      '(file or stream), uncompressed JSON Lines, Lance tables and inline rows. Convert the file, or leave it out with a glob.',
  );
}

/** Hive's layout: the files below `day=3/` leave out the column `day`. It is an integer if all its values are. */
function partitionsOf(files: SourceFile[]): { fields: f.Field[]; values: Partition }[] {
  const texts = files.map(({ pin }) =>
    [...pin.path.matchAll(/(?<=^|\/)([^/=]+)=([^/]*)\//g)].map(
      ([, name, text]) => [unescape(name!), text === '__HIVE_DEFAULT_PARTITION__' ? null : unescape(text!)] as const,
    ),
  );
  const textual = new Set(
    texts.flat().flatMap(([name, text]) => (/^(0|-?[1-9]\d{0,14})$/.test(text ?? '0') ? [] : name)),
  );
  return texts.map((entries) => ({
    fields: entries.map(([name]) => f.field(name, textual.has(name) ? f.utf8() : f.int64())),
    values: Object.fromEntries(entries.map(([name, text]) => [name, text && !textual.has(name) ? Number(text) : text])),
  }));
}

function withPartition(chunk: Chunk, partition: Partition): Chunk {
  if (Object.keys(partition).length === 0) return chunk;
  if ('rows' in chunk) return { ...chunk, rows: chunk.rows.map((row) => ({ ...partition, ...(row as object) })) };
  const [fields, columns] = [[...chunk.fields], [...chunk.columns]];
  for (const [name, value] of Object.entries(partition)) {
    if (fields.some((field) => field.name === name)) continue;
    const field = f.field(name, value === null ? f.nullType() : typeof value === 'number' ? f.int64() : f.utf8());
    fields.push(field);
    columns.push(buildColumn(field, new Array(chunk.length).fill(value), name, false));
  }
  return { ...chunk, fields, columns };
}

/** Lists of floats that are named like vectors, and whose first rows have one length. */
async function vectorsOf(
  fields: f.Field[],
  part: FilePart,
  rows: number,
  resolver: Resolver,
): Promise<Map<string, number>> {
  const lengths = new Map(
    fields
      .map(plainField)
      .filter(({ name, type }) => namesVector(name) && type.typeId === f.Type.List)
      .filter(({ type }) => itemOf(type).type.typeId === f.Type.Float)
      .map(({ name }) => [name, new Set<number>()]),
  );
  if (lengths.size === 0) return new Map();
  for await (const chunk of readFilePart(part, 0, Math.min(rows, VECTOR_SAMPLE_ROWS), { decimals: false }, resolver)) {
    if ('rows' in chunk) continue;
    for (const [name, seen] of lengths) {
      const column = chunk.columns[chunk.fields.findIndex((field) => field.name === name)]!;
      for (const list of Array.from(valuesOf(column, 0, chunk.length))) if (list) seen.add((list as unknown[]).length);
    }
  }
  return new Map([...lengths].flatMap(([name, seen]) => (seen.size === 1 ? [[name, [...seen][0]!]] : [])));
}
