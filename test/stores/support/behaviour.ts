// What every operation must do in every place. A new operation adds an entry to CASES.
import { fileURLToPath } from 'node:url';
import { bundleWorkflowCode, Runtime } from '@temporalio/worker';
import type { Table } from '@lancedb/lancedb';
import { Int32, tableFromJSON, tableToIPC } from 'apache-arrow';
import { readShard, type ScanInput, type ScanResult, type Shard } from 'temporal-lance';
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
  /** Runs `scanShards` in a workflow of a user's. Each shard's result is its ids. */
  scan(input: ScanInput): Promise<ScanResult<number[]>>;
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

  async 'mergeColumns adds columns from SQL, a join and a function'({ lance, table, native }) {
    await (await native()).delete('id < 20');
    await lance.mergeColumns({ table, columns: { double: 'id * 2' } });
    await lance.mergeColumns({ table, on: 'id', sources: [{ rows: [{ id: 21, label: 'joined' }] }] });
    const result = await lance.mergeColumns({ table, function: 'negate', maxCallsPerSecond: 50 });
    expect(result).toMatchObject({ versionAfter: 8, rowsWritten: 380 });
    expect(await plain((await native()).query().select(['id', 'double', 'label', 'minus']))).toEqual(
      range(20, 400).map((id) => ({ id, double: 2 * id, label: id === 21 ? 'joined' : null, minus: -id })),
    );
    return range(20, 400);
  },

  async 'mergeColumns recomputes an indexed column'({ lance, table, native }) {
    await lance.createIndex({ table, column: 'day', type: 'bitmap', segmentRows: 200 });
    await lance.mergeColumns({ table, columns: { day: '77' }, ifExists: 'recompute', filter: 'id < 50' });
    expect(await idsIn(native(), 'day = 77')).toEqual(range(0, 50));
    expect(await idsIn(native(), 'day = 3')).toEqual(range(50, 400).filter((id) => id % 5 === 3));
    expect(await (await native()).indexStats('day_idx')).toMatchObject({ numUnindexedRows: 0 });
    return range(0, 400);
  },

  async 'scanShards reads an earlier version in shards'({ table, scan }) {
    const { results } = await scan({ table, version: 3, filter: 'id >= 10', columns: ['id'], rowsPerShard: 80 });
    expect(results).toHaveLength(4);
    expect(results.flat()).toEqual(range(10, 300));
    return range(0, 400);
  },
};

const negate = {
  inputs: ['id'],
  outputs: { minus: new Int32() },
  run: (batch) => ({ minus: [...batch.getChild('id')].map((id) => -id) }),
};

async function read(shard: Shard) {
  return (await collect(readShard(shard))).flatMap((batch) => [...batch.getChild('id')]);
}

const workflowsPath = fileURLToPath(new URL('../../pipelines/scan-steps.js', import.meta.url));
const workflowBundle = await bundleWorkflowCode({ workflowsPath, logger: Runtime.instance().logger });

/** Declares one test for each case, with a worker of their own. */
export function behavesAsEverywhere(setUp: (folder: string) => Place | Promise<Place>): void {
  let place: Place;
  const env = useLance(async ({ folder }) => ({ ...(place = await setUp(folder)).config, functions: { negate } }), {
    workflowBundle,
    activities: { read },
  });
  const scan = (input: ScanInput) =>
    env.client.workflow.execute('scan', { taskQueue: env.taskQueue, workflowId: uniqueName(), args: [input] });

  test.each(Object.entries(CASES))('%s', async (_, run) => {
    const name = uniqueName();
    const table = await place.make(name);
    const ids = await run({ lance: env.lance, place, table, scan, native: () => place.open(name) });
    expect(await idsIn(place.open(name))).toEqual(ids);
    const { store } = await resolverFor(place.config).table(table);
    expect(await collect(store.walk('_staging'))).toEqual([]);
  });
}
