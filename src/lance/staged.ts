// What a view made, in the JSON form that passes from a task to the commit through staging.
import { join } from 'node:path';
import { fromBinary, toBinary } from '@bufbuild/protobuf';
import { sync } from '../storage/local.js';
import { collect } from '../storage/store.js';
import { decodeFragment, encodeFragment } from './format/fragment.js';
import { SegmentSchema, type Fragment, type Segment } from './format/lance_pb.js';
import { dataPath, segmentFolder, sidecarFolder } from './format/paths.js';
import { hasBlobSidecars } from './schema.js';
import type { Snapshot } from './snapshot.js';
import { viewRoot, type View } from './view.js';

export interface Staged {
  /** The view's root, relative to the table. */
  root: string;
  /** The protobuf record in base64. */
  record: string;
  /** The files that belong to it, relative to `root`. */
  files: string[];
  bytes: number;
}

/** Describes the files without a `baseId` of these fragments of the view's snapshot `made`, written in `folder`. */
export function stageFragments(
  view: Pick<View, 'store'>,
  folder: string,
  made: Snapshot,
  fragments: Fragment[],
): Promise<Staged[]> {
  return Promise.all(
    fragments.map(async (fragment) => {
      const own = fragment.files.filter(({ baseId }) => baseId === undefined);
      const folders = hasBlobSidecars(made) ? own.map(sidecarFolder) : [];
      const sidecars = await Promise.all(folders.map((sidecar) => collect(view.store.walk(sidecar))));
      const files = [...own.map((file) => ({ path: dataPath(file), size: Number(file.size) })), ...sidecars.flat()];
      return stage(view, folder, encodeFragment(fragment), files);
    }),
  );
}

export function stageSegment(view: Pick<View, 'store'>, folder: string, segment: Segment): Promise<Staged> {
  const files = segment.files.map(({ path, size }) => ({
    path: `${segmentFolder(segment)}/${path}`,
    size: Number(size),
  }));
  return stage(view, folder, toBinary(SegmentSchema, segment), files);
}

export function stagedFragment({ record }: Staged): Fragment {
  return decodeFragment(Buffer.from(record, 'base64'));
}

export function stagedSegment({ record }: Staged): Segment {
  return fromBinary(SegmentSchema, Buffer.from(record, 'base64'));
}

async function stage(
  { store }: Pick<View, 'store'>,
  folder: string,
  record: Uint8Array,
  files: { path: string; size: number }[],
): Promise<Staged> {
  // Lance does not sync what it writes. After a power cut, a task's result must not outlive its files.
  for (const { path } of store.local ? files : []) await sync(join(store.uri, path));
  return {
    root: viewRoot(folder),
    record: Buffer.from(record).toString('base64'),
    files: files.map(({ path }) => path),
    bytes: files.reduce((total, { size }) => total + size, 0),
  };
}
