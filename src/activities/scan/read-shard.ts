import { cancellationSignal } from '@temporalio/activity';
import type { RecordBatch } from 'apache-arrow';
import { LanceError } from '../../contract/failures.js';
import { readOptions, type ReadShardOptions, type Shard } from '../../contract/scan.js';
import { parseInput } from '../../contract/values.js';
import { enclose } from '../../lance/sql.js';
import { readView, type ViewSpec } from '../../lance/view.js';
import { toFailure } from '../guard.js';
import type { Job } from '../job/job.js';
import type { Jobs } from '../job/jobs.js';
import { currentJobs } from '../lending.js';
import { runQuery } from '../sources/decode.js';
import { checkReadOptions, type ScanSpec, type ShardTask } from './operation.js';
import { columnsIn, toArrow } from './rows.js';
import { joinIds, readRows } from '../sources/view-rows.js';

/**
 * Streams the rows of a shard from `scanShards`. Call it in an activity. Blob columns come as bytes.
 *
 * @param options `columns` replace the scan's; a `filter` applies on top of the scan's.
 */
export async function* readShard(shard: Shard, options: ReadShardOptions = {}): AsyncGenerator<RecordBatch> {
  const jobs = currentJobs('readShard');
  const signal = cancellationSignal();
  try {
    for await (const batch of batchesOf(jobs, shard, parseInput(readOptions, options, 'options of readShard'))) {
      signal.throwIfAborted();
      yield batch;
    }
  } catch (error) {
    throw signal.aborted && error === signal.reason ? error : toFailure(error, jobs.resolver);
  }
}

async function* batchesOf(jobs: Jobs, shard: Shard, options: ReadShardOptions): AsyncGenerator<RecordBatch> {
  const notAShard = new LanceError('InvalidInput', 'The shard of readShard must come from scanShards.');
  if (!shard?.job) throw notAShard;
  const job = (await jobs.open(shard.job)) as Job<ScanSpec>;
  const round = await jobs.readRound(job, 0);
  if (job.record.operation !== 'scan' || !round.tasks?.[shard.index]) throw notAShard;
  const { table, input } = job;
  const task = round.tasks[shard.index] as ShardTask;
  const snapshot = await jobs.readPinned(job, round.pinnedCopy);
  await checkReadOptions(table, snapshot, options);
  const spec = { table, snapshot, fragments: snapshot.pick(task.fragmentIds) };
  const columns = options.columns ?? input.columns ?? columnsIn(snapshot).map(({ name }) => name);
  const filters = [input.filter, options.filter].filter((each) => each !== undefined).map(enclose);
  try {
    const selection = filters.length > 0 ? await matchingIds(spec, task, filters) : task;
    for await (const chunk of readRows(spec, selection, [...new Set(columns)])) yield* toArrow([chunk]).batches;
  } catch (cause) {
    if (!(cause instanceof LanceError && cause.type === 'DamagedTable')) throw cause;
    throw new LanceError(
      'JobLost',
      `Files of version ${snapshot.version} of ${table.store.uri}, which this job reads, were removed, probably by another tool's cleanup. Run the job again on a version that is kept. ${cause.message}`,
    );
  }
}

function matchingIds(spec: ViewSpec, { skip, rows }: ShardTask, filters: string[]): Promise<BigUint64Array> {
  return readView(spec, async ({ lance }) => {
    // With a filter, an offset would count matching rows. Addresses bound the shard whatever matches.
    const addressAt = async (row: number) =>
      (await runQuery(lance.query().select(['_rowaddr']).offset(row).limit(1)))[0]!.columns[0]!.values![0]!;
    const inShard = `_rowaddr BETWEEN ${await addressAt(skip)} AND ${await addressAt(skip + rows - 1)}`;
    const chunks = await runQuery(
      lance
        .query()
        .where([inShard, ...filters].join(' AND '))
        .select([])
        .withRowId(),
    );
    return joinIds(chunks.map(({ columns, length }) => (columns[0]!.values as BigUint64Array).subarray(0, length)));
  });
}
