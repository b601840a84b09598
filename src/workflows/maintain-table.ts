// The child of a maintenance run that holds one table. It drives the steps' jobs itself, which saves a workflow each.
import { ApplicationFailure, continueAsNew, isCancellation } from '@temporalio/workflow';
import { messageOf } from '../contract/failures.js';
import type { Failure, PlannedStep, RunSettings, StepReport, TableReport } from '../contract/maintain.js';
import type { JobResult } from '../contract/values.js';
import { failureOf } from './calls.js';
import { JobRun, throwIfCancelled, type Resume } from './job.js';
import { Progress } from './progress.js';

const MOST_MESSAGE_CHARACTERS = 600;

/** What is done and what is left, which continue-as-new carries over. */
export interface TableRun {
  report: TableReport;
  steps: PlannedStep[];
  shared: Pick<RunSettings, 'concurrency' | 'heartbeatTimeout' | 'idempotencyKey'>;
  /** Of the first of `steps`. */
  resume?: Resume;
}

/** A step that fails is reported, and the next one runs all the same. */
export async function maintainTable(run: TableRun): Promise<TableReport> {
  const { report, steps, shared } = run;
  const progress = new Progress(run.resume?.progress).publish();
  for (const [at, { operation, reason, options, followsChange }] of steps.entries()) {
    if (followsChange && !report.changed) continue;
    throwIfCancelled();
    const resume = at === 0 ? run.resume : undefined;
    // Building a missing index needs no key to happen once, and several would share this one.
    const keyed = shared.idempotencyKey !== undefined && operation !== 'createIndex';
    const idempotencyKey = keyed ? `${operation}:${shared.idempotencyKey}` : undefined;
    const job = new JobRun({ ...shared, ...options, idempotencyKey, table: report.table }, progress, resume);
    let outcome;
    try {
      if (!resume) progress.enter('planning');
      outcome = await job.start(operation, resume);
      if (!('step' in outcome)) {
        const result = await job.finish<JobResult>(outcome);
        report.steps.push({ operation, reason, result } as StepReport);
        report.changed ||= result.changed;
        report.versionAfter = Math.max(report.versionAfter ?? 0, result.versionAfter);
        continue;
      }
    } catch (error) {
      const failure = describeError(error);
      report.steps.push({ operation, reason, error: failure });
      report.changed ||= failure.type === 'PartlyFailed';
      continue;
    }
    return continueAsNew({ table: report.table }, { ...run, steps: steps.slice(at), resume: outcome });
  }
  return { ...report, status: report.steps.some(({ error }) => error) ? 'failed' : 'maintained' };
}

/** A failure as a report holds it. A cancellation is thrown on. */
export function describeError(error: unknown): Failure {
  if (isCancellation(error)) throw error;
  const failure = failureOf(error);
  const type = (failure instanceof ApplicationFailure && failure.type) || 'Internal';
  return { type, message: messageOf(failure).slice(0, MOST_MESSAGE_CHARACTERS) };
}
