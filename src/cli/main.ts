#!/usr/bin/env node
import { Console } from 'node:console';
import { Command, CommanderError } from 'commander';
import { DEFAULT_TASK_QUEUE } from '../contract/names.js';
import { VERSION } from '../version.js';
import { OPERATION_COMMANDS } from './commands/index.js';
import { addJobCommands } from './jobs.js';
import { sizeLanceThreads } from './machine.js';
import { addOperationCommand } from './operation.js';
import { printFailure, UsageError } from './output.js';
import { addScheduleCommands } from './schedule.js';
import { addWorkerCommands } from './serve.js';

// Only results reach stdout, whatever a config file or a library logs.
globalThis.console = new Console(process.stderr);
// A reader that goes away, as `head` does, must not stop a job or its cancellation.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
sizeLanceThreads();

const program = new Command('temporal-lance')
  .description(
    'Write, index, compact and clean up Lance tables with durable Temporal workflows.\n' +
      'Without a Temporal address, an operation runs on a private server and worker.',
  )
  .version(VERSION)
  .option('--address <host:port>', 'the Temporal server (or TEMPORAL_ADDRESS)')
  .option('--namespace <name>', 'the Temporal namespace (or TEMPORAL_NAMESPACE)')
  .option('--profile <name>', 'a connection profile of temporal.toml (or TEMPORAL_PROFILE)')
  .option('--task-queue <name>', `the task queue (default: ${DEFAULT_TASK_QUEUE})`)
  .option('--config <file>', 'the config file (default: temporal.config.ts in this folder)')
  .option('--json', 'print the result or the error as one JSON value')
  .configureHelp({ showGlobalOptions: true })
  .configureOutput({ outputError: () => {} })
  .exitOverride();

for (const command of OPERATION_COMMANDS) addOperationCommand(program, command);
addWorkerCommands(program);
addScheduleCommands(program);
addJobCommands(program);

const status = await program.parseAsync().then(() => 0, fail);
// Open connections would keep the process alive, and exiting at once would cut piped output short.
process.stdout.write('', () => process.stderr.write('', () => process.exit(status)));

async function fail(error: unknown): Promise<number> {
  if (error instanceof CommanderError) {
    if (error.exitCode === 0) return 0;
    const problem = error.code === 'commander.help' ? 'a command is missing' : error.message.replace(/^error: /, '');
    return fail(new UsageError(problem.includes('Did you mean') ? problem : `${problem} (see --help)`));
  }
  await printFailure(error, { json: process.argv.includes('--json') });
  return error instanceof UsageError ? 2 : 1;
}
