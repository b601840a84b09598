// What the three kinds of writer do to a table in a random history, each with its effect on the model.
import * as lancedb from '@lancedb/lancedb';
import { appending, WORDS, type History } from './history.js';
import { replacing, statesSince, type Effect, type Row } from './model.js';
import type { Random } from './random.js';

/** One of `job`, `lancedb` and `pylance` says how it is done. */
export interface Move {
  /** Missing if the rows stay as they are. */
  effect?: Effect;
  job?: [operation: string, input: object];
  lancedb?: (table: lancedb.Table) => Promise<unknown>;
  pylance?: [code: string, variables?: object];
  /** It removes versions. */
  cleans?: true;
  /** It undoes commits. */
  restores?: true;
}

export interface Context {
  history: History;
  random: Random;
  /** Every compaction of this table leaves its indices to the fragment reuse index. */
  deferred: boolean;
  /**
   * Lance's own index upkeep runs on this table. It revives old entries with stable row ids, and after a merge-insert in
   * place, with or without us (test/interop/lance-faults.test.ts). So only the other tables have those.
   */
  nativeUpkeep: boolean;
}

const INDICES = [
  { column: 'id', type: 'btree' },
  { column: 'day', type: 'bitmap' },
  { column: 'val', type: 'btree' },
  { column: 'text', type: 'fts' },
];

/** By name: how often it is drawn, and the move. */
export const MOVES: Record<string, [weight: number, draw: (context: Context) => Move]> = {
  append: [8, ({ history, random }) => write('append', history.newRows(1 + random.below(9)))],
  overwriteWhere: [
    8,
    ({ history, random }) => {
      const day = random.below(4);
      const rows = history.newRows(random.pick([0, 3, 9]), { day });
      const input = { predicate: `day = ${day}`, ...sourcesOf(rows) };
      const effect = replacing(
        (row) => row.day === day,
        () => rows,
      );
      return { effect, job: ['overwriteWhere', input] };
    },
  ],
  compact: [
    7,
    ({ random, deferred }) => ({
      job: [
        'compact',
        { targetRows: random.pick([12, 30, 1000]), groupsPerCommit: random.pick([1, 64]), deferIndexRemap: deferred },
      ],
    }),
  ],
  createIndex: [
    5,
    ({ random }) => ({
      job: ['createIndex', { ...random.pick(INDICES), segmentRows: random.pick([12, 1000]), replace: true }],
    }),
  ],
  optimizeIndices: [5, ({ random }) => ({ job: ['optimizeIndices', { segmentRows: random.pick([20, 1000]) }] })],
  'mergeColumns, new': [2, () => ({ effect: addingExtra, job: ['mergeColumns', { columns: { extra: 'val + id' } }] })],
  'mergeColumns, in place': [
    4,
    (context) =>
      some(context, ({ sql, matches }) => ({
        effect: incrementing(matches),
        job: ['mergeColumns', { columns: { val: 'val + 1' }, filter: sql, ifExists: 'recompute' }],
      })),
  ],
  cleanup: [
    2,
    ({ random }) => ({ cleans: true, job: ['cleanup', { olderThan: 0, keepVersions: 1 + random.below(4) }] }),
  ],
  maintain: [2, ({ deferred }) => ({ job: ['maintain', { policy: { cleanup: false, compact: !deferred } }] })],

  'LanceDB add': [
    6,
    ({ history }) => {
      const rows = history.newRows(5);
      return { effect: appending(rows), lancedb: (table) => table.add(history.arrow(rows)) };
    },
  ],
  'LanceDB delete': [
    4,
    (context) =>
      some(context, ({ sql, matches }) => ({ effect: replacing(matches), lancedb: (table) => table.delete(sql) })),
  ],
  'LanceDB update': [
    5,
    (context) =>
      some(context, ({ sql, matches }) => ({
        effect: incrementing(matches),
        lancedb: (table) => table.update({ where: sql, valuesSql: { val: 'val + 1' } }),
      })),
  ],
  'LanceDB merge-insert': [
    4,
    (context) => {
      const { rows, effect } = upsert(context);
      const merge = (table) =>
        table.mergeInsert('id').useIndex(!context.nativeUpkeep).whenMatchedUpdateAll().whenNotMatchedInsertAll();
      return { effect, lancedb: (table) => merge(table).execute(context.history.arrow(rows)) };
    },
  ],
  'LanceDB add column': [
    2,
    () => ({ effect: addingExtra, lancedb: (table) => table.addColumns([{ name: 'extra', valueSql: 'val + id' }]) }),
  ],
  'LanceDB drop column': [2, () => ({ effect: droppingExtra, lancedb: (table) => table.dropColumns(['extra']) })],
  'LanceDB index': [
    2,
    ({ random }) => {
      const { column, type } = random.pick(INDICES);
      return { lancedb: (table) => table.createIndex(column, { config: lancedb.Index[type]() }) };
    },
  ],
  // Over a fragment reuse index, Lance's compaction empties indices.
  'LanceDB optimize': [
    2,
    ({ deferred, nativeUpkeep }) => ({ lancedb: async (table) => nativeUpkeep && !deferred && table.optimize() }),
  ],

  'pylance append': [
    3,
    ({ history }) => {
      const rows = history.newRows(5);
      return { effect: appending(rows), pylance: ['ds.insert(arrow(rows))', { rows }] };
    },
  ],
  'pylance delete': [
    3,
    (context) =>
      some(context, ({ sql, matches }) => ({ effect: replacing(matches), pylance: ['ds.delete(sql)', { sql }] })),
  ],
  'pylance update': [
    3,
    (context) =>
      some(context, ({ sql, matches }) => ({
        effect: incrementing(matches),
        pylance: ['ds.update({"val": "val + 1"}, sql)', { sql }],
      })),
  ],
  'pylance merge-insert': [
    3,
    (context) => {
      const { rows, effect } = upsert(context);
      const merge = 'ds.merge_insert("id").use_index(indexed).when_matched_update_all().when_not_matched_insert_all()';
      return { effect, pylance: [`${merge}.execute(arrow(rows))`, { rows, indexed: !context.nativeUpkeep }] };
    },
  ],
  'pylance add column': [1, () => ({ effect: addingExtra, pylance: ['ds.add_columns({"extra": "val + id"})'] })],
  'pylance drop column': [1, () => ({ effect: droppingExtra, pylance: ['ds.drop_columns(["extra"])'] })],
  'pylance optimize indices': [
    2,
    ({ nativeUpkeep }) => ({ pylance: [nativeUpkeep ? 'ds.optimize.optimize_indices()' : 'pass'] }),
  ],
  'pylance compact': [
    2,
    ({ deferred }) => ({
      pylance: ['ds.optimize.compact_files(target_rows_per_fragment=20, defer_index_remap=deferred)', { deferred }],
    }),
  ],
  'pylance restore': [
    2,
    ({ history, random }) => {
      const version = Math.max(history.known - random.below(5), 2);
      return {
        restores: true,
        effect: (now) => statesSince(now, version).at(-1),
        pylance: ['ds = ds.checkout_version(version); ds.restore()', { version }],
      };
    },
  ],
  'pylance cleanup': [2, () => ({ cleans: true, pylance: ['ds.cleanup_old_versions(older_than=timedelta(0))'] })],
};

