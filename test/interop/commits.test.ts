import { expect, it } from 'vitest';
import { useLance } from '../support/harness.js';
import { makeTable, rowsOf } from '../support/tables.js';
import { usePylance } from './support/pylance.js';

const env = useLance();
const py = usePylance();

it('pylance reads a compacted table', async () => {
  const uri = env.newUri();
  await makeTable(uri);
  await env.lance.compact({ table: { uri } });
  expect(await py.rows(uri)).toEqual(await rowsOf(uri));
  expect(await py.on(uri, 'return len(ds.get_fragments())')).toBe(1);
});
