// A hold is a branch of the source at the cloned version. Lance's cleanup keeps a branch's files as ours does, and
// unlike an old tag, a branch does not make `optimize()` throw.
import { createHash } from 'node:crypto';
import { pathToFileURL } from 'node:url';
import { LanceError } from '../../contract/failures.js';
import { describeTable } from '../../contract/markdown.js';
import type { TableRef } from '../../contract/values.js';
import type { TableWithBases } from '../../lance/bases.js';
import { encodeManifestFile } from '../../lance/format/manifest-file.js';
import { manifestPath, type Naming } from '../../lance/format/paths.js';
import { BRANCHES, readBranches, TREE } from '../../lance/refs.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { removeEmptyFolders } from '../../storage/local-folders.js';
import { collect, type Store } from '../../storage/store.js';
import { seenFrom } from './shallow.js';

export const URI_KEY = 'temporal-lance.clone';
const REF_KEY = 'temporal-lance.clone-name';

export interface Hold {
  /** Of the branch. */
  name: string;
  version: number;
  /** The clone's location, and how it was named when it was made. */
  uri: string;
  ref: string;
}

export function holdFor(target: TableRef, uri: string, version: number): Hold {
  return { name: `clone-${hex(uri).slice(0, 12)}-v${version}`, version, uri, ref: describeTable(target) };
}

export async function readHolds(source: Store): Promise<Hold[]> {
  return (await readBranches(source)).flatMap(({ name, parentVersion: version, metadata }) => {
    const { [URI_KEY]: uri, [REF_KEY]: ref = '' } = metadata;
    return uri === undefined ? [] : { name, version, uri, ref };
  });
}

/** A clone's holds in each table that it lists as a base. */
export async function holdsOf(
  clone: TableWithBases,
  { manifest }: Snapshot,
): Promise<{ source: Store; holds: Hold[] }[]> {
  const found = [];
  for (const base of manifest.bases.filter(({ isTableRoot }) => isTableRoot)) {
    const source = await clone.openBase(base.uri);
    const holds = (await readHolds(source)).filter(({ uri }) => uri === clone.store.uri);
    if (holds.length > 0) found.push({ source, holds });
  }
  return found;
}

/** Also those whose clone ended before it wrote the branch's entry. Their manifests alone keep files from cleanup. */
export async function holdsFor(source: Store, target: TableRef, uri: string): Promise<Hold[]> {
  const [listed, folders] = await Promise.all([readHolds(source), collect(source.folders(TREE))]);
  const names = new Set([...listed.map(({ name }) => name), ...folders]);
  return [...names].flatMap((name) => {
    const hold = holdFor(target, uri, Number(name.split('-v').at(-1)));
    return hold.name === name ? hold : [];
  });
}

/**
 * Cleanup deletes a manifest and then looks for holds; this places the hold and then looks for the manifest. So one of
 * the two sees the other.
 *
 * @param named The source as the user wrote it.
 */
export async function placeHold(
  source: Store,
  named: TableRef,
  held: Snapshot,
  naming: Naming,
  hold: Hold,
): Promise<void> {
  const { name, version } = hold;
  const manifests = spellingsOf(source, named).map((uri, at) => {
    // With the source's settings, Lance's automatic cleanup would remove all spellings but the last.
    const manifest = {
      version: BigInt(version + at),
      branch: name,
      config: {},
      tableMetadata: {},
      transactionFile: '',
    };
    const bytes = encodeManifestFile(seenFrom(held, uri).with({ manifest }));
    return { path: `${TREE}/${name}/${manifestPath(version + at, naming)}`, bytes };
  });
  await Promise.all(manifests.map(({ path, bytes }) => source.put(path, bytes)));
  const branch = {
    parentBranch: null,
    identifier: { version_mapping: [[version, hex(name).slice(0, 32)]] },
    parentVersion: version,
    createAt: Math.floor(Date.now() / 1000),
    manifestSize: manifests[0]!.bytes.length,
    metadata: { [URI_KEY]: hold.uri, [REF_KEY]: hold.ref },
  };
  await source.put(`${BRANCHES}/${name}.json`, Buffer.from(JSON.stringify(branch, null, 2)));
  if (await source.head(manifestPath(version, naming))) return;
  await releaseHold(source, hold);
  throw new LanceError('Conflict', `Version ${version} of ${source.uri} was cleaned up just now. Clone a later one.`);
}

/** The entry goes last, so that a retry still finds the hold. */
export async function releaseHold(source: Store, { name }: Hold): Promise<void> {
  await source.deleteFolder(`${TREE}/${name}`);
  await source.delete([`${BRANCHES}/${name}.json`]);
  await removeEmptyFolders(source, [TREE]);
}

/**
 * Lance honours a branch's manifest only if its base path is, letter for letter, the text that the table was opened
 * with. So the hold has one version for each likely spelling, and the canonical one as its latest.
 */
function spellingsOf({ uri, local }: Store, named: TableRef): string[] {
  const parts = uri.split('/').slice(1);
  const relative = parts
    .map((_, at) => parts.slice(at).join('/'))
    .flatMap((path) => ['', './', '../', '../../'].map((start) => start + path));
  const others = local ? [...relative, `file://${uri}`, pathToFileURL(uri).href] : [decodeURI(uri)];
  const given = 'uri' in named ? [named.uri.replace(/\/+$/, '')] : [];
  return [...new Set([uri, ...given, ...others])].reverse();
}

function hex(text: string): string {
  return createHash('sha256').update(text).digest('hex');
}
