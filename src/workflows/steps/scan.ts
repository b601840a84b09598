import type { DoneStep, RoundStep, TaskReport } from '../../contract/job.js';
import type { ScanInput, ScanResult, Shard } from '../../contract/scan.js';
import { JobRun } from '../job.js';

/**
 * Pins a version of a table and calls `read` for each of its shards, `concurrency` at a time. `read` hands the shard
 * to an activity of yours, which calls `readShard`. If one fails, the others are cancelled and its cause is thrown.
 */
export async function scanShards<Result>(
  input: ScanInput,
  read: (shard: Shard) => Promise<Result>,
): Promise<ScanResult<Result>> {
  const job = new JobRun(input);
  const results: Result[] = [];
  const runTask = async (step: RoundStep, index: number): Promise<TaskReport> => {
    results[index] = await read({ job: step.job, index, count: step.tasks });
    return { rows: 0, bytes: 0 };
  };
  const done = await job.guard(async () => job.runToEnd(await job.plan('scan'), { runTask }));
  const { version, rows, shards, durationMs } = await job.finish<ScanResult>(done as DoneStep);
  return { version, rows, shards, results, durationMs };
}
