// One small job of each kind, with the rows that it has to leave.
import { cpSync, existsSync } from 'node:fs';
import { join } from 'node:path';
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

interface Scenario {
  workflow: string;
  /** `made` is a place where no table is yet. */
  input: (made: object) => object;
  after?: object[];
  /** The job's table is `made`. */
  creates?: true;
  stable?: true;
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
  'compact, with stable row ids': job('lanceCompact', {}, { stable: true }),
  createIndex: job('lanceCreateIndex', { column: 'tags', type: 'label_list', segmentRows: 8 }),
  optimizeIndices: job('lanceOptimizeIndices', {}),
  mergeColumns: job(
    'lanceMergeColumns',
    { columns: { day: 'day + 1' }, ifExists: 'recompute' },
    { after: BEFORE.map((row) => ({ ...row, day: row.day + 1 })) },
  ),
  'scan steps': job('scan', {}, { result: { results: [BEFORE.length] } }),
  clone: { workflow: 'lanceClone', input: (target) => ({ target }), creates: true },
  cleanup: job('lanceCleanup', { olderThan: 0 }),
  maintain: job('lanceMaintain', { policy: { cleanup: { olderThan: 0 } } }),
  inspect: job('lanceInspect', {}, { result: { rows: BEFORE.length } }),
};

const originals = new Map<string, Promise<unknown>>();

/** A folder of its own with the table of {@link BEFORE}: four fragments, an index on three, and a deletion. */
export async function prepare(env, { stable, creates, input, workflow }: Scenario) {
  const original = join(env.folder, `original-${stable}.lance`);
  if (!originals.has(original)) originals.set(original, makeOriginal(original, stable));
  await originals.get(original);
  const folder = env.newUri().replace('.lance', '');
  const [source, made] = [join(folder, 'table.lance'), join(folder, 'made.lance')];
  cpSync(original, source, { recursive: true });
  const args = [{ table: { uri: source }, ...input({ uri: made }) }];
  const start = (workflowId = crypto.randomUUID()) =>
    env.client.workflow.start(workflow, { workflowId, taskQueue: env.taskQueue, args });
  return { folder, source, uri: creates ? made : source, start };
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

async function makeOriginal(uri: string, stable = false) {
  const table = await makeTable(uri, { fragments: 3, size: 6, stable });
  await table.createIndex('day', { config: lancedb.Index.bitmap() });
  await table.add(rows(18, 6));
  await table.delete('id = 5');
}
