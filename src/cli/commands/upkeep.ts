import { listSome } from '../../contract/failures.js';
import type { CleanupResult } from '../../contract/cleanup.js';
import type { StepReport, TableReport } from '../../contract/maintain.js';
import { count, describeTable } from '../../contract/markdown.js';
import { commandName } from '../../contract/names.js';
import { formatBytes, formatDuration } from '../output.js';
import { JOB_FLAGS, number, table, TABLE, type OperationCommand, type Parameter } from '../parameters.js';
import { absolute } from '../settings.js';

const RETENTION: Parameter[] = [
  { syntax: '--older-than <duration>', key: 'olderThan', help: 'remove versions older than this' },
  { syntax: '--keep <n>', key: 'keepVersions', help: 'keep this many newest versions, however old', parse: number },
];

export const POLICY_FLAGS: Parameter[] = [
  { syntax: '--target-rows <n>', key: 'policy.compact.targetRows', help: 'the most rows in a fragment', parse: number },
  { syntax: '--target-bytes <size>', key: 'policy.compact.targetBytes', help: 'the most bytes in a fragment' },
  { syntax: '--max-bytes <size>', key: 'policy.maxBytes', help: 'the most bytes to rewrite in each table' },
  {
    syntax: '--index <column:type...>',
    key: 'policy.indices',
    help: 'indices that should exist, such as id:btree',
    parse: (word) => ({ column: word.replace(/:[^:]*$/, ''), type: /:([^:]*)$/.exec(word)?.[1] }),
  },
  ...RETENTION.map((flag) => ({ ...flag, key: `policy.cleanup.${flag.key}` })),
];

export const cleanup: OperationCommand<'cleanup'> = {
  operation: 'cleanup',
  help: 'remove old versions and the files that only they need',
  parameters: [TABLE, ...RETENTION, ...JOB_FLAGS],
  report: (result) => [
    result.changed || result.plan?.tasks
      ? `${result.plan ? 'Would remove' : 'Removed'} ${describeRemoved(result)}.`
      : 'Nothing to remove. A version goes when it is older than --older-than and not among the --keep newest.',
    ...(result.versionsHeld > 0
      ? [`Tags, branches, clones or running jobs keep ${count(result.versionsHeld, 'old version')}.`]
      : []),
  ],
};

export const maintain: OperationCommand<'maintain'> = {
  operation: 'maintain',
  help: 'compact, index and clean up tables, as far as they need it',
  parameters: [
    { ...TABLE, syntax: '[tables...]', parse: table },
    {
      syntax: '--under <place...>',
      help: 'every table in these folders, or in these dotted namespaces with --catalog ("." is the root)',
      parse: (word, { catalog }) =>
        catalog === undefined ? { folder: absolute(word) } : { catalog, namespace: word.split('.').filter(Boolean) },
    },
    ...POLICY_FLAGS,
    { syntax: '--parallel-tables <n>', help: 'tables that are maintained at once', parse: number },
    ...JOB_FLAGS,
  ],
  report({ tables, counts, durationMs }) {
    const totals = Object.entries(counts).flatMap(([status, amount]) => (amount > 0 ? `${amount} ${status}` : []));
    const shown = tables.filter(({ status }) => status !== 'healthy' || tables.length === 1);
    return [
      ...shown.flatMap(describeReport),
      `Tables: ${listSome(totals) || 'none found'} (${formatDuration(durationMs)}).`,
    ];
  },
};

function describeReport({ table, status, steps, versionBefore, versionAfter }: TableReport): string[] {
  const outcome = {
    healthy: `nothing to do at version ${versionAfter}`,
    due: 'needs maintenance',
    maintained: `version ${versionBefore} → ${versionAfter}`,
    busy: 'skipped, since another run is maintaining it',
    failed: 'failed',
  }[status];
  return [
    `${describeTable(table)}: ${outcome}`,
    ...steps.map((step) => `  ${commandName(step.operation)}: ${describeStep(step)}`),
  ];
}

function describeStep({ operation, reason, result }: StepReport): string {
  if (!result) return reason;
  if (!result.changed) return 'nothing to do';
  if (operation === 'compact') return `${count(result.fragmentsRemoved, 'fragment')} became ${result.fragmentsAdded}`;
  if (operation === 'createIndex') return `built ${result.name} over ${count(result.rowsIndexed, 'row')}`;
  if (operation === 'cleanup') return `removed ${describeRemoved(result)}`;
  return listSome(result.indices.map(({ name, segmentsAfter }) => `${name} has ${count(segmentsAfter, 'segment')}`));
}

function describeRemoved({ versionsRemoved, filesRemoved, stagingRemoved, bytesFreed }: CleanupResult): string {
  const staging = stagingRemoved > 0 ? `, the staging of ${count(stagingRemoved, 'dead job')}` : '';
  return `${count(versionsRemoved, 'version')}${staging} and ${count(filesRemoved, 'file')}: ${formatBytes(bytesFreed)}`;
}
