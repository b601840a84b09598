import { randomBytes, randomUUID } from 'node:crypto';
import { containedPath } from '../../storage/store.js';
import type { DataFile, DeletionFile, Segment, Uuid } from './lance_pb.js';

export const VERSIONS = '_versions';
export const VERSION_HINT = `${VERSIONS}/latest_version_hint.json`;
export const STAGING = '_staging';

/** `v1` counts up; `v2` counts down, so that the latest version is listed first. A table uses only one. */
export type Naming = 'v1' | 'v2';

const MAX_U64 = 2n ** 64n - 1n;

export function manifestPath(version: number, naming: Naming): string {
  const stem = naming === 'v1' ? version : String(MAX_U64 - BigInt(version)).padStart(20, '0');
  return `${VERSIONS}/${stem}.manifest`;
}

/** `undefined` for other files in the folder, detached manifests included. */
export function parseManifestName(name: string): { version: number; naming: Naming } | undefined {
  const stem = /^(\d{1,20})\.manifest$/.exec(name)?.[1];
  if (stem === undefined) return undefined;
  return stem.length === 20
    ? { version: Number(MAX_U64 - BigInt(stem)), naming: 'v2' }
    : { version: Number(stem), naming: 'v1' };
}

export function transactionPath(name: string): string {
  return storedPath('_transactions', name);
}

export function dataPath(file: Pick<DataFile, 'path'>): string {
  return storedPath('data', file.path);
}

/** A new name for a staged data file. Lance's own random start stays, which spreads names over a store's partitions. */
export function importedName(file: Pick<DataFile, 'path'>): string {
  return file.path.replace(/\.lance$/, `_tl${randomBytes(6).toString('hex')}.lance`);
}

/** The same for a staged data file and all that is imported from it. */
export function contentName(file: Pick<DataFile, 'path'>): string {
  return file.path.replace(/_tl[\da-f]{12}\.lance$/, '.lance');
}

/** The folder of a data file's blob sidecars, which no manifest lists. */
export function sidecarFolder(file: Pick<DataFile, 'path'>): string {
  return dataPath(file).replace(/\.lance$/, '');
}

export function deletionPath(fragmentId: number, file: DeletionFile): string {
  return `_deletions/${fragmentId}-${file.readVersion}-${file.id}.${file.isBitmap ? 'bin' : 'arrow'}`;
}

export function newSegmentUuid(): Uuid {
  return { $typeName: 'Uuid', bytes: Buffer.from(randomUUID().replaceAll('-', ''), 'hex') };
}

export function segmentId(segment: Pick<Segment, 'uuid'>): string {
  return Buffer.from(segment.uuid?.bytes ?? [])
    .toString('hex')
    .replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
}

export function segmentFolder(segment: Pick<Segment, 'uuid'>): string {
  return containedPath(`_indices/${segmentId(segment)}`);
}

/** Lance stores what a manifest names as one file of the folder, with these characters escaped, slashes included. */
function storedPath(folder: string, name: string): string {
  containedPath(`${folder}/${name}`);
  const escape = (text: string): string => Buffer.from(text).toString('hex').toUpperCase().replace(/../g, '%$&');
  return `${folder}/${name.replace(/[^ -}]+|["#%*/<>?[\\\]^`{|}]/g, escape)}`;
}
