import type { InspectResult } from '../../contract/inspect.js';
import { count } from '../../contract/markdown.js';
import { commandName } from '../../contract/names.js';
import { columns, formatBytes } from '../output.js';
import { TABLE, type OperationCommand } from '../parameters.js';
import { POLICY_FLAGS } from './upkeep.js';

const BAR_WIDTH = 24;

export const inspect: OperationCommand<'inspect'> = {
  operation: 'inspect',
  help: "show a table's health, and what maintain would do",
  parameters: [TABLE, ...POLICY_FLAGS],
  report: (health) => [
    `${health.uri}, version ${health.version}`,
    `  ${count(health.rows, 'row')} (${formatBytes(health.bytes)}) in ${count(health.fragments, 'fragment')}; ${percent(health.deletedShare)} deleted`,
    ...section('Fragments', histogram(health)),
    ...section('Indices', health.indices.map(indexRow)),
    ...section('Storage', storage(health)),
    ...section(
      'Maintenance',
      health.maintenance.length > 0
        ? health.maintenance.map(({ operation, reason }) => [commandName(operation), reason])
        : [['nothing to do']],
    ),
  ],
};

function histogram({ histogram: bins, fragments: total }: InspectResult): string[][] {
  return bins.map(({ upToRows, fragments, bytes }) => [
    `≤ ${count(upToRows, 'row')}`,
    bar(fragments / total),
    fragments.toLocaleString('en-US'),
    formatBytes(bytes),
  ]);
}

function indexRow(index: InspectResult['indices'][number]): string[] {
  const { name, type, coverage, unindexedRows, segments, bytes } = index;
  const covered = unindexedRows > 0 ? `${count(unindexedRows, 'row')} missing` : 'complete';
  return [`${name} (${type})`, bar(coverage), covered, count(segments, 'segment'), formatBytes(bytes)];
}

function storage({ versions, reclaimable, staging, clones }: InspectResult): string[][] {
  const refs = `${count(versions.tags, 'tag')}, ${count(versions.branches, 'branch', 'branches')}`;
  const garbage = `${formatBytes(reclaimable.bytes)} in ${count(reclaimable.versions, 'version')} and ${count(reclaimable.files, 'file')}`;
  const leftover = `${formatBytes(staging.leftoverBytes)} left by ${count(staging.leftoverJobs, 'dead job')}`;
  return [
    ['versions', `${versions.count.toLocaleString('en-US')}, from ${versions.oldest} on; ${refs}`],
    ['reclaimable', reclaimable.refusal ?? garbage],
    ['staging', `${count(staging.runningJobs, 'running job')}; ${leftover}`],
    ...clones.map(({ uri, version }) => ['clone', `${uri} holds version ${version}`]),
  ];
}

function section(title: string, rows: string[][]): string[] {
  return rows.length > 0 ? ['', title, ...columns(rows).map((line) => `  ${line}`)] : [];
}

/** Only nothing is empty, and only all is full. */
function bar(share: number): string {
  const filled = share >= 1 ? BAR_WIDTH : Math.min(Math.ceil(share * BAR_WIDTH), BAR_WIDTH - 1);
  return '█'.repeat(filled).padEnd(BAR_WIDTH, '░');
}

function percent(share: number): string {
  return `${Number((share * 100).toFixed(1))}%`;
}
