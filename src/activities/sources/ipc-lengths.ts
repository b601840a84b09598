// flechette builds each list that a header announces, so one damaged length would exhaust the worker's memory.
import { DictionaryBatch } from 'apache-arrow/fb/dictionary-batch';
import type { Field } from 'apache-arrow/fb/field';
import { Footer } from 'apache-arrow/fb/footer';
import type { Message } from 'apache-arrow/fb/message';
import { MessageHeader } from 'apache-arrow/fb/message-header';
import { RecordBatch } from 'apache-arrow/fb/record-batch';
import { Schema } from 'apache-arrow/fb/schema';
import { Type } from 'apache-arrow/fb/type';
import { Union } from 'apache-arrow/fb/union';

/** The slot of a record batch's variadic buffer counts, which `apache-arrow` 18 does not declare. */
const VARIADIC_COUNTS = 12;
/** It also builds a dictionary's values at once. They are distinct, so they do not compress better than this. */
const MOST_VALUES_A_BYTE = 1024;

/** Throws if the header's lists, all together, have more entries than it has bytes. */
export function assertLengthsFit(header: Footer | Message): void {
  const bytes = header.bb!;
  let left = bytes.capacity();
  const spend = (...counts: number[]): void => {
    if (counts.some((count) => count < 0 || (left -= count) < 0)) throw new Error('a header is damaged');
  };
  const field = (each: Field): void => {
    spend(each.childrenLength(), each.customMetadataLength());
    if (each.typeType() === Type.Union) spend((each.type(new Union()) as Union).typeIdsLength());
    for (let at = 0; at < each.childrenLength(); at++) field(each.children(at)!);
  };
  const schema = (each: Schema): void => {
    spend(each.fieldsLength(), each.customMetadataLength());
    for (let at = 0; at < each.fieldsLength(); at++) field(each.fields(at)!);
  };
  const batch = (each: RecordBatch): void => {
    const variadic = bytes.__offset(each.bb_pos, VARIADIC_COUNTS);
    spend(each.nodesLength(), each.buffersLength(), variadic && bytes.__vector_len(each.bb_pos + variadic));
  };

  spend(header.customMetadataLength());
  if (header instanceof Footer) {
    spend(header.dictionariesLength(), header.recordBatchesLength());
    return schema(header.schema()!);
  }
  const type = header.headerType();
  if (type === MessageHeader.Schema) schema(header.header(new Schema()) as Schema);
  if (type === MessageHeader.RecordBatch) batch(header.header(new RecordBatch()) as RecordBatch);
  if (type !== MessageHeader.DictionaryBatch) return;
  const values = (header.header(new DictionaryBatch()) as DictionaryBatch).data()!;
  batch(values);
  left = MOST_VALUES_A_BYTE * (Number(header.bodyLength()) + 1);
  spend(Number(values.length()), Number(values.nodes(0)!.length()));
}
