import { BinaryReader, WireType } from '@bufbuild/protobuf/wire';
import { toBinary } from '@bufbuild/protobuf';
import { expect } from 'vitest';
import { TransactionSchema } from '../../../dist/lance/format/lance_pb.js';
import { decodeInlineTransaction, encodeManifestFile } from '../../../dist/lance/format/manifest-file.js';
import { versionsOf } from '../../support/tables.js';

const [INDICES, TRANSACTION, NEWER_TRANSACTION] = [6, 21, 23];

/** Each manifest of the table holds the same fields after we decode and encode it. The comparison knows no schema. */
export function expectLosslessManifests(uri: string) {
  for (const { bytes, name, manifest, fragments, segments } of versionsOf(uri)) {
    const record = decodeInlineTransaction(bytes, name);
    // Fragments are copied, since the originals remember their bytes.
    const snapshot = { manifest, segments, fragments: fragments.map((each) => ({ ...each })) };
    const again = encodeManifestFile(snapshot, record && toBinary(TransactionSchema, record));
    expect(blocksOf(Buffer.from(again)), name).toEqual(blocksOf(bytes));
  }
}

function blocksOf(file: Buffer) {
  const block = (offset) => file.subarray(Number(offset) + 4, Number(offset) + 4 + file.readUInt32LE(Number(offset)));
  const fields = fieldsOf(block(file.readBigUInt64LE(file.length - 16)));
  const [indices, transaction] = [[INDICES], [TRANSACTION, NEWER_TRANSACTION]].map((numbers) => {
    const offset = fields.findLast(([number]) => numbers.includes(number))?.[1];
    return offset === undefined ? [] : fieldsOf(block(offset));
  });
  const manifest = fields.filter(([number]) => ![INDICES, TRANSACTION, NEWER_TRANSACTION].includes(number));
  return { manifest, indices, transaction };
}

/** A message's fields by number. Bytes that parse as a message count as one. */
function fieldsOf(bytes: Uint8Array) {
  const [reader, fields] = [new BinaryReader(bytes), []];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (type === WireType.Varint) fields.push([number, reader.uint64()]);
    else fields.push([number, type === WireType.LengthDelimited ? nested(reader.bytes()) : hex(reader.skip(type))]);
  }
  // A map entry means the same with an empty value as with none.
  if (fields.length === 2 && fields[1][0] === 2 && fields[1][1].length === 0) fields.pop();
  return fields.sort(([left], [right]) => left - right);
}

function nested(bytes: Uint8Array) {
  try {
    return fieldsOf(bytes);
  } catch {
    return hex(bytes);
  }
}

const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString('hex');
