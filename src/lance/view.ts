// LanceDB only works on whole tables. A view is a scratch table whose one manifest lists some fragments of a real
// table, with a base path that points back at it. LanceDB reads the real files and writes its output into the view.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { create } from '@bufbuild/protobuf';
import type * as lancedb from '@lancedb/lancedb';
import type { Schema } from 'apache-arrow';
import { MB } from '../contract/values.js';
import { inParallel } from '../storage/bucket.js';
import { LocalStore } from '../storage/local.js';
import { collect, type Store } from '../storage/store.js';
import type { TableWithBases } from './bases.js';
import { withDeletions } from './deletions.js';
import { engine, engineFailureOn } from './engine.js';
import type { Ids } from './format/bitmap.js';
import { BasePathSchema, type Fragment, type Segment } from './format/lance_pb.js';
import { encodeManifestFile } from './format/manifest-file.js';
import { manifestPath } from './format/paths.js';
import { readReuseSteps, REUSE_INDEX, reuseEntry } from './reuse.js';
import { hasBlobSidecars } from './schema.js';
import { FLAGS, type Snapshot } from './snapshot.js';
import { requireLatest } from './versions.js';

const NAME = 'view';
/**
 * On an object store, LanceDB makes 10 to 25 requests for a view's own metadata, one after another. For output up to this
 * size that takes longer than writing it to a temporary folder first.
 */
const MOST_UPLOADED_BYTES = 64 * MB;

export interface ViewContents {
  fragments?: readonly Fragment[];
  segments?: readonly Segment[];
}

/** What a view shows. `fragments` and `segments` are records of `snapshot`, whose schema the view has. */
export interface ViewSpec extends ViewContents {
  table: TableWithBases;
  snapshot: Snapshot;
  /** Records whose files lie under another root, such as an earlier view. Their segments are listed first. */
  guests?: readonly (ViewContents & { root: string })[];
  /** Rows to hide by fragment id, in place of the fragments' own deletions. */
  hidden?: ReadonlyMap<number, Ids>;
  /** No data or deletion file will be opened, so the fragments are listed as they are, which saves encoding them. */
  recordsOnly?: boolean;
}

export interface View {
  /** The view, opened by LanceDB. */
  lance: lancedb.Table;
  /** Rooted at the view. */
  store: Store;
  /** The view's newest version. Records without a `baseId` are what LanceDB made in it. */
  latest(): Promise<Snapshot>;
}

/** Runs `work` on a view in a temporary folder, which goes afterwards. Nothing is written to the table's store. */
export function readView<T>(spec: ViewSpec, work: (view: View) => Promise<T>): Promise<T> {
  return inTemporaryFolder(async (parent) => {
    for (const [path, bytes] of await describe(spec)) {
      const file = join(parent.uri, `${NAME}.lance`, path);
      mkdirSync(dirname(file), { recursive: true });
      writeFileSync(file, bytes);
    }
    return use(parent, spec.table.store, openView, work);
  });
}

/**
 * Runs `work` on a view, and leaves the data and index files that it writes in `folder`, a new folder in the table's
 * staging.
 *
 * @param expectedBytes About the most that it writes, blob sidecars aside.
 */
export async function writeView<T>(
  spec: ViewSpec,
  folder: string,
  work: (view: View) => Promise<T>,
  expectedBytes = Infinity,
): Promise<T> {
  const { store: tableStore } = spec.table;
  const store = tableStore.child(viewRoot(folder));
  if (!store.local && expectedBytes <= MOST_UPLOADED_BYTES && !hasBlobSidecars(spec.snapshot)) {
    return readView(spec, async (view) => {
      const result = await work(view);
      await uploadOutput(view.store, store);
      return result;
    });
  }
  await Promise.all([...(await describe(spec))].map(([path, bytes]) => store.put(path, bytes)));
  return use(tableStore.child(folder), tableStore, openView, work);
}

export function shownFragments(spec: ViewSpec): Fragment[] {
  return [spec, ...(spec.guests ?? [])].flatMap((part) => part.fragments ?? []);
}

/** Where the files of the view in `folder` lie, relative to the table. */
export function viewRoot(folder: string): string {
  return `${folder}/${NAME}.lance`;
}

/** Runs `work` on a new, empty table in `parent`. `settings` are LanceDB's `new_table_*` storage options. */
export function scratchTable<T>(
  parent: Store,
  schema: Schema,
  settings: Record<string, string>,
  work: (view: View) => Promise<T>,
): Promise<T> {
  const open = (database: lancedb.Connection): Promise<lancedb.Table> =>
    database.createEmptyTable(NAME, schema, { storageOptions: settings });
  return use(parent, parent, open, work);
}

