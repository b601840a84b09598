import { fromBinary, toBinary } from '@bufbuild/protobuf';
import { LanceError, messageOf } from '../../contract/failures.js';
import { Snapshot } from '../snapshot.js';
import { decodeFragment, encodeFragment } from './fragment.js';
import { IndexSectionSchema, ManifestSchema, TransactionSchema, type Transaction } from './lance_pb.js';

// A manifest file is up to three length-prefixed blocks (indices, transaction, manifest) and a footer: the manifest
// block's offset, then these bytes.
const FOOTER_END = Buffer.from('\0\0\x02\0LANC', 'latin1');
const FOOTER_BYTES = 8 + FOOTER_END.length;

/**
 * @param name For error messages.
 * @param nearby Another version of the table, whose decoded fragments are reused.
 */
export function decodeManifestFile(bytes: Uint8Array, name: string, nearby?: Snapshot): Snapshot {
  return readFile(bytes, name, (block, manifest) => {
    const fragments = manifest.fragments.map((fragment) => decodeFragment(fragment, nearby?.fragmentsById));
    const segments =
      manifest.indexOffset === undefined ? [] : fromBinary(IndexSectionSchema, block(manifest.indexOffset)).segments;
    return new Snapshot({ ...manifest, fragments: [] }, fragments, segments);
  });
}

/** The transaction that made this version, if the file holds it. */
export function decodeInlineTransaction(bytes: Uint8Array, name: string): Transaction | undefined {
  return readFile(bytes, name, (block, manifest) => {
    const offset = manifest.newerTransactionOffset ?? manifest.transactionOffset;
    return offset === undefined ? undefined : fromBinary(TransactionSchema, block(offset));
  });
}

export function encodeManifestFile({ manifest, fragments, segments }: Snapshot, transaction?: Uint8Array): Uint8Array {
  const parts: Uint8Array[] = [];
  let size = 0;
  const append = (block: Uint8Array): bigint => {
    const offset = size;
    const length = Buffer.alloc(4);
    length.writeUInt32LE(block.length);
    parts.push(length, block);
    size += 4 + block.length;
    return BigInt(offset);
  };
  const indices = segments.length > 0 && toBinary(IndexSectionSchema, { $typeName: 'IndexSection', segments });
  const indexOffset = indices ? append(indices) : undefined;
  const transactionOffset = transaction && append(transaction);
  const offsets = { indexOffset, transactionOffset, newerTransactionOffset: undefined };
  const body = toBinary(ManifestSchema, { ...manifest, ...offsets, fragments: fragments.map(encodeFragment) });
  const footer = Buffer.alloc(8);
  footer.writeBigUInt64LE(append(body));
  return Buffer.concat([...parts, footer, FOOTER_END]);
}

function readFile<T>(
  bytes: Uint8Array,
  name: string,
  read: (block: (offset: bigint) => Uint8Array, manifest: Snapshot['manifest']) => T,
): T {
  try {
    const file = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    const end = file.length - FOOTER_BYTES;
    if (end < 0 || file.toString('latin1', file.length - 4) !== 'LANC') throw new Error('its footer is missing');
    const block = (offset: bigint): Uint8Array => {
      const start = Number(offset) + 4;
      if (start > end || start + file.readUInt32LE(start - 4) > end) throw new Error('a block lies outside the file');
      return file.subarray(start, start + file.readUInt32LE(start - 4));
    };
    const offset = file.readBigUInt64LE(end);
    const body = block(offset);
    if (Number(offset) + 4 + body.length !== end) throw new Error('its length is wrong');
    return read(block, fromBinary(ManifestSchema, body));
  } catch (cause) {
    throw new LanceError('DamagedTable', `${name} is not a readable Lance manifest: ${messageOf(cause)}`, { cause });
  }
}
