import { create, fromBinary, toBinary } from '@bufbuild/protobuf';
import { BinaryReader } from '@bufbuild/protobuf/wire';
import { FragmentSchema, type DataFile, type Fragment } from './lance_pb.js';

/** Fragments are never changed in place, so each is encoded once. Copy with `{ ...fragment }` to change one. */
const encoded = new WeakMap<Fragment, Uint8Array>();

export function encodeFragment(fragment: Fragment): Uint8Array {
  let bytes = encoded.get(fragment);
  if (!bytes) encoded.set(fragment, (bytes = toBinary(FragmentSchema, fragment)));
  return bytes;
}

/** @param known Fragments of a nearby version by id. One with the same bytes is reused. */
export function decodeFragment(bytes: Uint8Array, known?: ReadonlyMap<number, Fragment>): Fragment {
  const same = known?.get(peekId(bytes));
  if (same && Buffer.compare(encodeFragment(same), bytes) === 0) return same;
  // A slice would keep the whole manifest file alive for as long as later versions reuse this fragment.
  const own = Buffer.from(bytes);
  const fragment = fromBinary(FragmentSchema, own);
  encoded.set(fragment, own);
  return fragment;
}

export function liveRows(fragment: Fragment): number {
  return fragment.physicalRows - (fragment.deletions?.count ?? 0);
}

/** Bytes of the data files, without blob sidecars. Files whose size is not recorded count as 0. */
export function fileBytes(fragment: Fragment): number {
  return fragment.files.reduce((total, file) => total + Number(file.size), 0);
}

export function fileOfField(fragment: Fragment, fieldId: number): DataFile | undefined {
  return fragment.files.find((file) => file.fieldIds.includes(fieldId));
}

/** Whether both hold the same values at the same offsets, deletions aside. */
export function sameData(left: Fragment, right: Fragment): boolean {
  return left === right || (left.physicalRows === right.physicalRows && dataKey(left) === dataKey(right));
}

/** Whether the fields have the same values in both, deletions aside. */
export function sameFields(left: Fragment, right: Fragment, fieldIds: readonly number[]): boolean {
  return (
    left.physicalRows === right.physicalRows &&
    fieldIds.every((id) => fileOfField(left, id)?.path === fileOfField(right, id)?.path)
  );
}

export function sameDeletions({ deletions: left }: Fragment, { deletions: right }: Fragment): boolean {
  return left?.id === right?.id && left?.readVersion === right?.readVersion;
}

/** The record of a fragment that a transaction adds, where id 0 asks Lance to assign one. */
export function unnumbered({ files, physicalRows }: Fragment): Fragment {
  return create(FragmentSchema, { files, physicalRows });
}

function dataKey(fragment: Fragment): string {
  return JSON.stringify(fragment.files.map((file) => [file.path, file.fieldIds]));
}

function peekId(bytes: Uint8Array): number {
  const ID_TAG = 0x08;
  return bytes[0] === ID_TAG ? new BinaryReader(bytes.subarray(1)).uint32() : 0;
}
