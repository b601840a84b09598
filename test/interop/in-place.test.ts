// Lance takes a fragment whose values change in place out of an index's coverage, but leaves its entries in the index.
import { describe, expect, it } from 'vitest';
import { aroundManifestPut, useLance } from '../support/harness.js';
import { latestOf, row, rows } from '../support/tables.js';
import { append, expectIndexed, expectSound, writeSample } from './support/judge.js';
import { usePylance } from './support/pylance.js';

const env = useLance();
const py = usePylance();

const CHANGES = { day: 77, text: 'zulu' };
const isChanged = ({ id }) => id >= 100 && id < 150;
const PATCH = rows(100, 50).map(({ id }) => ({ id, ...CHANGES }));
const FRAGMENT = 'fragment = next(each for each in ds.get_fragments() if each.count_rows("id = 100"))';

const WRITERS = {
  merge_insert: 'ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns").execute(sample(patch))',
  update_columns: `
${FRAGMENT}
updated, fields = fragment.update_columns(sample(patch), "id")
ds.commit(uri, lance.LanceOperation.Update(updated_fragments=[updated], fields_modified=fields), ds.version)`,
  DataReplacement: `
${FRAGMENT}
changes = {row["id"]: row for row in patch}
values = sample([{**row, **changes.get(row["id"], {})} for row in fragment.to_table().to_pylist()])
file = lance.LanceFragment.create(uri, values, mode="append").files[0]
group = lance.LanceOperation.DataReplacementGroup(fragment.fragment_id, file)
ds.commit(uri, lance.LanceOperation.DataReplacement([group]), ds.version)`,
};

const ALONE = 'target_rows_per_fragment=80';

const JOBS = {
  createIndex: (table) => env.lance.createIndex({ table, column: 'day', type: 'bitmap', segmentRows: 200 }),
  optimizeIndices: (table) => env.lance.optimizeIndices({ table, segmentRows: 200, numIndicesToMerge: 0 }),
  compact: (table) => env.lance.compact({ table, targetRows: 200 }),
  defer: (table) => env.lance.compact({ table, targetRows: 200, deferIndexRemap: true }),
  deferAll: (table) => env.lance.compact({ table, deferIndexRemap: true }),
  compactAll: (table) => env.lance.compact({ table }),
  drain: (table) => env.lance.optimizeIndices({ table, drainReuseIndex: true }),
  append: ({ uri }) => append(py, uri, rows(400, 100)),
  cleanup: ({ uri }) => py.on(uri, 'import datetime; ds.cleanup_old_versions(datetime.timedelta(0))'),
  // The versions that remain are an overwrite and the restore that undoes it.
  undo: async (table) => {
    await py.on(table.uri, 'lance.write_dataset(ds.head(3), uri, mode="overwrite"); ds.restore()');
    await env.lance.cleanup({ table, olderThan: 0, keepVersions: 2 });
  },
  // With these, pylance moves the rows that the update changes into a new fragment, the last one.
  split: ({ uri }) => py.on(uri, `ds.delete("id >= 180 AND id < 200"); ds.optimize.compact_files(${ALONE})`),
  rotate: ({ uri }) =>
    py.on(
      uri,
      `ds.delete("id >= 80 AND id < 100 OR id >= 180 AND id < 200"); ds.optimize.compact_files(${ALONE}, num_threads=1)`,
    ),
  rebuild: (table) => env.lance.createIndex({ table, column: 'day', type: 'bitmap', segmentRows: 200, replace: true }),
  fm: (table) => env.lance.createIndex({ table, column: 'text', type: 'fm', name: 'fm', segmentRows: 200 }),
};

