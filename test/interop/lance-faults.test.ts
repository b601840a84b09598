// Wrong answers that pylance gives with no commit of ours. Once a release mends one, its test fails.
import { expect, it } from 'vitest';
import { useLance } from '../support/harness.js';
import { rows } from '../support/tables.js';
import { append, buildIndex, writeSample } from './support/judge.js';
import { NEWEST, SAME, usePylance } from './support/pylance.js';

const env = useLance({}, false);
const [same, newest] = [SAME, NEWEST].map(usePylance);

// This is why compaction writes a reuse index only with `deferIndexRemap`.
it('over a reuse index, the compaction of pylance 13 empties an index, and that of the newest refuses', async () => {
  const uri = env.newUri();
  await writeSample(same, uri);
  await buildIndex(same, uri, 'id', 'BTREE');
  await same.on(uri, 'ds.optimize.compact_files(target_rows_per_fragment=200, defer_index_remap=True)');
  await expect(newest.on(uri, 'ds.optimize.compact_files()')).rejects.toThrow(/pending remaps/);
  await same.on(uri, 'ds.optimize.compact_files()');
  expect(await same.on(uri, 'return ds.count_rows(), ds.to_table(filter="id < 100").num_rows')).toEqual([400, 0]);
});

it.each([same, newest])(
  'after an update in place, optimize_indices of pylance $release revives old entries of all but the last segment',
  async (py) => {
    const uri = env.newUri();
    await writeSample(py, uri, { fragments: 2 });
    await buildIndex(py, uri, 'text', 'INVERTED');
    await append(py, uri, rows(200, 100));
    const code = `
      ds.optimize.optimize_indices(num_indices_to_merge=0)
      ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns").execute(sample(patch))
      lance.dataset(uri).optimize.optimize_indices()
      return wrong_answers(lance.dataset(uri))`;
    const patch = rows(100, 50).map(({ id }) => ({ id, text: 'zulu' }));
    expect(await py.on(uri, code, { patch })).toEqual([expect.stringMatching(/^delta: .* extra \[1/)]);
  },
);

it('with stable row ids, optimize_indices of pylance 13 doubles rows that were updated and compacted', async () => {
  const code = `
    ds = lance.write_dataset(sample(rows[:20]), uri, enable_stable_row_ids=True)
    ds.create_scalar_index("text", "INVERTED")
    ds.insert(sample(rows[20:]))
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    lance.dataset(uri).update({"day": "9"}, "id % 4 = 0")
    lance.dataset(uri).optimize.compact_files()
    lance.dataset(uri).optimize.optimize_indices()
    return lance.dataset(uri).to_table(full_text_query="zulu").num_rows`;
  const found = (py) => py.run(code, { uri: env.newUri(), rows: rows(0, 40, { text: 'zulu' }) });
  expect([await found(same), await found(newest)]).toEqual([45, 40]);
});
