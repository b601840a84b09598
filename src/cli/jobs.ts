// The commands `jobs`, `status` and `cancel`.
import type { Command } from 'commander';
import type { JobFilter, JobStatus, JobSummary } from '../client/index.js';
import { commandName } from '../contract/names.js';
import { OPERATION_COMMANDS } from './commands/index.js';
import { connectFor } from './connect.js';
import { columns, formatDuration, formatTime, printResult } from './output.js';
import { wholeNumber } from './parameters.js';
import { describeProgress, resultWithProgress } from './progress.js';

export function addJobCommands(program: Command): void {
  program
    .command('jobs')
    .description('list running and recent jobs')
    .option('--running', 'leave out jobs that have ended')
    .option('--limit <n>', 'the most jobs to list', wholeNumber(1, 100_000))
    .action(async (filter: JobFilter, command: Command) => {
      const { lance, flags } = await connectFor(command);
      const jobs = await lance.jobs(filter);
      const rows = jobs.map((job) => [job.id, job.state, formatTime(job.startedAt), elapsed(job), job.table ?? '']);
      const lines = columns([['JOB', 'STATE', 'STARTED', 'TIME', 'TABLE'], ...rows]);
      printResult(jobs, jobs.length > 0 ? lines : ['No jobs.'], flags);
    });

  program
    .command('status <job>')
    .description("show a job's progress, result or failure")
    .option('--wait', 'follow the job to its end, and fail if it does')
    .action(async (id: string, { wait }: { wait?: boolean }, command: Command) => {
      const { lance, flags } = await connectFor(command);
      const job = await lance.job(id);
      if (wait) await resultWithProgress(job);
      const status = await job.status();
      printResult(status, describeStatus(status), flags);
    });

  program
    .command('cancel <job>')
    .description('cancel a job, and wait until it has cleaned up')
    .option('--no-wait', 'only ask for the cancellation')
    .action(async (id: string, { wait }: { wait: boolean }, command: Command) => {
      const { lance, flags } = await connectFor(command);
      const job = await lance.job(id);
      await job.cancel();
      // However the job ends, its status says so.
      if (wait) await resultWithProgress(job).catch(() => {});
      const status = await job.status();
      printResult(status, describeStatus(status), flags);
    });
}

function describeStatus(status: JobStatus): string[] {
  const { id, operation, table = '', state, progress, retrying = [], result, error } = status;
  const command = OPERATION_COMMANDS.find((command) => command.operation === operation);
  const rows = [
    ['Job', id],
    ['Operation', `${commandName(operation)} ${table}`],
    ['State', `${state}, ${elapsed(status)} from ${formatTime(status.startedAt)}`],
  ];
  if (state === 'running') rows.push(['Progress', progress ? describeProgress(progress) : 'no worker answers']);
  for (const failure of retrying) rows.push(['Retrying', failure]);
  if (error) rows.push(['Error', `${error.type}: ${error.message}`]);
  return [...columns(rows), ...(result && command ? command.report(result as never) : [])];
}

function elapsed({ startedAt, endedAt = new Date() }: JobSummary): string {
  return formatDuration(Math.max(0, endedAt.getTime() - startedAt.getTime()));
}
