// Real tables, made and read by plain LanceDB.
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import * as lancedb from '@lancedb/lancedb';
import { Field, FixedSizeList, Float32, Int32, List, Schema, Utf8 } from 'apache-arrow';
import { expect } from 'vitest';
import {
  decodeInlineTransaction,
  decodeManifestFile,
  encodeManifestFile,
} from '../../dist/lance/format/manifest-file.js';
import { dataPath, deletionPath, segmentFolder, sidecarFolder } from '../../dist/lance/format/paths.js';

export const DIMENSIONS = 16;
const WORDS = ['alpha', 'bravo', 'charlie', 'delta', 'echo', 'foxtrot', 'golf', 'hotel', 'india', 'juliett', 'kilo'];

export const SCHEMA = new Schema([
  new Field('id', new Int32(), false),
  new Field('day', new Int32(), true),
  new Field('text', new Utf8(), true),
  new Field('tags', new List(new Field('item', new Utf8(), true)), true),
  new Field('vector', new FixedSizeList(DIMENSIONS, new Field('item', new Float32(), true)), true),
]);

/** Row `id` of the sample table, always the same. */
export function row(id: number, changes = {}) {
  let seed = id * 2654435761 + 1;
  const random = () => ((seed = (Math.imul(seed ^ (seed >>> 15), 2246822519) + 374761393) >>> 0) >>> 8) / 2 ** 24;
  const words = Array.from({ length: 2 + (id % 4) }, () => WORDS[Math.floor(random() * WORDS.length)]);
  const vector = Array.from({ length: DIMENSIONS }, random);
  return { id, day: id % 5, text: words.join(' '), tags: [`t${id % 3}`, `u${id % 7}`], vector, ...changes };
}

export function rows(from: number, count: number, changes = {}) {
  return Array.from({ length: count }, (_, at) => row(from + at, changes));
}

const database = (uri: string) => lancedb.connect(pathToFileURL(dirname(uri)).href, { readConsistencyInterval: 0 });

/** A handle that always reads the latest version. */
export async function open(uri: string) {
  return (await database(uri)).openTable(basename(uri, '.lance'));
}

/** LanceDB's `optimize()`, removing every version from before the call. */
export async function optimizeAndPrune(native: lancedb.Table, options = {}) {
  // Versions are dated in nanoseconds, so one from the cutoff's own millisecond would stay.
  await setTimeout(2);
  return native.optimize({ cleanupOlderThan: new Date(), ...options });
}

/** The sample table, with ids from 0 in `fragments` fragments of `size` rows. */
export async function makeTable(
  uri: string,
  { fragments = 4, size = 50, stable = false, storageOptions = {}, schema = SCHEMA } = {},
) {
  const table = await (
    await database(uri)
  ).createEmptyTable(basename(uri, '.lance'), schema, {
    storageOptions: { new_table_enable_stable_row_ids: String(stable), ...storageOptions },
  });
  for (let at = 0; at < fragments; at++) await table.add(rows(at * size, size));
  return table;
}

/** The rows of a query as plain objects, by id. */
export async function plain(query) {
  const found = (await query.toArray()).map((each) =>
    JSON.parse(JSON.stringify(each, (_, v) => (typeof v === 'bigint' ? Number(v) : v))),
  );
  return found.sort((left, right) => left.id - right.id);
}

export async function rowsOf(uri: string) {
  return plain((await open(uri)).query());
}

export async function idsOf(uri: string, filter = 'true') {
  return (await plain((await open(uri)).query().where(filter).select(['id']))).map(({ id }) => id);
}

/** Every version that is stored, oldest first, with the label of its transaction. */
export function versionsOf(uri: string) {
  const names = readdirSync(join(uri, '_versions')).filter((name) => name.endsWith('.manifest'));
  const versions = names.map((name) => {
    const bytes = readFileSync(join(uri, '_versions', name));
    const operation = decodeInlineTransaction(bytes, name)?.operation.case;
    return Object.assign(decodeManifestFile(bytes, name), { name, bytes, operation });
  });
  return versions.sort((left, right) => left.version - right.version);
}

export const latestOf = (uri: string) => versionsOf(uri).at(-1);

/** The labels of the versions after `version`. */
export const operationsSince = (uri: string, version: number) =>
  versionsOf(uri).flatMap((each) => (each.version > version ? each.operation : []));

export function filesOf(folder: string) {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true });
  return entries
    .flatMap((entry) => (entry.isFile() ? relative(folder, join(entry.parentPath, entry.name)) : []))
    .sort();
}

/** No staging is left, and no data, deletion or index file that no version lists. */
export function expectNoStrays(uri: string) {
  expect(existsSync(join(uri, '_staging'))).toBe(false);
  const listed = new Set<string>();
  for (const { fragments, segments } of versionsOf(uri)) {
    for (const { id, files, deletions } of fragments) {
      for (const file of files) listed.add(dataPath(file)).add(sidecarFolder(file));
      if (deletions) listed.add(deletionPath(id, deletions));
    }
    for (const segment of segments) listed.add(segmentFolder(segment));
  }
  const stored = filesOf(uri).filter((path) => /^(data|_deletions|_indices)\//.test(path));
  expect(stored.filter((path) => !listed.has(path.split('/').slice(0, 2).join('/')))).toEqual([]);
}

/** Edits the latest manifest in place, to make a state that no writer at hand produces. */
export function rewriteLatest(uri: string, change: (snapshot: any) => any) {
  const latest = latestOf(uri);
  writeFileSync(join(uri, '_versions', latest.name), encodeManifestFile(change(latest)));
}
