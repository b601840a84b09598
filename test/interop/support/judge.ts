import { assert, expect } from 'vitest';
import { rows } from '../../support/tables.js';
import type { Pylance } from './pylance.js';

/** The sample table as pylance writes it. `options` are arguments of `write_dataset`. */
export function writeSample(py: Pylance, uri: string, { fragments = 4, size = 100, stable = false, ...options } = {}) {
  const code =
    'lance.write_dataset(sample(rows), uri, max_rows_per_file=size, enable_stable_row_ids=stable, **options)';
  return py.run(code, { uri, rows: rows(0, fragments * size), size, stable, options });
}

export function append(py: Pylance, uri: string, added: object[]) {
  return py.on(uri, 'ds.insert(sample(added))', { added });
}

/** Has pylance build `<column>_idx`. */
export function buildIndex(py: Pylance, uri: string, column: string, type: string) {
  const code = type.startsWith('IVF')
    ? 'ds.create_index(column, type, num_partitions=2, num_sub_vectors=8, max_iters=5)'
    : 'ds.create_scalar_index(column, type)';
  return py.on(uri, code, { column, type });
}

/** pylance finds the table valid, and each index answers as a scan does. */
export async function expectSound(py: Pylance, uri: string, step = '') {
  const wrong = await py.on(uri, 'return wrong_answers(ds)');
  assert(wrong.length === 0, `${step}: ${wrong.join('; ')}`);
}

export async function expectIndexed(py: Pylance, uri: string, step = '') {
  expect(await py.on(uri, 'return unindexed(ds)'), step).toEqual([]);
}

/** Runs `work`, which has to keep the rows and the answers. */
export async function expectKept<T>(py: Pylance, uri: string, step: string, work: () => Promise<T>): Promise<T> {
  const before = await py.rows(uri);
  const result = await work();
  expect(await py.rows(uri), step).toEqual(before);
  await expectSound(py, uri, step);
  return result;
}
