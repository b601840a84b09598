// A pinned read: one round whose tasks are the shards, done by users' own activities.
import type * as z from 'zod';
import { scanInput, type ReadShardOptions, type ScanResult } from '../../contract/scan.js';
import type { JobResult } from '../../contract/values.js';
import type { TableWithBases } from '../../lance/bases.js';
import { findVersion } from '../../lance/find-version.js';
import { fileBytes, liveRows } from '../../lance/format/fragment.js';
import type { Fragment } from '../../lance/format/lance_pb.js';
import { assertValidFilter } from '../../lance/matches.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { checkExpression, enclose } from '../../lance/sql.js';
import { assertSupported } from '../../lance/support.js';
import { sum, type Operation, type Task } from '../job/operation.js';
import { requireColumn } from './rows.js';

export type ScanSpec = z.output<typeof scanInput> & { dryRun: false };
type Summary = Pick<ScanResult, 'version' | 'rows' | 'shards'>;

/** `rows` live rows of these fragments, after the first `skip`. */
export interface ShardTask extends Task {
  fragmentIds: number[];
  skip: number;
}

export const scan: Operation<ScanSpec, Summary, ShardTask, never, JobResult & Summary> = {
  input: scanInput.transform((input) => ({ ...input, dryRun: false as const })),
  identity: () => undefined,
  initialState: () => ({ version: 0, rows: 0, shards: 0 }),

  async plan({ table, input }, latest) {
    const { version, tag, asOf } = input;
    const pinned = await findVersion(table, latest, { version, tag, asOf: asOf ? Date.parse(asOf) : undefined });
    assertSupported(pinned, table.store.uri);
    await checkReadOptions(table, pinned, input);
    const tasks = cutShards(pinned.fragments, input);
    const state = { version: pinned.version, rows: sum(tasks, ({ rows }) => rows), shards: tasks.length };
    return { activity: 'reading shards', tasks, state, pinned, delegated: true };
  },

  run: () => Promise.reject(new Error("Shards are read by users' activities.")),
  commit: (_, { state }) => Promise.resolve({ state, more: false }),
  result: (state) => state,
};

export async function checkReadOptions(
  table: TableWithBases,
  pinned: Snapshot,
  { columns = [], filter }: ReadShardOptions,
): Promise<void> {
  for (const name of columns) requireColumn(pinned, name);
  if (filter === undefined) return;
  checkExpression(filter, 'filter');
  await assertValidFilter(table, pinned, enclose(filter));
}

/** Shards of equal rows, whatever the fragments' sizes. Their labels are empty, as they would only enter history. */
function cutShards(fragments: readonly Fragment[], { rowsPerShard, bytesPerShard, maxShards }: ScanSpec): ShardTask[] {
  const [total, bytes] = [sum(fragments, liveRows), sum(fragments, fileBytes)];
  const count = Math.min(maxShards, total, Math.ceil(Math.max(total / rowsPerShard, bytes / bytesPerShard)));
  let [at, skip] = [0, 0];
  return Array.from({ length: count }, (_, index) => {
    const rows = Math.floor(total / count) + Number(index < total % count);
    const shard: ShardTask = { label: '', rows, bytes: bytes / count, fragmentIds: [], skip };
    for (let missing = rows; missing > 0;) {
      const fragment = fragments[at]!;
      const taken = Math.min(missing, liveRows(fragment) - skip);
      shard.fragmentIds.push(fragment.id);
      [missing, skip] = [missing - taken, skip + taken];
      if (skip === liveRows(fragment)) [at, skip] = [at + 1, 0];
    }
    return shard;
  });
}
