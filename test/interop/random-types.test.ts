// On columns of random nested types, a job stores every value or changes nothing. `TYPE_SEEDS=1000` tries more of them.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { useLance } from '../support/harness.js';
import { usePylance } from './support/pylance.js';

const env = useLance();
const py = usePylance();
const SEEDS = Array.from({ length: Number(process.env.TYPE_SEEDS ?? 20) }, (_, seed) => seed);

const outcomes: boolean[] = [];
afterAll(() => expect(outcomes.filter(Boolean).length).toBeGreaterThan(outcomes.length / 2));

async function succeeds(job: Promise<unknown>) {
  const [{ status }] = await Promise.allSettled([job]);
  outcomes.push(status === 'fulfilled');
  return status === 'fulfilled';
}

const wrongColumns = (uri: string) => py.on(uri, 'return wrong_columns(ds, held["table"])');

describe.each(SEEDS)('seed %i', (seed) => {
  const format = ['2.2', '2.1', '2.2', '2.0'][seed % 4];

  /** Draws the table, and gives it as a source. */
  async function draw() {
    const uri = `${env.newUri()}.arrow`;
    const code = `
      table = held["table"] = random_table(seed)
      with pa.ipc.new_file(uri, table.schema) as file: file.write_table(table, max_chunksize=500)
      return len(table)`;
    return { table: { uri: env.newUri() }, rows: await py.run(code, { uri, seed }), sources: [{ uri }] };
  }

  const CREATE = `
      ids = held["table"].select(["id"])
      ds = lance.write_dataset(ids, uri, max_rows_per_file=len(ids) // 4, data_storage_version=format)`;

  it('write, then compact', async () => {
    const { table, rows, sources } = await draw();
    const written = await succeeds(env.lance.write({ table, mode: 'create', sources, rowsPerFragment: rows / 4 }));
    expect(existsSync(join(table.uri, '_versions'))).toBe(written);
    if (!written) return;
    expect(await wrongColumns(table.uri)).toEqual([]);
    await succeeds(env.lance.compact({ table }));
    expect(await wrongColumns(table.uri)).toEqual([]);
  });

  it('merge columns', async () => {
    const { table, sources } = await draw();
    await py.run(CREATE, { ...table, format });
    if (await succeeds(env.lance.mergeColumns({ table, on: 'id', sources }))) {
      expect(await wrongColumns(table.uri)).toEqual([]);
    } else expect(await py.on(table.uri, 'return ds.schema.names')).toEqual(['id']);
  });

  it('compact columns that have a file each', async () => {
    const { table } = await draw();
    const code = `${CREATE}
      table = held["table"]
      for name in "xyz":
        before = ds.version
        try:
          ds.add_columns(table.select([name]).to_reader())
          assert not wrong_columns(ds, table.select(ds.schema.names))
        except BaseException:  # Lance cannot store this column itself.
          ds = ds.checkout_version(before)
          ds.restore()
      ds.delete("id = 0")
      held["table"] = table.select(ds.schema.names).slice(1)`;
    await py.run(code, { ...table, format });
    await succeeds(env.lance.compact({ table }));
    expect(await wrongColumns(table.uri)).toEqual([]);
  });
});
