// The vocabulary in which the files under commands/ declare an operation's command.
import { InvalidArgumentError } from 'commander';
import type { Operation, ResultOf } from '../client/index.js';
import { count } from '../contract/markdown.js';
import type { JobResult, TableRef } from '../contract/values.js';
import type { Source } from '../contract/write.js';
import { formatBytes, formatDuration } from './output.js';
import { absolute } from './settings.js';

export interface OperationCommand<Name extends Operation = Operation> {
  /** The command is this name in kebab case. */
  operation: Name;
  help: string;
  parameters: Parameter[];
  /** The result as lines for people. */
  report(result: ResultOf<Name>): string[];
}

/** An argument or flag, and the part of the operation's input that it sets. */
export interface Parameter {
  /** In commander's notation: `<table>`, `--dry-run`, `--target-rows <n>`, `--from <source...>`. */
  syntax: string;
  help: string;
  /** The input's key, with dots for a nested one. Defaults to the name in camel case. Lists under one key are joined. */
  key?: string;
  /** Turns a word into its value. Whether the value is allowed is for the input's schema to say. */
  parse?: (word: string, flags: { catalog?: string }) => unknown;
  /** Turns the parsed words of a `<list...>` into one value. */
  combine?: (values: never[]) => unknown;
  required?: true;
  default?: string;
}

export const TABLE: Parameter = {
  syntax: '<table>',
  help: 'a path or URI, or a dotted id with --catalog',
  parse: table,
};

export const JOB_FLAGS: Parameter[] = [
  { syntax: '--key <text>', key: 'idempotencyKey', help: 'a second run with this key changes nothing' },
  { syntax: '--dry-run', help: 'only say what would be done' },
  { syntax: '--concurrency <n>', help: 'tasks in flight over all workers', parse: number },
  { syntax: '--heartbeat-timeout <duration>', help: 'how long a silent worker keeps its task' },
];

export const SOURCE_FLAGS: Parameter[] = [
  {
    syntax: '--from <source...>',
    key: 'sources',
    help: 'Parquet, Arrow or JSON Lines files, folders or globs, or tables named *.lance',
    parse: (word): Source => (/\.lance\/?$/.test(word) ? { table: { uri: absolute(word) } } : { uri: absolute(word) }),
  },
  {
    syntax: '--from-table <table...>',
    key: 'sources',
    help: 'Lance tables, named as <table> is',
    parse: (word, flags): Source => ({ table: table(word, flags) }),
  },
];

export function table(word: string, { catalog }: { catalog?: string }): TableRef {
  return catalog === undefined ? { uri: absolute(word) } : { catalog, id: word.split('.') };
}

/** Digits may be grouped, as in `1_000_000` or `1,000,000`. Other text is left for the schema to refuse. */
export function number(word: string): unknown {
  return /^-?(\d+|[1-9]\d{0,2}([_,]\d{3})+)(\.\d+)?$/.test(word) ? Number(word.replace(/[_,]/g, '')) : word;
}

/** `NAME=VALUE`, split at the first `=`. */
export function pair(word: string): [string, string] {
  const at = word.indexOf('=');
  if (at < 1) throw new InvalidArgumentError(`expected NAME=VALUE, got "${word}"`);
  return [word.slice(0, at).trim(), word.slice(at + 1)];
}

/** A parser for a flag that no schema checks. */
export function wholeNumber(least: number, most: number): (word: string) => number {
  return (word) => {
    if (/^\d+$/.test(word) && Number(word) >= least && Number(word) <= most) return Number(word);
    throw new InvalidArgumentError(`Expected a whole number from ${least} to ${most}.`);
  };
}

/** The lines for a job's result. `changes` say what it did, and show only if it changed the table. */
export function reportJob(result: JobResult, ...changes: string[]): string[] {
  const { plan, versionBefore, versionAfter, conflicts } = result;
  if (plan) {
    const work = `${count(plan.tasks, 'task')} over ${count(plan.rows, 'row')} (${formatBytes(plan.bytes)})`;
    return [`Dry run on version ${versionBefore}: ${work}.`, ...plan.labels.map((label) => `  ${label}`)];
  }
  if (result.repeated) return [`An earlier run with this key did the work, in version ${versionAfter}.`];
  if (!result.changed) return [`Nothing to do. The table stays at version ${versionAfter}.`];
  const after = conflicts > 0 ? `, after ${count(conflicts, 'conflict')}` : '';
  return [...changes, `Version ${versionBefore} → ${versionAfter} in ${formatDuration(result.durationMs)}${after}.`];
}
