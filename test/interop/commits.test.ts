import { cpSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { decodeInlineTransaction } from '../../dist/lance/format/manifest-file.js';
import { raceCommit, useLance } from '../support/harness.js';
import { latestOf, makeTable, open, operationsSince, rows, rowsOf, versionsOf } from '../support/tables.js';
import { expectSound } from './support/judge.js';
import { expectLosslessManifests } from './support/manifests.js';
import { NEWEST, SAME, usePylance } from './support/pylance.js';

const env = useLance();
const judges = [usePylance(SAME), usePylance(NEWEST)];

const fresh = [{ rows: rows(1000, 20, { day: 77 }) }];
const index = (table, column, type, more = {}) => env.lance.createIndex({ table, column, type, ...more });
const compact = (table, more = {}) => env.lance.compact({ table, ...more });
const defer = (table, more = {}) => compact(table, { deferIndexRemap: true, ...more });
const replace = (predicate, sources) => (table) =>
  env.lance.overwriteWhere({ table, predicate, sources, validatePredicate: false });

/** `labels` are the transactions that `run` commits, and `stableLabels` those with stable row ids if they differ. */
const COMMITS = [
  { name: 'append', labels: ['append'], run: (table) => env.lance.write({ table, mode: 'append', sources: fresh }) },
  {
    name: 'overwrite',
    labels: ['overwrite'],
    run: (table) => env.lance.write({ table, mode: 'overwrite', sources: fresh }),
  },
  { name: 'overwriteWhere', labels: ['update'], run: replace('day = 3 OR id < 50', fresh) },
  { name: 'overwriteWhere without new rows', labels: ['delete'], run: replace('day = 3 OR id < 50', []) },
  { name: 'overwriteWhere without old rows', labels: ['append'], run: replace('day = 77', fresh) },
  { name: 'compaction', labels: ['reserve', 'rewrite', 'createIndex'], stableLabels: ['rewrite'], run: compact },
  { name: 'compaction with deferred remap', labels: ['rewrite'], run: defer },
  {
    name: 'compaction with an index of row addresses',
    prepare: (table) => index(table, 'text', 'fm'),
    labels: ['reserve', 'rewrite', 'createIndex'],
    run: compact,
  },
  {
    name: 'compaction that first joins segments',
    prepare: (table) => index(table, 'id', 'btree', { segmentRows: 100, replace: true }),
    labels: ['createIndex', 'rewrite'],
    run: (table) => defer(table, { maxFragments: 3 }),
  },
  {
    name: 'compaction that carries deletions',
    labels: ['delete', 'rewrite'],
    run(table) {
      raceCommit(table.uri, async () => (await open(table.uri)).delete('id % 20 = 2'));
      return defer(table);
    },
  },
  { name: 'createIndex', labels: ['createIndex'], run: (table) => index(table, 'text', 'fts', { segmentRows: 100 }) },
  {
    name: 'optimizeIndices',
    prepare: async ({ uri }) => (await open(uri)).add(rows(200, 50)),
    labels: ['createIndex'],
    run: (table) => env.lance.optimizeIndices({ table }),
  },
  {
    name: 'trim of the reuse index',
    prepare: defer,
    labels: ['createIndex'],
    stableLabels: [],
    run: (table) => env.lance.optimizeIndices({ table, drainReuseIndex: true }),
  },
];

const CLASSES = {
  append: 'Append',
  overwrite: 'Overwrite',
  update: 'Update',
  delete: 'Delete',
  rewrite: 'Rewrite',
  createIndex: 'CreateIndex',
};

const chosen = ({ id }) => id % 10 === 1 && id < 200;
/** What pylance does on top, and what that makes of the rows. */
const WRITES = [
  {
    code: 'lance.LanceDataset.commit(uri, lance.LanceOperation.Append(lance.fragment.write_fragments(sample(added), uri)), ds.version)',
    model: (all) => [...all, ...rows(2000, 5)],
  },
  {
    code: 'ds.update({"day": "77"}, "id % 10 = 1 AND id < 200")',
    model: (all) => all.map((each) => (chosen(each) ? { ...each, day: 77 } : each)),
  },
  { code: 'ds.delete("id % 10 = 1 AND id < 200")', model: (all) => all.filter((each) => !chosen(each)) },
  { code: 'ds.optimize.compact_files(defer_index_remap=has_reuse_index(ds))', model: (all) => all },
  { code: 'ds.create_scalar_index("id", "BTREE"); ds.optimize.optimize_indices()', model: (all) => all },
];

describe.each([false, true])('with stable row ids %s', (stable) => {
  it('pylance reads and changes a table that we created', async () => {
    const uri = env.newUri();
    const sources = [{ table: { uri: env.newUri() } }];
    await makeTable(sources[0].table.uri);
    await env.lance.write({ table: { uri }, mode: 'create', sources, rowsPerFragment: 50, stableRowIds: stable });
    expect(await judges[0].on(uri, 'return ds.has_stable_row_ids')).toBe(stable);
    await judge(uri, 0);
  });

  it.each(COMMITS)('pylance reads and builds on our $name', async ({ prepare, run, labels, stableLabels }) => {
    const uri = env.newUri();
    const native = await makeTable(uri, { stable });
    await native.delete('id % 17 = 0');
    await native.createIndex('id');
    await index({ uri }, 'day', 'bitmap');
    await prepare?.({ uri });
    const before = latestOf(uri).version;
    await run({ uri });
    expect(operationsSince(uri, before)).toEqual((stable && stableLabels) || labels);
    await judge(uri, before);
  });
});

async function judge(uri: string, before: number) {
  expectLosslessManifests(uri);
  const expected = await rowsOf(uri);
  const versions = versionsOf(uri).filter(({ version }) => version > before);
  const verdicts = judges.map(async (py) => {
    expect(await py.rows(uri)).toEqual(expected);
    await expectSound(py, uri);
    for (const { version, bytes, name, operation } of versions) {
      const { uuid, readVersion, properties } = decodeInlineTransaction(bytes, name);
      const code = `
        lance.dataset(uri, version=version).validate()
        record = ds.read_transaction(version)
        return [record.uuid, record.read_version, record.transaction_properties or {}, type(record.operation).__name__]`;
      const label = CLASSES[operation] ?? expect.any(String);
      expect(await py.on(uri, code, { version })).toEqual([uuid, Number(readVersion), properties, label]);
    }

    const onTop = copyOf(uri);
    for (const { code } of WRITES) await py.on(onTop, code, { added: rows(2000, 5) });
    expect(await py.rows(onTop)).toEqual(WRITES.reduce((all, { model }) => model(all), expected));
    await expectSound(py, onTop);

    // A handle from before our commit either rebases over it, or reports a conflict and changes no row.
    for (const { code, model } of before > 0 ? WRITES : []) {
      const copy = copyOf(uri);
      const variables = { uri: copy, before, added: rows(2000, 5) };
      const failure = await py.run(`ds = lance.dataset(uri, version=before)\n${code}`, variables).catch(String);
      if (failure) expect(failure, code).toMatch(/(Retryable commit|Commit) conflict|Incompatible transaction/);
      expect(await py.rows(copy), code).toEqual(failure ? expected : model(expected));
      await expectSound(py, copy, `${py.release}: ${code}`);
    }
  });
  await Promise.all(verdicts);
}

function copyOf(uri: string) {
  const copy = env.newUri();
  cpSync(uri, copy, { recursive: true });
  return copy;
}
