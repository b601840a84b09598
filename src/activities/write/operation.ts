// `write`, `overwriteWhere` and the staged write of users' pipelines: one operation with three inputs.
import type { Schema } from 'apache-arrow';
import type * as z from 'zod';
import type { JobResult } from '../../contract/values.js';
import {
  overwriteWhereInput,
  stagedWriteInput,
  writeInput,
  type OverwriteWhereResult,
  type WriteResult,
} from '../../contract/write.js';
import { decodeBitmap, encodeBitmap } from '../../lance/format/bitmap.js';
import { assertValidFilter, findMatches, fragmentsToVisit } from '../../lance/matches.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { checkExpression } from '../../lance/sql.js';
import { stagedFragment } from '../../lance/staged.js';
import { tableNotFound } from '../../lance/missing.js';
import type { Job } from '../job/job.js';
import { sum, type FinishedRound, type Operation, type Task } from '../job/operation.js';
import { fragmentTask, splitRuns } from '../job/runs.js';
import { planSources, readSplit, type SourceSplit } from '../sources/index.js';
import { addAndRemove, assertSchemaKept, replaceAll } from './change.js';
import { layoutFor } from './layout.js';
import { ReadVersionGuard } from './read-version.js';
import { Removal } from './removal.js';
import { definesSchema, filterOf, tableExists, type WriteSpec } from './spec.js';
import { assertNoStrays, stage, type StagedRows } from './stage.js';
import { readStagedRows, stagedLayout } from './staged-rows.js';

const MATCH_TASK = { rows: 2_000_000, fragments: 512 };

type WriteTask = Task & ({ split: SourceSplit } | { split?: undefined; fragmentIds: number[] });

/** Staged rows, or the matching offsets of each fragment that has any, as a bitmap in base64. */
type Output = StagedRows | { matches: [fragmentId: number, offsets: string][] };

type Counts = Omit<OverwriteWhereResult, keyof JobResult>;
const NOTHING: Counts = { rowsWritten: 0, fragmentsWritten: 0, bytesWritten: 0, rowsDeleted: 0, fragmentsScanned: 0 };

export const write = writeOperation(writeInput);
export const overwriteWhere = writeOperation(
  overwriteWhereInput.transform((input) => ({ ...input, mode: 'overwriteWhere' as const })),
);
export const stagedWrite = writeOperation(stagedWriteInput.transform((input) => ({ ...input, dryRun: false })));

function writeOperation(input: z.ZodType<WriteSpec>): Operation<WriteSpec, Counts, WriteTask, Output, WriteResult> {
  return {
    input,
    identity: ({ mode, sources, predicate }) => ({ mode, sources, predicate }),
    createsTable: definesSchema,
    initialState: () => NOTHING,

    async plan(job, latest, state) {
      const { input, table, resolver } = job;
      if (input.mode === 'create' && latest.version > 0) throw tableExists(table.store.uri);
      const matching = await planMatching(job, latest);
      const round = { activity: matching.length > 0 ? 'staging and matching rows' : 'staging rows', state };
      if (!input.sources) return { ...round, tasks: matching, handOver: true };
      const { columns, splits } = await planSources(input.sources, input, resolver);
      const staging = splits.map((split) => ({
        label: `stage ${split.label}`,
        rows: split.rows,
        bytes: split.bytes,
        split,
      }));
      return { ...round, tasks: [...staging, ...matching], pinned: await layoutFor(job, latest, columns) };
    },

    async run(job, task, { pinned, newFolder, signal }) {
      if (task.split) {
        const { split } = task;
        const read = (schema: Schema) => readSplit(split, schema, job.input, job.resolver);
        return stage(job, pinned, newFolder(), read, signal, split.bytes);
      }
      const matches = await findMatches(job.table, pinned, pinned.pick(task.fragmentIds), filterOf(job.input)!);
      return {
        matches: [...matches].map(([id, offsets]) => [id, Buffer.from(encodeBitmap(offsets)).toString('base64')]),
      };
    },

    commit: async (job, round) => ({ state: await commitWrite(job, round), more: false }),

    result({ rowsDeleted, fragmentsScanned, ...written }, { mode }) {
      return mode === 'overwriteWhere' ? { ...written, rowsDeleted, fragmentsScanned } : written;
    },
  };
}