/** Its calls are synchronous: they take microseconds, and waiting for the thread pool would lose races for a commit. */
export async function inTemporaryFolder<T>(work: (folder: Store) => Promise<T>): Promise<T> {
  const folder = mkdtempSync(join(tmpdir(), 'temporal-lance-'));
  try {
    return await work(new LocalStore(folder));
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

async function uploadOutput(from: Store, to: Store): Promise<void> {
  const files = (await Promise.all(['data', '_indices'].map((folder) => collect(from.walk(folder))))).flat();
  await inParallel(files, async ({ path }) => to.put(path, (await from.get(path))!));
}

type Open = (
  database: lancedb.Connection,
  options: { storageOptions: Record<string, string> },
) => Promise<lancedb.Table>;

const openView: Open = (database, options) => database.openTable(NAME, [], options);

async function use<T>(parent: Store, tableStore: Store, open: Open, work: (view: View) => Promise<T>): Promise<T> {
  const [{ connect }, storageOptions] = await Promise.all([engine(), tableStore.lanceOptions()]);
  const store = parent.child(`${NAME}.lance`);
  let database: lancedb.Connection | undefined;
  let lance: lancedb.Table | undefined;
  try {
    // LanceDB reads a bare path as a URL, in which `?` and `#` would end it.
    database = await connect(parent.local ? pathToFileURL(parent.uri).href : parent.uri, { storageOptions });
    lance = await open(database, { storageOptions });
    return await work({ lance, store, latest: async () => (await requireLatest({ store })).snapshot });
  } catch (error) {
    throw await engineFailureOn(tableStore, error);
  } finally {
    lance?.close();
    database?.close();
  }
}

/** The view's files by path. */
async function describe(spec: ViewSpec): Promise<Map<string, Uint8Array>> {
  const { table, snapshot, guests = [] } = spec;
  const { manifest } = snapshot;
  await assertBasesAllowed(spec);
  const bases = [...manifest.bases];
  const files = new Map<string, Uint8Array>();
  const fragments: Fragment[] = [];
  const segments: Segment[] = [];
  for (const part of [...guests, { ...spec, root: table.store.uri }]) {
    // Existing bases keep their ids, because external blobs refer to them from inside data files.
    const baseId = Math.max(0, ...bases.map(({ id }) => id + 1));
    bases.push(create(BasePathSchema, { id: baseId, isTableRoot: true, uri: part.root }));
    for (const fragment of part.fragments ?? []) {
      if (spec.recordsOnly) {
        fragments.push(fragment);
        continue;
      }
      const hidden = spec.hidden?.get(fragment.id);
      const masked = hidden && withDeletions(basedOn(fragment, baseId), hidden, snapshot.version);
      if (masked) files.set(masked.path, masked.bytes);
      fragments.push(masked?.fragment ?? basedOn(fragment, baseId));
    }
    for (const segment of part.segments ?? []) {
      // Lance looks for an external reuse history under the view itself, whatever its base.
      const inline = segment.name === REUSE_INDEX && !snapshot.hasFlag(FLAGS.taggedReuse);
      if (inline) segments.push(reuseEntry(await readReuseSteps(table, snapshot), Number(segment.tableVersion)));
      else segments.push({ ...segment, baseId: segment.baseId ?? baseId });
    }
  }
  fragments.sort((left, right) => left.id - right.id);
  const flags = FLAGS.bases | (fragments.some((fragment) => fragment.deletions) ? FLAGS.deletions : 0n);
  const changes = {
    bases,
    readerFlags: manifest.readerFlags | flags,
    writerFlags: manifest.writerFlags | flags,
    version: BigInt(Math.max(snapshot.version, 1)),
    maxFragmentId: Math.max(snapshot.nextFragmentId - 1, fragments.at(-1)?.id ?? 0),
    config: Object.fromEntries(
      Object.entries(manifest.config).filter(([key]) => !key.startsWith('lance.auto_cleanup')),
    ),
    tableMetadata: {},
    branch: undefined,
    transactionFile: '',
  };
  const shown = snapshot.with({ manifest: changes, fragments, segments });
  return files.set(manifestPath(shown.version, 'v2'), encodeManifestFile(shown));
}

/** LanceDB follows base paths by itself, also out of the worker's allowed roots. */
async function assertBasesAllowed({ table, snapshot, fragments = [], segments = [] }: ViewSpec): Promise<void> {
  for (const { id, uri } of snapshot.manifest.bases) {
    const isUnder = (file?: { baseId?: number }): boolean => file?.baseId === id;
    const read =
      segments.some(isUnder) || fragments.some((each) => each.files.some(isUnder) || isUnder(each.deletions));
    if (read) await table.openBase(uri);
  }
}

/** Kept so that a fragment is encoded once for all the views that show it. */
const based = new WeakMap<Fragment, { baseId: number; fragment: Fragment }>();

/** The record as another table has to list it, when that table calls this one's root `baseId`. */
export function basedOn(original: Fragment, baseId: number): Fragment {
  const known = based.get(original);
  if (known?.baseId === baseId) return known.fragment;
  const { files, deletions } = original;
  const fragment = {
    ...original,
    files: files.map((file) => ({ ...file, baseId: file.baseId ?? baseId })),
    deletions: deletions && { ...deletions, baseId: deletions.baseId ?? baseId },
  };
  based.set(original, { baseId, fragment });
  return fragment;
}
