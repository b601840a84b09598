// A maintenance run judges each table with one activity, and starts a child for each that needs work. The child's id
// comes from the table's location, so it is the hold: a second run cannot start one while the first is open.
import { WorkflowExecutionAlreadyStartedError } from '@temporalio/common';
import { ApplicationFailure, continueAsNew, executeChild, isCancellation, workflowInfo } from '@temporalio/workflow';
import { listSome } from '../contract/failures.js';
import type {
  Assessment,
  MaintainInput,
  MaintainResult,
  RunSettings,
  TablePage,
  TableReport,
} from '../contract/maintain.js';
import { codeSpan, describeTable, shorten } from '../contract/markdown.js';
import { SEARCH_ATTRIBUTES, TABLE_MEMO, WORKFLOW_TYPES, type JobProgress } from '../contract/names.js';
import type { TableRef } from '../contract/values.js';
import { throwIfCancelled } from './job.js';
import { describeError, maintainTable, type TableRun } from './maintain-table.js';
import { Progress } from './progress.js';
import { read, readHere } from './reads.js';

const REPORTS_PER_STATUS = 50;

/** All that a run knows, which continue-as-new carries over. */
interface Sweep {
  settings: RunSettings;
  /** Tables that have not been started, and where the listing goes on. */
  page: TablePage;
  result: MaintainResult;
  startedMs: number;
  progress?: JobProgress;
}

/** Compacts, indexes and cleans up tables, as far as their state and the policy call for it. */
export function lanceMaintain(input: MaintainInput): Promise<MaintainResult>;
export async function lanceMaintain(
  input: MaintainInput,
  own?: Sweep | TableRun,
): Promise<MaintainResult | TableReport> {
  if (own && 'steps' in own) return maintainTable(own);
  const progress = new Progress(own?.progress).publish();
  const sweep = own ?? (await begin(input));
  while (sweep.page.tables.length > 0 || sweep.page.next) {
    // A new run would not know of the cancellation.
    throwIfCancelled();
    if (workflowInfo().continueAsNewSuggested) return continueAsNew({}, { ...sweep, progress: progress.current });
    await (sweep.page.tables.length > 0 ? workThroughPage(sweep, progress) : listNextPage(sweep));
  }
  return conclude(sweep);
}

async function begin(input: MaintainInput): Promise<Sweep> {
  const startedMs = Date.now();
  const settings = await readHere('lance.settings', input, 'Check the input');
  const named = [...(input.table ? [input.table] : []), ...(input.tables ?? [])];
  const tables = [...new Map(named.map((table) => [JSON.stringify(table), table])).values()];
  const counts = { healthy: 0, due: 0, maintained: 0, busy: 0, failed: 0 };
  const page = { tables, next: settings.under?.length ? { place: 0, skip: 0 } : undefined };
  return { settings, page, result: { changed: false, durationMs: 0, counts, tables: [] }, startedMs };
}

async function listNextPage(sweep: Sweep): Promise<void> {
  const [under, from] = [sweep.settings.under!, sweep.page.next!];
  const next = from.place + 1 < under.length ? { place: from.place + 1, skip: 0 } : undefined;
  sweep.page = await read('lance.tables', { under, from }, 'List tables').catch((error: unknown) => ({
    tables: [],
    next,
    error: describeError(error),
  }));
  const [{ error }, scope] = [sweep.page, under[from.place]!];
  const table = 'folder' in scope ? { uri: scope.folder } : { catalog: scope.catalog, id: [...scope.namespace, '*'] };
  if (error) record(sweep.result, { table, status: 'failed', changed: false, steps: [], error });
}

async function workThroughPage(sweep: Sweep, progress: Progress): Promise<void> {
  const { settings, page, result } = sweep;
  const alone = page.tables.length === 1;
  progress.startRound({ activity: 'maintaining tables', round: 0, tasks: page.tables.length, conflicts: 0 }, 0);
  const lane = async (): Promise<void> => {
    while (page.tables.length > 0 && !workflowInfo().continueAsNewSuggested) {
      throwIfCancelled();
      const report = await visit(page.tables.shift()!, settings, alone);
      record(result, report);
      progress.taskDone({ rows: 0, bytes: 0 });
    }
  };
  // Every child has cleaned up before a cancelled run ends.
  const lanes = await Promise.allSettled(Array.from({ length: settings.parallelTables }, lane));
  for (const outcome of lanes) if (outcome.status === 'rejected') throw outcome.reason;
}

