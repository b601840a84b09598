// A JSON column holds the values that it was given, or the job fails.
import { expect, it } from 'vitest';
import { failureOf, useLance } from '../support/harness.js';
import { usePylance } from './support/pylance.js';

const env = useLance();
const py = usePylance();

const DOCS = ['{"a":1}', null];

async function tableOfDocs() {
  const uri = env.newUri();
  await py.run('lance.write_dataset(pa.table({"id": [0, 1], "doc": pa.array(docs, pa.json_())}), uri)', {
    uri,
    docs: DOCS,
  });
  const read = async (column = 'doc') => (await py.rows(uri)).map((row) => row[column]);
  return { table: { uri }, read };
}

/** An Arrow file with one row, whose `doc` is of the pyarrow type. */
async function sourceOf(doc: string, type: string) {
  const uri = `${env.newUri()}.arrow`;
  const code = `
    table = pa.table({"id": [2], "doc": pa.array([doc], pa.${type}())})
    with pa.ipc.new_file(uri, table.schema) as file: file.write_table(table)`;
  await py.run(code, { uri, doc });
  return [{ uri }];
}

it.each([
  ['binary', '{"é":[1]}'],
  ['string', '[18446744073709551615,-9223372036854775808,"\\"123456789012345678901234",1e+300]'],
])('takes the text of a %s column: %s', async (type, doc) => {
  const { table, read } = await tableOfDocs();
  await env.lance.write({ table, mode: 'append', sources: await sourceOf(doc, type) });
  expect(await read()).toEqual([...DOCS, doc]);
});

it.each(['12345678901234567890123', '-9223372036854775809', '1e999'])('refuses the number %s', async (number) => {
  const { table, read } = await tableOfDocs();
  const write = env.lance.write({ table, mode: 'append', sources: await sourceOf(`{"n":${number}}`, 'json_') });
  expect((await failureOf(write)).message).toContain(`Lance would change the number ${number};`);
  expect(await read()).toEqual(DOCS);
});

it.each([
  ['make_array(id, 7)', ['[0,7]', '[1,7]']],
  ["json_extract(coalesce(doc, doc), '$')", DOCS],
])('is recomputed as %s', async (doc, expected) => {
  const { table, read } = await tableOfDocs();
  await env.lance.mergeColumns({ table, columns: { doc }, ifExists: 'recompute' });
  expect(await read()).toEqual(expected);
});

it.each([
  ['coalesce(doc, doc)', /not JSON text; in SQL, json_extract/],
  ["named_struct('at', to_timestamp(id))", /JSON has no bytes, times/],
])('is not recomputed as %s', async (doc, reason) => {
  const { table, read } = await tableOfDocs();
  const { message } = await failureOf(env.lance.mergeColumns({ table, columns: { doc }, ifExists: 'recompute' }));
  expect(message).toMatch(reason);
  expect(await read()).toEqual(DOCS);
});

it.each([undefined, 'id = 0'])('is copied by SQL as JSON, with the filter %s', async (filter) => {
  const { table, read } = await tableOfDocs();
  await env.lance.mergeColumns({ table, columns: { copy: 'doc' }, filter });
  expect(await read('copy')).toEqual(DOCS);
  expect(await py.on(table.uri, `return ds.count_rows("json_get_int(copy, 'a') = 1")`)).toBe(1);
});
