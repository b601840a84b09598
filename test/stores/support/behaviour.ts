// What every operation must do in every place. A new operation adds an entry to CASES.
import type { Table } from '@lancedb/lancedb';
import { tableFromJSON, tableToIPC } from 'apache-arrow';
import type { LanceClient } from 'temporal-lance/client';
import { expect, test } from 'vitest';
import type { TableRef } from '../../../src/contract/values.js';
import { collect } from '../../../src/storage/store.js';
import { useLance } from '../../support/harness.js';
import { plain, row, rows } from '../../support/tables.js';
import type { Place } from './places.js';
import { failure, resolverFor, uniqueName } from './resolver.js';

interface Scene {
  lance: LanceClient;
  place: Place;
  /** The sample table: ids 0 to 399, in four fragments and four versions. */
  table: TableRef;
  /** Its latest version, opened by LanceDB. */
  native(): Promise<Table>;
}

export const range = (from: number, to: number) => Array.from({ length: to - from }, (_, at) => from + at);
export const idsIn = async (table: Table | Promise<Table>, filter = 'true') =>
  (await plain((await table).query().where(filter).select(['id']))).map(({ id }) => id);

/** Thirty rows in three fragments. */
export const newRows = (from: number, changes = {}) => ({
  sources: [{ rows: rows(from, 30, changes) }],
  rowsPerFragment: 10,
});

