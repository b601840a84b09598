// One small job of each kind, with the rows that it has to leave.
import { cpSync, existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import * as lancedb from '@lancedb/lancedb';
import { readShard, stageRows } from 'temporal-lance';
import { expect } from 'vitest';
import { expectRightAnswers } from '../../support/answers.js';
import { makeTable, open, plain, rows, versionsOf } from '../../support/tables.js';

export const PIPELINES = {
  workflowsPath: fileURLToPath(new URL('pipelines.js', import.meta.url)),
  activities: {
    produce: (target, part) => stageRows(target, part),
    async count(shard) {
      let total = 0;
      for await (const batch of readShard(shard)) total += batch.numRows;
      return total;
    },
  },
};

/** What the table holds before each job. */
export const BEFORE = rows(0, 24).filter(({ id }) => id !== 5);

const NEW = rows(100, 3, { day: 3 });
/** A task a row, which is too many for one activity. */
const apart = { sources: [{ rows: NEW }], bytesPerFragment: 1 };
const replaced = [...BEFORE.filter(({ day }) => day !== 3), ...NEW];
const RELEASED = { changed: true, holdsReleased: 1 };

interface Scenario {
  workflow: string;
  /** `made` is a place where no table is yet. */
  input: (made: object) => object;
  after?: object[];
  /** The job's table is `made`. */
  creates?: true;
  /** The job starts with a clone at `made`. */
  cloned?: true;
  variant?: 'plain' | 'stable' | 'btree' | 'compacted';
  result?: object;
}

const job = (workflow: string, input: object, more = {}): Scenario => ({ workflow, input: () => input, ...more });

export const SCENARIOS: Record<string, Scenario> = {
  create: {
    workflow: 'lanceWrite',
    input: (table) => ({ table, mode: 'create', sources: [{ rows: [{ id: 1 }] }] }),
    after: [{ id: 1 }],
    creates: true,
  },
  'append in one activity': job(
    'lanceWrite',
    { mode: 'append', sources: [{ rows: NEW }] },
    { after: [...BEFORE, ...NEW] },
  ),
  overwrite: job('lanceWrite', { mode: 'overwrite', ...apart, idempotencyKey: 'k' }, { after: NEW }),
  overwriteWhere: job('lanceOverwriteWhere', { predicate: 'day = 3', ...apart }, { after: replaced }),
  'write steps': job(
    'stagedWrite',
    { mode: 'overwriteWhere', predicate: 'day = 3', parts: [NEW] },
    { after: replaced },
  ),
  'compact, with new segments': job('lanceCompact', { targetRows: 12 }),
  'compact, with stable row ids': job('lanceCompact', {}, { variant: 'stable' }),
  'compact, with a remapped segment': job('lanceCompact', {}, { variant: 'btree', result: { segmentsBuilt: 0 } }),
  'compact, with a reuse index': job('lanceCompact', { deferIndexRemap: true }),
  createIndex: job('lanceCreateIndex', { column: 'tags', type: 'label_list', segmentRows: 8 }),
  optimizeIndices: job('lanceOptimizeIndices', {}),
  mergeColumns: job(
    'lanceMergeColumns',
    { columns: { day: 'day + 1' }, ifExists: 'recompute' },
    { after: BEFORE.map((row) => ({ ...row, day: row.day + 1 })) },
  ),
  'scan steps': job('scan', {}, { result: { results: [BEFORE.length] } }),
  clone: { workflow: 'lanceClone', input: (target) => ({ target }), creates: true },
  detachClone: { workflow: 'lanceDetachClone', input: (table) => ({ table }), cloned: true, result: RELEASED },
  releaseClone: {
    workflow: 'lanceReleaseClone',
    input: (target) => ({ target, force: true }),
    cloned: true,
    result: RELEASED,
  },
  cleanup: job('lanceCleanup', { olderThan: 0 }, { variant: 'compacted' }),
  maintain: job('lanceMaintain', { policy: { cleanup: { olderThan: 0 } } }),
  inspect: job('lanceInspect', {}, { result: { rows: BEFORE.length } }),
};

const originals = new Map<string, Promise<unknown>>();

/** A folder of its own with the table of {@link BEFORE}. `uri` is the table that the job works on. */
export async function prepare(env, { variant, creates, cloned, input, workflow }: Scenario) {
  const folder = env.newUri().replace('.lance', '');
  const [source, made] = [join(folder, 'table.lance'), join(folder, 'made.lance')];
  await copyOriginal(env, source, variant);
  const args = { table: { uri: source }, ...input({ uri: made }) };
  if (cloned) await (await starter(env, 'lanceClone', { table: { uri: source }, target: { uri: made } })()).result();
  return { folder, source, uri: creates ? made : args.table.uri, start: starter(env, workflow, args) };
}

/** The same for a table that is a folder in the root of a catalog. */
export async function prepareInCatalog(env, catalog: string, { variant, creates, input, workflow }: Scenario) {
  const uri = env.newUri();
  if (!creates) await copyOriginal(env, uri, variant);
  const table = { catalog, id: [basename(uri, '.lance')] };
  return { folder: uri, source: undefined, uri, start: starter(env, workflow, { table, ...input(table) }) };
}

/** The rows of the latest version, once every version has been read in full and the index has answered right. */
export async function soundRows(uri: string) {
  if (!existsSync(join(uri, '_versions')) || versionsOf(uri).length === 0) return undefined;
  const table = await open(uri);
  if ((await table.listIndices()).length > 0) await expectRightAnswers(uri, 'bitmap');
  let found;
  for (const { version } of await table.listVersions()) {
    await table.checkout(version);
    found = await plain(table.query());
    expect(found.length).toBe(await table.countRows());
  }
  return found;
}

function starter({ client, taskQueue }, workflow: string, input: object) {
  return (workflowId = crypto.randomUUID()) =>
    client.workflow.start(workflow, { workflowId, taskQueue, args: [input] });
}

async function copyOriginal(env, uri: string, variant: Scenario['variant'] = 'plain') {
  const original = join(env.folder, `original-${variant}.lance`);
  if (!originals.has(original)) originals.set(original, makeOriginal(original, variant));
  await originals.get(original);
  cpSync(original, uri, { recursive: true });
}

/** Four fragments, an index on three, and a deletion. Only a segment over all rows, none deleted, is remapped. */
async function makeOriginal(uri: string, variant: Scenario['variant']) {
  const table = await makeTable(uri, { fragments: variant === 'btree' ? 0 : 3, size: 6, stable: variant === 'stable' });
  if (variant === 'btree') {
    for (const part of [BEFORE.slice(0, 12), BEFORE.slice(12)]) await table.add(part);
    return table.createIndex('day', { config: lancedb.Index.btree() });
  }
  await table.createIndex('day', { config: lancedb.Index.bitmap() });
  await table.add(rows(18, 6));
  await table.delete('id = 5');
  if (variant === 'compacted') await table.optimize();
}
