import { expect, it } from 'vitest';
import { useLance } from '../support/harness.js';
import { usePylance } from './support/pylance.js';

const env = useLance();
const py = usePylance();

it("joins columns that are named like the properties of JavaScript's objects", async () => {
  const [uri, source] = [env.newUri(), env.newUri()];
  const write = `
    lance.write_dataset(pa.table({"id": [0, 1]}), uri)
    lance.write_dataset(pa.table({"id": [1], "__proto__": ["a"], "constructor": ["b"]}), source)`;
  await py.run(write, { uri, source });
  await env.lance.mergeColumns({ table: { uri }, on: 'id', sources: [{ table: { uri: source } }] });
  expect(await py.on(uri, 'return [column.to_pylist() for column in ds.to_table().columns[1:]]')).toEqual([
    [null, 'a'],
    [null, 'b'],
  ]);
});