/** Each case returns the ids that the sample table must hold afterwards. */
const CASES: Record<string, (scene: Scene) => Promise<number[]>> = {
  async 'write creates a table from files and from another table'({ lance, place, table }) {
    const [name, files] = [uniqueName(), await resolverFor(place.config).store(`${place.files}/${uniqueName()}`)];
    await files.put('a 1.jsonl', Buffer.from('{"id": 1000}\n{"id": 1001}\n'));
    await files.put('day=1/b.arrow', tableToIPC(tableFromJSON([{ id: 1002 }]), 'file'));
    const sources = [{ table, filter: 'id < 2', columns: ['id'] }, { uri: `${files.uri}/**/*.{jsonl,arrow}` }];
    const input = { table: place.ref(name), mode: 'create' as const, sources, rowsPerFragment: 1 };
    expect(await lance.write(input)).toMatchObject({ versionBefore: 0, versionAfter: 1, rowsWritten: 5 });
    expect(await idsIn(place.open(name))).toEqual([0, 1, 1000, 1001, 1002]);
    await expect(lance.write(input)).rejects.toMatchObject(failure('TableExists'));
    expect(await place.names()).toContain(name);
    return range(0, 400);
  },

  async 'write appends once for a key, and LanceDB appends on top'({ lance, table, native }) {
    const input = { table, mode: 'append' as const, idempotencyKey: 'once', ...newRows(400) };
    expect(await lance.write(input)).toMatchObject({ changed: true, versionAfter: 5 });
    await (await native()).add(rows(430, 5));
    expect(await lance.write(input)).toMatchObject({ changed: false, versionAfter: 5 });
    return range(0, 435);
  },

  async 'write overwrites'({ lance, table }) {
    await lance.write({ table, mode: 'overwrite', ...newRows(1000) });
    return range(1000, 1030);
  },

  async 'a write that fails or is a dry run leaves no new table'({ lance, place }) {
    const table = place.ref(uniqueName());
    const before = await place.names();
    const missing = { sources: [{ uri: `${place.files}/missing.parquet` }] };
    await expect(lance.write({ table, mode: 'create', ...missing })).rejects.toMatchObject(failure('InvalidInput'));
    await expect(lance.write({ table, mode: 'append', ...newRows(0) })).rejects.toMatchObject(failure('TableNotFound'));
    expect(await lance.write({ table, mode: 'create', dryRun: true, ...newRows(0) })).toMatchObject({ changed: false });
    expect(await place.names()).toEqual(before);
    return range(0, 400);
  },

  async 'overwriteWhere replaces the matching rows in one version'({ lance, table }) {
    const result = await lance.overwriteWhere({ table, predicate: 'day = 3', ...newRows(400, { day: 3 }) });
    expect(result).toMatchObject({ versionAfter: 5, rowsDeleted: 80, rowsWritten: 30 });
    return range(0, 430).filter((id) => id >= 400 || id % 5 !== 3);
  },

  async 'createIndex, optimizeIndices and compact keep every row indexed'({ lance, table, native }) {
    await lance.createIndex({ table, column: 'id', type: 'btree', segmentRows: 100 });
    await lance.createIndex({ table, column: 'text', type: 'fts' });
    await lance.createIndex({
      table,
      column: 'vector',
      type: 'ivf_flat',
      options: { numPartitions: 2 },
      segmentRows: 200,
    });
    await (await native()).add(rows(400, 50, { text: 'zulu' }));
    await (await native()).delete('id < 20');
    expect(await lance.optimizeIndices({ table })).toMatchObject({ changed: true });
    expect(await lance.compact({ table })).toMatchObject({ fragmentsRemoved: 5, fragmentsAdded: 1 });

    const after = await native();
    for (const name of ['id_idx', 'text_idx', 'vector_idx']) {
      expect(await after.indexStats(name), name).toMatchObject({ numUnindexedRows: 0 });
    }
    expect(await idsIn(after, 'id >= 10 AND id < 30')).toEqual(range(20, 30));
    expect(await after.query().fullTextSearch('zulu').limit(100).toArray()).toHaveLength(50);
    expect(await plain(after.vectorSearch(row(222).vector).limit(1))).toMatchObject([{ id: 222 }]);
    return range(20, 450);
  },

  async 'mergeColumns adds columns from SQL and from a join'({ lance, table, native }) {
    await lance.mergeColumns({ table, columns: { twice: 'id * 2' } });
    await lance.mergeColumns({
      table,
      on: 'id',
      sources: [
        {
          rows: [
            { id: 7, label: 'a' },
            { id: 307, label: 'a' },
          ],
        },
      ],
    });
    expect(await idsIn(native(), 'twice = id * 2')).toEqual(range(0, 400));
    expect(await idsIn(native(), `label = 'a'`)).toEqual([7, 307]);
    return range(0, 400);
  },

  async 'releaseClone frees the hold of a dropped clone'({ lance, place, table }) {
    const name = uniqueName();
    const target = place.ref(name);
    await lance.clone({ table, target });
    await place.drop(name);
    expect(await lance.releaseClone({ table, target })).toMatchObject({ holdsReleased: 1 });
    return range(0, 400);
  },

  async 'maintain does what inspect announces, and cleanup frees the rest'({ lance, table, native }) {
    const policy = { indices: [{ column: 'id', type: 'btree' }] };
    const { maintenance } = await lance.inspect({ table, policy });
    expect(maintenance).toMatchObject([{ operation: 'compact' }, { operation: 'createIndex' }]);
    expect((await lance.maintain({ table, policy })).tables).toMatchObject([{ steps: maintenance }]);
    expect(await lance.maintain({ table, policy })).toMatchObject({ changed: false });
    expect(await lance.cleanup({ table, olderThan: 0 })).toMatchObject({ versionsRemoved: 5, filesRemoved: 9 });
    await (await native()).add(rows(400, 1));
    expect(await idsIn(native(), 'id > 398')).toEqual([399, 400]);
    return range(0, 401);
  },

  async 'a clone outlives a cleanup of its source, and is detached'({ lance, place, table }) {
    const name = uniqueName();
    const target = place.ref(name);
    await lance.createIndex({ table, column: 'id', type: 'btree' });
    await lance.clone({ table, target });
    await lance.write({ table, mode: 'overwrite', ...newRows(1000) });
    expect(await lance.cleanup({ table, olderThan: 0 })).toMatchObject({ versionsHeld: 1 });
    expect(await idsIn(place.open(name), 'id >= 0')).toEqual(range(0, 400));
    expect(await lance.detachClone({ table: target })).toMatchObject({ holdsReleased: 1 });
    expect(await lance.cleanup({ table, olderThan: 0 })).toMatchObject({ versionsRemoved: 1 });
    expect(await idsIn(place.open(name), 'id >= 0')).toEqual(range(0, 400));
    return range(1000, 1030);
  },
};

/** Declares one test for each case, with a worker of their own. */
export function behavesAsEverywhere(setUp: (folder: string) => Place | Promise<Place>): void {
  let place: Place;
  const env = useLance(async ({ folder }) => (place = await setUp(folder)).config);

  test.each(Object.entries(CASES))('%s', async (_, run) => {
    const name = uniqueName();
    const table = await place.make(name);
    const ids = await run({ lance: env.lance, place, table, native: () => place.open(name) });
    expect(await idsIn(place.open(name))).toEqual(ids);
    const { store } = await resolverFor(place.config).table(table);
    expect(await collect(store.walk('_staging'))).toEqual([]);
  });
}
