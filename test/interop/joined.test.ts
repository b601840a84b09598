// Files large enough that a compaction joins their pages, under indices that it then remaps.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { parseContainer } from '../../dist/lance/format/container.js';
import { useLance } from '../support/harness.js';
import { latestOf } from '../support/tables.js';
import { NEWEST, SAME, usePylance } from './support/pylance.js';

const env = useLance();

const ROWS = `
import numpy as np, pyarrow as pa
def part(start, count=3000):
    ids = list(range(start, start + count))
    floats = np.random.default_rng(start).random(count * 128, dtype="f4")
    return pa.table({
        "id": ids,
        "text": [None if i % 7 == 0 else f"word{i} common" for i in ids],
        "kind": pa.array([f"k{(i + start) % 5}-{start}" for i in ids]).dictionary_encode(),
        "nested": [None if i % 9 == 0 else {"tags": [str(n) for n in range(i % 4)], "flag": i % 2 == 0} for i in ids],
        "constant": [start] * count,
        "sparse": pa.array([None if start == 0 else i for i in ids], pa.int64()),
        "vector": pa.FixedSizeListArray.from_arrays(pa.array(floats), 128),
    })
parts = [part(start) for start in (0, 3000, 6000)]
`;

it.each(
  [SAME, NEWEST].map(usePylance).flatMap((py) => ['2.1', '2.2'].map((format) => ({ py, release: py.release, format }))),
)('pylance $release reads, searches and compacts a joined file of format $format', async ({ py, format }) => {
  const uri = env.newUri();
  await py.run(
    `${ROWS}
for each in parts:
    ds = lance.write_dataset(each, uri, mode="append" if each is not parts[0] else "create", data_storage_version=format)
ds.create_scalar_index("id", "BTREE")
ds.create_scalar_index("text", "INVERTED")
ds.create_index("vector", "IVF_FLAT", num_partitions=2)`,
    { uri, format },
  );
  await env.lance.compact({ table: { uri } });
  const { path } = latestOf(uri).fragments[0].files[0];
  expect(parseContainer(readFileSync(join(uri, 'data', path))).columns[0].pages).toHaveLength(3);
  const verdicts = await py.run(
    `${ROWS}
rows = pa.concat_tables(parts).to_pylist()
def judge(ds, rows):
    ds.validate()
    nearest = {"column": "vector", "q": rows[-5]["vector"], "k": 1}
    return [
        ds.to_table().to_pylist() == rows,
        ds.take([0, 3000, len(rows) - 1]).to_pylist() == [rows[0], rows[3000], rows[-1]],
        ds.to_table(filter="id = 7001")["text"].to_pylist() == ["word7001 common"],
        ds.to_table(full_text_query="word7001")["id"].to_pylist() == [7001],
        ds.to_table(nearest=nearest)["id"].to_pylist() == [rows[-5]["id"]],
    ]
ds = lance.dataset(uri)
joined = judge(ds, rows)
ds.delete("id < 2000")
ds.optimize.compact_files()
return joined + judge(lance.dataset(uri), rows[2000:])`,
    { uri },
  );
  expect(verdicts).toEqual(Array(10).fill(true));
});
