import { ApplicationFailure } from '@temporalio/workflow';
import type { DoneStep } from '../../contract/job.js';
import type {
  OverwriteWhereResult,
  RowsReceipt,
  StagedWriteInput,
  WriteResult,
  WriteTarget,
} from '../../contract/write.js';
import { JobRun } from '../job.js';

type ResultOf<Input> = Input extends { mode: 'overwriteWhere' } ? OverwriteWhereResult : WriteResult;

/** A write that has pinned its table and waits for rows. End it with `commit` or `abort`. */
export interface PendingWrite<Result> {
  /** Hand this to your activities, for `stageRows`. */
  target: WriteTarget;
  /** An earlier run with the same `idempotencyKey` has committed, so there is no need to produce rows. */
  repeated: boolean;
  /** Commits the rows of these receipts, in this order, as one version. */
  commit(receipts: readonly RowsReceipt[]): Promise<Result>;
  /** Discards what was staged. After `commit` it does nothing. */
  abort(): Promise<void>;
}

/** Begins a write whose rows your own activities produce. No row passes through workflow history. */
export async function beginWrite<Input extends StagedWriteInput>(input: Input): Promise<PendingWrite<ResultOf<Input>>> {
  const job = new JobRun(input);
  const step = await job.guard(() => job.plan('stagedWrite'));
  let ended = false;
  return {
    target: step.kind === 'round' ? { job: step.job } : {},
    repeated: step.kind === 'done',
    async commit(receipts) {
      if (ended) throw ApplicationFailure.nonRetryable('This write was already committed or aborted.', 'InvalidInput');
      ended = true;
      const done = await job.guard(() => {
        // Left to mean "no rows", a forgotten argument would empty what the write replaces.
        if (Array.isArray(receipts)) return job.runToEnd(step, { staged: receipts as RowsReceipt[] });
        throw ApplicationFailure.nonRetryable('commit needs the array of receipts from stageRows.', 'InvalidInput');
      });
      return job.finish(done as DoneStep);
    },
    async abort() {
      if (ended) return;
      ended = true;
      await job.removeStaging(false);
    },
  };
}

/** `beginWrite`, then `produce`, then `commit`; it aborts if `produce` fails or is cancelled. */
export async function withWrite<Input extends StagedWriteInput>(
  input: Input,
  produce: (target: WriteTarget) => Promise<readonly RowsReceipt[]>,
): Promise<ResultOf<Input>> {
  const write = await beginWrite(input);
  try {
    return await write.commit(write.repeated ? [] : await produce(write.target));
  } finally {
    await write.abort();
  }
}
