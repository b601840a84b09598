// LanceDB only works on whole tables. A view is a scratch table whose one manifest lists some fragments of a real
// table, with a base path that points back at it. LanceDB reads the real files and writes its output into the view.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { create } from '@bufbuild/protobuf';
import type * as lancedb from '@lancedb/lancedb';
import type { Schema } from 'apache-arrow';
import { LocalStore } from '../storage/local.js';
import type { Store } from '../storage/store.js';
import type { TableWithBases } from './bases.js';
import { withDeletions } from './deletions.js';
import { engine, engineFailureOn } from './engine.js';
import type { Ids } from './format/bitmap.js';
import { BasePathSchema, type Fragment, type Segment } from './format/lance_pb.js';
import { encodeManifestFile } from './format/manifest-file.js';
import { manifestPath, VERSIONS } from './format/paths.js';
import { readReuseSteps, REUSE_INDEX, reuseEntry } from './reuse.js';
import { FLAGS, type Snapshot } from './snapshot.js';
import { requireLatest } from './versions.js';

const NAME = 'view';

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
  /** Rows to hide by fragment id, in place of the fragments' own deletions. Only for `writeView`. */
  hidden?: ReadonlyMap<number, Ids>;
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
    const { snapshot } = await describe(spec);
    const root = join(parent.uri, `${NAME}.lance`);
    mkdirSync(join(root, VERSIONS), { recursive: true });
    writeFileSync(join(root, manifestPath(snapshot.version, 'v2')), encodeManifestFile(snapshot));
    return use(parent, spec.table.store, (database, options) => database.openTable(NAME, [], options), work);
  });
}

/** Runs `work` on a view in `folder`, a new folder in the table's staging. What it writes stays there. */
export async function writeView<T>(spec: ViewSpec, folder: string, work: (view: View) => Promise<T>): Promise<T> {
  const { snapshot, files } = await describe(spec);
  files.set(manifestPath(snapshot.version, 'v2'), encodeManifestFile(snapshot));
  const store = spec.table.store.child(viewRoot(folder));
  await Promise.all([...files].map(([path, bytes]) => store.put(path, bytes)));
  const parent = spec.table.store.child(folder);
  return use(parent, spec.table.store, (database, options) => database.openTable(NAME, [], options), work);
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

async function use<T>(
  parent: Store,
  tableStore: Store,
  open: (database: lancedb.Connection, options: { storageOptions: Record<string, string> }) => Promise<lancedb.Table>,
  work: (view: View) => Promise<T>,
): Promise<T> {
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

async function describe(spec: ViewSpec): Promise<{ snapshot: Snapshot; files: Map<string, Uint8Array> }> {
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
  return { snapshot: snapshot.with({ manifest: changes, fragments, segments }), files };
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
