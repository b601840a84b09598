// A table's tags and branches, which lie as JSON under `_refs`.
import { unescape } from 'node:querystring';
import pLimit from 'p-limit';
import * as z from 'zod';
import { LanceError } from '../contract/failures.js';
import { collect, type Store } from '../storage/store.js';
import { VERSIONS } from './format/paths.js';

const TAGS = '_refs/tags';
export const BRANCHES = '_refs/branches';
/** Each branch is a table in a folder below this one. */
export const TREE = 'tree';

const tag = z.object({ branch: z.string().nullish(), version: z.int() });
const branch = z.object({
  parentBranch: z.string().nullish(),
  parentVersion: z.int(),
  metadata: z.record(z.string(), z.string()).default({}),
});

/** Without `branch`, it is on the table's own history. */
export type Tag = z.infer<typeof tag> & { name: string };
export type Branch = z.infer<typeof branch> & { name: string };

export function readTags(store: Store): Promise<Tag[]> {
  return readRefs(store, TAGS, tag);
}

export function readBranches(store: Store): Promise<Branch[]> {
  return readRefs(store, BRANCHES, branch);
}

/** The paths of all branches' manifests. Lance writes a branch's first one before it lists the branch. */
export async function branchManifests(store: Store, branches: readonly Branch[]): Promise<string[]> {
  const folders = new Set([...branches.map(({ name }) => `${TREE}/${name}`), ...(await tablesBelow(store, TREE))]);
  const paths = await pLimit(16).map(folders, async (folder) => {
    const names = await collect(store.names(`${folder}/${VERSIONS}`));
    return names.filter((name) => name.endsWith('.manifest')).map((name) => `${folder}/${VERSIONS}/${name}`);
  });
  return paths.flat();
}

async function tablesBelow(store: Store, folder: string): Promise<string[]> {
  const names = await collect(store.folders(folder));
  const isTable = names.includes(VERSIONS);
  const inner = names.filter((name) => !isTable || !/^(_|data$)/.test(name));
  const below = await Promise.all(inner.map((name) => tablesBelow(store, `${folder}/${name}`)));
  return [...(isTable ? [folder] : []), ...below.flat()];
}

async function readRefs<Ref>(
  store: Store,
  folder: string,
  schema: z.ZodType<Ref>,
): Promise<(Ref & { name: string })[]> {
  const files = (await collect(store.names(folder))).filter((name) => name.endsWith('.json'));
  const refs = await pLimit(16).map(files, async (file) => {
    const bytes = await store.get(`${folder}/${file}`);
    if (!bytes) return [];
    try {
      const ref = schema.parse(JSON.parse(new TextDecoder().decode(bytes)));
      return [{ ...ref, name: unescape(file.replace(/\.json$/, '')) }];
    } catch (cause) {
      const message = `${store.uri}/${folder}/${file} is not a readable tag or branch. Repair or remove it.`;
      throw new LanceError('DamagedTable', message, { cause });
    }
  });
  return refs.flat();
}
