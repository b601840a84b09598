import { create, fromBinary, toBinary } from '@bufbuild/protobuf';
import { RowIdsSchema, RowVersionsSchema, type Fragment } from './format/lance_pb.js';
import type { Snapshot } from './snapshot.js';

/**
 * The table with new rows at its end. Fragment ids, stable row ids and version stamps all depend on the version that
 * a commit finally wins, so they are given anew on each try.
 */
export function withNewRows(base: Snapshot, newFragments: readonly Fragment[]): Snapshot {
  let { nextRowId } = base.manifest;
  const added = newFragments.map((fragment, at): Fragment => {
    const numbered = { ...fragment, id: base.nextFragmentId + at };
    if (!base.stableRowIds) return numbered;
    const range = { start: nextRowId, end: (nextRowId += BigInt(fragment.physicalRows)) };
    const stamp = versionStamp(fragment, base.version + 1);
    const rowIds = toBinary(RowIdsSchema, create(RowIdsSchema, { spans: [{ range }] }));
    return { ...numbered, rowIds, createdAt: stamp, updatedAt: stamp };
  });
  return base.with({ manifest: { nextRowId }, fragments: [...base.fragments, ...added] });
}

/** One version for every row of a fragment, as `createdAt` or `updatedAt`. */
export function versionStamp({ physicalRows }: Fragment, version: number): Uint8Array {
  const run = { span: { range: { start: 0n, end: BigInt(physicalRows) } }, version: BigInt(version) };
  return toBinary(RowVersionsSchema, create(RowVersionsSchema, { runs: [run] }));
}

/** A version no earlier than the last update of any of the fragment's rows; 0 if none was ever updated. */
export function lastUpdateVersion({ createdAt, updatedAt }: Fragment): number {
  if (!updatedAt || (createdAt && Buffer.compare(createdAt, updatedAt) === 0)) return 0;
  return fromBinary(RowVersionsSchema, updatedAt).runs.reduce((last, run) => Math.max(last, Number(run.version)), 0);
}

/** A version no later than the creation of any of the fragment's rows. */
export function firstCreationVersion({ createdAt }: Fragment): number {
  if (!createdAt) return 0;
  const { runs } = fromBinary(RowVersionsSchema, createdAt);
  return runs.reduce((first, run) => Math.min(first, Number(run.version)), Infinity);
}
