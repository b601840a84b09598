// Rows that users' own activities put into a write's staging.
import { cancellationSignal } from '@temporalio/activity';
import pLimit from 'p-limit';
import { LanceError } from '../../contract/failures.js';
import type { RowsReceipt, WriteTarget } from '../../contract/write.js';
import { decodeManifestFile, encodeManifestFile } from '../../lance/format/manifest-file.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { readJson, writeJson } from '../../storage/json.js';
import { toFailure } from '../guard.js';
import { jobLost, type Job } from '../job/job.js';
import { withoutZombieTraces } from '../job/jobs.js';
import { uniqueName } from '../job/staging.js';
import { currentJobs } from '../lending.js';
import { columnsOf, encodeRows, type Rows } from '../sources/index.js';
import { layoutFor } from './layout.js';
import { definesSchema, type WriteSpec } from './spec.js';
import { assertNoStrays, stage, type StagedRows } from './stage.js';

const NO_ROWS = 'none';

/**
 * Stages rows for a write that a workflow began with `beginWrite`. Call it in an activity, and return the receipt to
 * the workflow, which passes it to `commit`. A retried activity thus replaces its rows and never doubles them.
 */
export async function stageRows(target: WriteTarget, rows: Rows): Promise<RowsReceipt> {
  const jobs = currentJobs('stageRows');
  try {
    const columns = columnsOf(rows);
    if (!target.job || !columns) return NO_ROWS;
    const job = (await jobs.open(target.job)) as Job<WriteSpec>;
    const round = await jobs.readRound(job, 0);
    if (job.record.operation !== 'stagedWrite' || !round.tasks) {
      throw new LanceError('InvalidInput', 'The target of stageRows must come from beginWrite.');
    }
    const pinned = await jobs.readPinned(job, round.pinnedCopy);
    return await withoutZombieTraces(job, async () => {
      // The first rows to arrive say which columns a new table has.
      if (definesSchema(job.input) && !(await stagedLayout(job))) {
        await job.table.store.putIfAbsent(layoutPath(job), encodeManifestFile(await layoutFor(job, pinned, columns)));
      }
      const layout = definesSchema(job.input) ? await stagedLayout(job) : pinned;
      if (!layout) throw jobLost(job.ref, job.table.store.local);
      const receipt = uniqueName();
      const folder = rowsFolder(job, receipt);
      const staged = await stage(
        job,
        layout,
        folder,
        (schema) => encodeRows(rows, schema, job.input),
        cancellationSignal(),
      );
      assertNoStrays([staged], job.input);
      await writeJson(job.table.store, `${folder}.json`, staged);
      await job.assertAlive();
      return receipt;
    });
  } catch (error) {
    throw toFailure(error, jobs.resolver);
  }
}

export function readStagedRows(job: Job, receipts: readonly unknown[]): Promise<StagedRows[]> {
  const distinct = [...new Set(receipts)].filter((receipt) => receipt !== NO_ROWS);
  return pLimit(32).map(distinct, async (receipt) => {
    const wellFormed = typeof receipt === 'string' && /^[\da-f]+$/.test(receipt);
    const staged = wellFormed && (await readJson<StagedRows>(job.table.store, `${rowsFolder(job, receipt)}.json`));
    if (staged) return staged;
    throw new LanceError(
      'InvalidInput',
      `${JSON.stringify(receipt)} is not a receipt of this write. Pass commit what stageRows returned for its target.`,
    );
  });
}

export async function stagedLayout(job: Job): Promise<Snapshot | undefined> {
  const bytes = await job.table.store.get(layoutPath(job));
  return bytes && decodeManifestFile(bytes, layoutPath(job));
}

function layoutPath({ staging }: Job): string {
  return `${staging.folder}/layout.manifest`;
}

function rowsFolder({ staging }: Job, receipt: RowsReceipt): string {
  return `${staging.folder}/rows-${receipt}`;
}