/** `job@n` has the update land just before the job's nth commit; `late` is one from a handle opened at the start. */
const HISTORIES = {
  address: [
    'update createIndex',
    'update compact optimizeIndices',
    'update deferAll optimizeIndices',
    'defer update optimizeIndices drain',
    'defer update deferAll optimizeIndices',
    'append optimizeIndices@0 optimizeIndices',
    'defer@0 optimizeIndices',
    'defer drain@0 optimizeIndices',
    'compact@1 optimizeIndices',
    'compact@2 optimizeIndices',
  ],
  stable: [
    'update compactAll optimizeIndices',
    'compact update optimizeIndices',
    'compact@0 optimizeIndices',
    'fm update optimizeIndices',
  ],
  both: ['update cleanup optimizeIndices', 'rebuild@0 optimizeIndices'],
};

/** Each history goes with each writer only where the trace that the writer leaves matters. */
const writers = Object.keys(WRITERS);
const CASES = [
  ...HISTORIES.address.map((history, at) => ({ history, writer: writers[at % 3], stable: false })),
  ...writers.flatMap((writer) => [
    ...[...HISTORIES.both, ...HISTORIES.stable].map((history) => ({ history, writer, stable: true })),
    ...HISTORIES.both.map((history) => ({ history, writer, stable: false })),
  ]),
  { history: 'rebuild late optimizeIndices', writer: 'merge_insert', stable: false },
  { history: 'rebuild late optimizeIndices', writer: 'update_columns', stable: true },
  { history: 'update split optimizeIndices', writer: 'update_columns', stable: true },
  { history: 'compact update optimizeIndices', writer: 'DataReplacement', stable: false },
  { history: 'rotate update optimizeIndices', writer: 'DataReplacement', stable: false },
  { history: 'update rotate optimizeIndices', writer: 'merge_insert', stable: false },
  { history: 'update undo optimizeIndices', writer: 'merge_insert', stable: false },
];

describe('an update in place leaves no old entry to answer', () => {
  it.each(CASES)('by $writer (stable ids $stable): $history', async ({ history, writer, stable }) => {
    const uri = env.newUri();
    await writeSample(py, uri, { stable });
    await JOBS.createIndex({ uri });
    await env.lance.createIndex({ table: { uri }, column: 'text', type: 'fts', segmentRows: 200 });
    const start = latestOf(uri).version;
    const update = (version = null) =>
      py.run(`ds = lance.dataset(uri, version=version)\n${WRITERS[writer]}`, { uri, version, patch: PATCH });

    for (const step of history.split(' ')) {
      const [job, nth] = step.split('@');
      if (nth) aroundManifestPut(uri, async (put, at) => (at === Number(nth) && (await update()), put()));
      await (job === 'update' ? update() : job === 'late' ? update(start) : JOBS[job]({ uri }));
      await expectSound(py, uri, step);
    }
    const found = await py.rows(uri);
    expect(found.filter(isChanged)).toEqual(rows(100, 50, CHANGES));
    expect(found.filter((each) => !isChanged(each))).toEqual(
      found.filter((each) => !isChanged(each)).map(({ id }) => row(id)),
    );
    if (history.endsWith('optimizeIndices')) await expectIndexed(py, uri);
  });
});

it.each([
  { stable: false, remaps: false },
  { stable: false, remaps: true },
  { stable: true, remaps: true },
])('old entries of a fragment that is gone take no places in a search: %o', async ({ stable, remaps }) => {
  const uri = env.newUri();
  const table = { uri };
  await writeSample(py, uri, { stable });
  await env.lance.createIndex({ table, column: 'text', type: 'fts' });
  await py.on(uri, WRITERS.merge_insert, { patch: PATCH });
  await append(py, uri, rows(400, 200));
  await py.on(uri, 'ds.delete("id >= 100 AND id < 200")');
  if (remaps) await env.lance.compact({ table, targetRows: 300 });
  await env.lance.optimizeIndices({ table });
  const search = `
    count = ds.to_table(full_text_query="delta").num_rows
    return count - ds.to_table(full_text_query="delta", limit=count).num_rows`;
  expect(await py.on(uri, search)).toBe(0);
});
