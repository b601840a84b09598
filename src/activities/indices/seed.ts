// LanceDB for Node has no builder for some of Lance's index types, but its `optimize()` builds them after an example.
// It only reads the example's settings, and an index file is an ordinary Lance file, so a one-row table supplies one.
import { create } from '@bufbuild/protobuf';
import type * as Arrow from 'apache-arrow';
import { LanceError } from '../../contract/failures.js';
import { addArrowFile } from '../../lance/engine.js';
import { encodeBitmap } from '../../lance/format/bitmap.js';
import { SegmentSchema, type Segment } from '../../lance/format/lance_pb.js';
import { dataPath, newSegmentUuid, segmentFolder } from '../../lance/format/paths.js';
import { columnName } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { inTemporaryFolder, scratchTable } from '../../lance/view.js';

interface Seed {
  typeUrl: string;
  file: string;
  /** The logical types of the columns that Lance builds it on, and the same in words. */
  fits: [RegExp, string];
  row: (arrow: typeof Arrow) => Record<string, Arrow.Vector>;
}

const zone = (arrow: typeof Arrow): Record<string, Arrow.Vector> => ({
  fragment_id: arrow.makeVector(new BigUint64Array(1)),
  zone_start: arrow.makeVector(new BigUint64Array(1)),
  zone_length: arrow.makeVector(new BigUint64Array(1)),
});

const SEEDS: Record<string, Seed> = {
  zonemap: {
    typeUrl: '/lance.table.ZoneMapIndexDetails',
    file: 'zonemap.lance',
    fits: [/^(u?int|float|double|bool|decimal|date|time|(large_)?(string|binary))/, 'a number, time, text or binary'],
    row: (arrow) => ({
      min: arrow.makeVector(new Int32Array(1)),
      max: arrow.makeVector(new Int32Array(1)),
      null_count: arrow.makeVector(new Uint32Array(1)),
      nan_count: arrow.makeVector(new Uint32Array(1)),
      ...zone(arrow),
    }),
  },
  bloomfilter: {
    typeUrl: '/lance.index.pb.BloomFilterIndexDetails',
    file: 'bloomfilter.lance',
    fits: [/^(u?int|float|double|date|time|(large_)?(string|binary))/, 'an integer, float, time, text or binary'],
    row: (arrow) => ({
      ...zone(arrow),
      has_null: arrow.vectorFromArray([false]),
      bloom_filter_data: arrow.vectorFromArray([new Uint8Array(32)], new arrow.Binary()),
    }),
  },
  ngram: {
    typeUrl: '/lance.table.NGramIndexDetails',
    file: 'ngram_postings.lance',
    fits: [/^(large_)?string$/, 'text'],
    row: (arrow) => ({
      tokens: arrow.makeVector(new Uint32Array(1)),
      posting_list: arrow.vectorFromArray([new Uint8Array(8)], new arrow.Binary()),
    }),
  },
};

export function isSeeded(type: string): boolean {
  return Object.hasOwn(SEEDS, type);
}

export function assertSeedable(snapshot: Snapshot, fieldId: number, type: string): void {
  const [pattern, words] = SEEDS[type]!.fits;
  const { logicalType } = snapshot.field(fieldId)!;
  const refusal = (reason: string): LanceError =>
    new LanceError('InvalidInput', `A ${type} index cannot be built on ${columnName(snapshot, fieldId)}: ${reason}`);
  if (!pattern.test(logicalType)) throw refusal(`it holds ${logicalType}, and has to hold ${words}.`);
  if (snapshot.fragments.length === 0) throw refusal('the table is empty. Add rows first.');
}

/** Runs `work` with an example of an index with Lance's default settings. */
export function withSeed<T>(
  type: string,
  { index, fieldId }: { index: string; fieldId: number },
  work: (example: { root: string; segment: Segment }) => Promise<T>,
): Promise<T> {
  const { typeUrl, file, row } = SEEDS[type]!;
  return inTemporaryFolder(async (folder) => {
    const arrow = await import('apache-arrow');
    const rows = new arrow.Table(row(arrow));
    const example = await scratchTable(folder, rows.schema, {}, async (view) => {
      await addArrowFile(view.lance, arrow.tableToIPC(rows, 'file'));
      const written = (await view.latest()).fragments[0]!.files[0]!;
      const segment = create(SegmentSchema, {
        uuid: newSegmentUuid(),
        name: index,
        fieldIds: [fieldId],
        coverage: encodeBitmap([]),
        details: { typeUrl },
        formatVersion: 0,
      });
      await view.store.copy(dataPath(written), `${segmentFolder(segment)}/${file}`);
      return { root: view.store.uri, segment };
    });
    return work(example);
  });
}
