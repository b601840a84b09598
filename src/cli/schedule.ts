// The `schedule` commands.
import type { Command } from 'commander';
import type { ApplyOptions, ScheduleChange, ScheduleStatus } from '../client/index.js';
import { describeSubject } from '../client/subject.js';
import { connect, connectFor } from './connect.js';
import { columns, formatDuration, formatTime, printResult, UsageError } from './output.js';
import { loadSettings, type GlobalFlags } from './settings.js';

const ACTIONS = [
  { verb: 'run', help: 'start a run now, unless the last one is still going', done: 'triggered' },
  { verb: 'pause', help: 'stop starting runs', done: 'paused' },
  { verb: 'resume', help: 'start runs again', done: 'resumed' },
] as const;

export function addScheduleCommands(program: Command): void {
  const schedule = program.command('schedule').description('manage the maintenance schedules of the config');

  schedule
    .command('apply')
    .description("create, update and remove the task queue's schedules until they match the config")
    .option('--dry-run', 'only print the difference')
    .action(async ({ dryRun }: ApplyOptions, command: Command) => {
      const flags = command.optsWithGlobals<GlobalFlags>();
      const settings = await loadSettings(flags);
      // Run from the wrong folder, it would remove every schedule.
      if (!settings.configFile)
        throw new UsageError('This folder has no temporal.config.ts. Name a file with --config.');
      const lance = await connect(settings);
      const changes = await lance.schedules.apply(settings.config.schedules ?? {}, { dryRun });
      const lines = changes.length > 0 ? changes.flatMap(describeChange) : ['No schedules.'];
      printResult(changes, dryRun ? [...lines, 'Dry run: nothing was changed.'] : lines, flags);
    });

  schedule
    .command('list')
    .description("list the task queue's schedules")
    .action(async (_flags, command: Command) => {
      const { lance, flags } = await connectFor(command);
      const schedules = await lance.schedules.list();
      const lines = columns([['SCHEDULE', 'WHEN', 'NEXT RUN', 'LAST JOB', 'TABLES'], ...schedules.map(rowOf)]);
      printResult(schedules, schedules.length > 0 ? lines : ['No schedules.'], flags);
    });

  for (const { verb, help, done } of ACTIONS) {
    schedule
      .command(`${verb} <name>`)
      .description(help)
      .action(async (name: string, _flags, command: Command) => {
        const { lance, flags } = await connectFor(command);
        await lance.schedules[verb](name);
        printResult({ name, action: done }, [`${name}: ${done}`], flags);
      });
  }
}

function describeChange({ name, action, differences }: ScheduleChange): string[] {
  const show = (value: unknown) => (value === undefined ? 'none' : JSON.stringify(value));
  const sign = { created: '+', updated: '~', removed: '-', unchanged: ' ' }[action];
  return [
    `${sign} ${name}: ${action}`,
    ...differences.map(({ key, from, to }) => `    ${key}: ${show(from)} → ${show(to)}`),
  ];
}

function rowOf(schedule: ScheduleStatus): string[] {
  const { name, cron, every = 0, timezone, paused, nextRunAt, lastRun } = schedule;
  const when = cron ? `${cron} (${timezone})` : `every ${formatDuration(every)}`;
  return [name, when, paused ? 'paused' : formatTime(nextRunAt), lastRun?.jobId ?? '-', describeSubject(schedule)];
}
