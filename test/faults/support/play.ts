// Makes moves on a table and records what each writer was told.
import { setTimeout } from 'node:timers/promises';
import { CancelledFailure } from '@temporalio/client';
import type { LanceClient } from 'temporal-lance/client';
import type { Pylance } from '../../interop/support/pylance.js';
import type { History } from './history.js';
import type { Move } from './writers.js';

/** Races that a job may lose. Any other failure is a fault. */
const FAIR_FAILURE = /^Conflict|^InvalidInput.*"extra"/;

export interface Writers {
  lance: LanceClient;
  pylance?: Pylance;
  /** Added to the input of each job. */
  jobOptions?: object;
}

/** Whether the writer was told that it succeeded. */
export function play(history: History, writers: Writers, name: string, move: Move, cancelAfterMs?: number) {
  const run = () => (move.job ? runJob(history, writers, move, cancelAfterMs) : runNative(history, writers, move));
  return history.record(name, !move.job, move.effect, run).then(
    () => true,
    (error) => {
      const failure = `${error.type}: ${error.message}`;
      const fair = move.job ? error instanceof CancelledFailure || FAIR_FAILURE.test(failure) : !/panic/i.test(failure);
      if (!fair) history.problems.push(`${name} failed with ${failure}`);
      return false;
    },
  );
}

async function runJob({ uri }: History, { lance, jobOptions }: Writers, { job }: Move, cancelAfterMs?: number) {
  const started = await lance.start[job[0]]({ table: { uri }, ...job[1], ...jobOptions });
  if (cancelAfterMs !== undefined) await setTimeout(cancelAfterMs).then(() => started.cancel().catch(() => {}));
  return started.result().then(
    ({ changed, versionAfter }) => (changed ? versionAfter : 'unchanged'),
    (error) => {
      const committed = error.type === 'PartlyFailed' && /committed version (\d+)/.exec(error.message);
      if (committed) return Number(committed[1]);
      if (error.type === 'OutcomeUnknown') return 'unknown';
      throw error;
    },
  );
}

async function runNative(history: History, { pylance }: Writers, move: Move) {
  if (move.lancedb) {
    const table = await history.open();
    return (await move.lancedb(table).finally(() => table.close()))?.version ?? 'done';
  }
  const [statement, variables] = move.pylance;
  const code = `
    from datetime import timedelta
    ds = lance.dataset(uri, storage_options=options)
    arrow = lambda rows: pa.Table.from_pylist(rows, pa.schema([ds.schema.field(name) for name in rows[0]]))
    ${statement}
    return ds.version`;
  return pylance.run(code, { uri: history.uri, options: history.storageOptions, ...variables });
}