/** @param alone Saves a round trip, where there is no load to spread over the workers. */
async function visit(table: TableRef, settings: RunSettings, alone: boolean): Promise<TableReport> {
  const summary = codeSpan(shorten(describeTable(table), 60));
  let report: TableReport = { table, status: 'healthy', changed: false, steps: [] };
  try {
    const request = { table, policy: settings.policy };
    const assessment = await (alone ? readHere : read)('lance.assess', request, `Assess ${summary}`);
    const { version, steps } = assessment;
    report = { ...report, versionBefore: version, versionAfter: version };
    if (steps.length === 0) return report;
    if (!settings.dryRun) return await runChild(report, assessment, settings, summary);
    const due = steps.flatMap(({ operation, reason, followsChange }) => (followsChange ? [] : { operation, reason }));
    return { ...report, status: 'due', steps: due };
  } catch (error) {
    if (error instanceof WorkflowExecutionAlreadyStartedError) return { ...report, status: 'busy' };
    // A child that somebody cancelled is one failed table; only this run's own cancellation ends it.
    throwIfCancelled();
    const cancelled = { type: 'Cancelled', message: 'The maintenance of this table was cancelled.' };
    return { ...report, status: 'failed', error: isCancellation(error) ? cancelled : describeError(error) };
  }
}

function runChild(
  report: TableReport,
  { key, steps }: Assessment,
  settings: RunSettings,
  summary: string,
): Promise<TableReport> {
  const { concurrency, heartbeatTimeout, idempotencyKey } = settings;
  const run: TableRun = { report, steps, shared: { concurrency, heartbeatTimeout, idempotencyKey } };
  const name = describeTable(report.table);
  const attributes = workflowInfo().typedSearchAttributes.getAll();
  return executeChild<(input: object, run: TableRun) => Promise<TableReport>>(WORKFLOW_TYPES.maintain, {
    workflowId: `lance-maintain-table-${key}`,
    args: [{ table: report.table }, run],
    staticSummary: `maintain ${summary}`,
    memo: { [TABLE_MEMO]: name },
    typedSearchAttributes: attributes.flatMap(({ key }) => {
      if (key.name === SEARCH_ATTRIBUTES.table) return { key, value: shorten(name, 255) };
      return key.name === SEARCH_ATTRIBUTES.operation ? { key, value: 'maintain' } : [];
    }) as typeof attributes,
    priority: { fairnessKey: key },
    parentClosePolicy: 'REQUEST_CANCEL',
  });
}

function record(result: MaintainResult, report: TableReport): void {
  result.changed ||= report.changed;
  if (++result.counts[report.status] <= REPORTS_PER_STATUS) result.tables.push(report);
}

function conclude({ result: partial, startedMs }: Sweep): MaintainResult {
  const { tables, counts } = partial;
  const only = tables.length === 1 ? tables[0] : undefined;
  const { versionBefore, versionAfter } = only ?? {};
  const result = { ...partial, versionBefore, versionAfter, durationMs: Date.now() - startedMs };
  if (counts.failed === 0) return result;
  if (only?.error) throw ApplicationFailure.nonRetryable(only.error.message, only.error.type, result);
  const failed = tables.filter(({ status }) => status === 'failed').map(describeFailed);
  const total = Object.values(counts).reduce((sum, count) => sum + count);
  const message = `Maintenance failed for ${counts.failed} of ${total} tables:\n${listSome(failed, 5)}`;
  throw ApplicationFailure.nonRetryable(message, 'PartlyFailed', result);
}

function describeFailed({ table, steps, error }: TableReport): string {
  const outcomes = steps.map((step) => `${step.operation} ${step.error ? `failed: ${step.error.message}` : 'done'}`);
  return `${describeTable(table)} (${error?.message ?? outcomes.join('; ')})`;
}