async function planMatching({ input, table }: Job<WriteSpec>, latest: Snapshot): Promise<WriteTask[]> {
  if (input.predicate === undefined) return [];
  checkExpression(input.predicate, 'predicate');
  const filter = filterOf(input)!;
  await assertValidFilter(table, latest, filter);
  if (input.readVersion) await new ReadVersionGuard(table, filter, input.readVersion).check(latest);
  const fragments = await fragmentsToVisit(table, latest, filter);
  const runs = splitRuns(fragments, ({ physicalRows }) => [physicalRows / MATCH_TASK.rows, 1 / MATCH_TASK.fragments]);
  // Only the predicate's columns are read.
  return runs.map((run) => fragmentTask('match', run)).map((task) => ({ ...task, bytes: 8 * task.rows }));
}

async function commitWrite(job: Job<WriteSpec>, round: FinishedRound<Counts, WriteTask, Output>): Promise<Counts> {
  const { input, table } = job;
  const fromTasks = round.tasks.flatMap(({ output }) => (output && 'fragments' in output ? output : []));
  const rows = [...fromTasks, ...(await readStagedRows(job, round.staged))];
  assertNoStrays(rows, input);
  const staged = rows.flatMap(({ fragments }) => fragments);
  const layout = input.sources
    ? round.pinned
    : ((await stagedLayout(job)) ?? (await layoutFor(job, round.pinned, undefined)));
  const written = {
    ...NOTHING,
    rowsWritten: sum(staged, (each) => stagedFragment(each).physicalRows),
    fragmentsWritten: staged.length,
    bytesWritten: sum(staged, ({ bytes }) => bytes),
  };

  const filter = filterOf(input);
  const removal = filter ? removalFrom(job, filter, round) : undefined;
  const guard = filter && input.readVersion ? new ReadVersionGuard(table, filter, input.readVersion) : undefined;
  const scanned = sum(round.tasks, ({ task, output }) => (output ? (task.fragmentIds?.length ?? 0) : 0));
  return job.commit('rows', async (latest, imports) => {
    const fragments = staged.map((each) => imports.fragment(each));
    if (input.mode === 'create' && latest.version > 0) throw tableExists(table.store.uri);
    if (definesSchema(input)) return { change: replaceAll(latest, layout, fragments), receipt: written };
    if (latest.version === 0) throw tableNotFound(table);
    assertSchemaKept(layout, latest);
    await guard?.check(latest);
    const removed = await removal?.apply(latest, imports);
    return {
      change: addAndRemove(latest, fragments, removed, input.predicate),
      receipt: { ...written, rowsDeleted: removed?.rows ?? 0, fragmentsScanned: scanned + (removal?.caughtUp ?? 0) },
    };
  });
}

/** Fragments that an index spared have no matches; those of overtaken tasks are still to be evaluated. */
function removalFrom(
  { table }: Job,
  filter: string,
  { pinned, tasks }: FinishedRound<Counts, WriteTask, Output>,
): Removal {
  const overtaken = new Set(tasks.flatMap(({ task, output }) => (output ? [] : (task.fragmentIds ?? []))));
  const matches = tasks
    .flatMap(({ output }) => (output && 'matches' in output ? output.matches : []))
    .map(([id, offsets]) => {
      const limit = pinned.fragmentsById.get(id)!.physicalRows;
      return [id, decodeBitmap(Buffer.from(offsets, 'base64'), limit, 'A staged match')] as const;
    });
  const removal = new Removal(table, filter);
  removal.learn(
    pinned.fragments.filter(({ id }) => !overtaken.has(id)),
    new Map(matches),
  );
  return removal;
}