export const write = (mode: string, rows: Row[]): Move => ({
  effect: appending(rows),
  job: ['write', { mode, ...sourcesOf(rows) }],
});

export const incrementing = (matches: (row: Row) => boolean): Effect =>
  replacing(matches, (rows) => rows.map((row) => ({ ...row, val: row.val + 1 })));

/** About three rows a task. From three tasks on, a job leaves its first activity. */
export function sourcesOf(rows: Row[]) {
  return { sources: rows.length > 0 ? [{ rows }] : [], bytesPerFragment: 60 };
}

const addingExtra: Effect = ({ rows }) => ({
  hasExtra: true,
  rows: rows.map((row) => ({ ...row, extra: row.val + row.id })),
});
const droppingExtra: Effect = ({ rows }) => ({ hasExtra: false, rows: rows.map(({ extra, ...row }) => row) });

function some({ random }: Context, move: (filter: { sql: string; matches: (row: Row) => boolean }) => Move): Move {
  const rest = random.below(7);
  return move({ sql: `id % 7 = ${rest}`, matches: ({ id }) => id % 7 === rest });
}

/** Three ids that were given out, and a new one, which a later upsert may still insert first. */
function upsert({ history, random }: Context) {
  const old = new Set([0, 1, 2].map(() => history.nextId - 1 - random.below(24)));
  const changes = { day: random.below(4), val: 1 + random.below(99), text: random.pick(WORDS) };
  const rows = [...[...old].map((id) => ({ id, ...changes })), ...history.newRows(1)];
  const effect = replacing(
    (row) => rows.some(({ id }) => id === row.id),
    (gone) => [
      ...gone.map((row) => ({ ...row, ...rows.find(({ id }) => id === row.id) })),
      ...rows.filter((row) => !gone.some(({ id }) => id === row.id)),
    ],
  );
  return { rows, effect };
}
