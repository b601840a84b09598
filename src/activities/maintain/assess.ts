// Decides which jobs a table needs, by asking the planners of those jobs. It reads metadata only.
import type { CleanupOptions } from '../../contract/cleanup.js';
import { compactInput } from '../../contract/compact.js';
import { LanceError, listSome } from '../../contract/failures.js';
import type { IndexSpec } from '../../contract/indices.js';
import { maintainPolicy, type PlannedStep, type ResolvedPolicy } from '../../contract/maintain.js';
import { count } from '../../contract/markdown.js';
import type { TableWithBases } from '../../lance/bases.js';
import { liveRows } from '../../lance/format/fragment.js';
import { manifestPath } from '../../lance/format/paths.js';
import { indicesOf, readIndices, segmentsByName } from '../../lance/indices.js';
import { findField } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { versionsSetAside } from '../cleanup/files.js';
import { listHistory } from '../cleanup/survey.js';
import { planGroups, withinBudget } from '../compact/groups.js';
import { fragmentSizes } from '../compact/sizes.js';
import { nameOf } from '../indices/create.js';
import { isVectorType } from '../indices/settings.js';
import { planUpkeep } from '../indices/upkeep.js';
import { rowsToTrain } from '../indices/vector.js';
import { sum } from '../job/operation.js';

export const DEFAULT_POLICY = maintainPolicy.parse({});

/** Compaction comes first, so that new rows are indexed once, where they end up. */
export async function planSteps(
  table: TableWithBases,
  latest: Snapshot,
  policy: ResolvedPolicy,
): Promise<PlannedStep[]> {
  const { compact, indices, optimizeIndices, cleanup, maxBytes } = policy;
  const compacting = compact && { ...compact, maxBytes };
  const steps = await Promise.all([
    consider('compact', compacting, (options) => whyCompact(table, latest, options)),
    ...indices.map((spec) => consider('createIndex', spec, () => Promise.resolve(whyCreate(latest, spec)))),
    consider('optimizeIndices', segmentsByName(latest).size > 0 && optimizeIndices, (options) =>
      whyOptimize(table, latest, options),
    ),
    consider('cleanup', cleanup, (options) => whyCleanUp(table, latest, options)),
  ]).then((all) => all.flat());
  return steps.some(({ followsChange }) => !followsChange) ? steps : [];
}

/** Why a step is due; or that only a change by an earlier step can make it so; or that it is not. */
type Verdict = string | { afterChange: string } | undefined;

/** A step that cannot be judged is run, so that it reports its own failure and the others go ahead. */
async function consider<Options extends object>(
  operation: PlannedStep['operation'],
  options: Options | false,
  judge: (options: Options) => Promise<Verdict>,
): Promise<PlannedStep[]> {
  if (!options) return [];
  try {
    const verdict = await judge(options);
    if (typeof verdict === 'object') return [{ operation, options, reason: verdict.afterChange, followsChange: true }];
    return verdict ? [{ operation, options, reason: verdict }] : [];
  } catch (error) {
    if (!(error instanceof LanceError) || error.retryable) throw error;
    return [{ operation, options, reason: `its need cannot be judged (${error.type})` }];
  }
}

async function whyCompact(table: TableWithBases, latest: Snapshot, given: object): Promise<Verdict> {
  const options = compactInput.parse({ ...given, table: { uri: '.' } });
  const [{ all }, sizeOf] = await Promise.all([readIndices(table, latest), fragmentSizes(table, latest)]);
  const budget = { fragments: Infinity, bytes: options.maxBytes ?? Infinity };
  const groups = withinBudget(planGroups(latest, all, sizeOf, options).groups, sizeOf, budget);
  if (groups.length === 0) return undefined;
  const deleted = sum(groups.flat(), ({ deletions }) => deletions?.count ?? 0);
  const dropping = deleted > 0 ? `, without ${count(deleted, 'deleted row')}` : '';
  return `${count(groups.flat().length, 'fragment')} can be rewritten as ${groups.length}${dropping}`;
}

function whyCreate(latest: Snapshot, spec: IndexSpec): Verdict {
  const fieldId = findField(latest, spec.column).id;
  const exists = indicesOf(latest, []).some(
    ({ name, fieldIds, kind }) =>
      name === nameOf(spec) || (spec.name === undefined && fieldIds[0] === fieldId && kind?.type === spec.type),
  );
  const untrainable = isVectorType(spec.type) && sum(latest.fragments, liveRows) < rowsToTrain(spec);
  return exists || untrainable ? undefined : `the index ${nameOf(spec)} is missing`;
}

async function whyOptimize(
  table: TableWithBases,
  latest: Snapshot,
  options: { segmentRows?: number },
): Promise<Verdict> {
  const indices = await readIndices(table, latest);
  const rows = sum(latest.fragments, liveRows);
  const reasons: string[] = [];
  for (const index of indices.all.filter(({ kind }) => kind)) {
    if (!(await planUpkeep(table, latest, indices, index, { ...options, drainReuseIndex: false }))) continue;
    const missing = rows - sum(index.segments, (segment) => segment.rows);
    reasons.push(
      `${index.name} ${missing > 0 ? `lacks ${count(missing, 'row')}` : 'has segments to merge or rebuild'}`,
    );
  }
  return listSome(reasons, 5) || { afterChange: 'compaction can leave segments to merge' };
}

/** Goes by the age of one file, where a cleanup reads every manifest. */
async function whyCleanUp(table: TableWithBases, latest: Snapshot, options: CleanupOptions): Promise<Verdict> {
  const { versions, retention, hasDeadJobs } = await listHistory(table, latest, options, Date.now());
  if (hasDeadJobs) return 'jobs that have ended left staging behind';
  const held = new Set(retention.held);
  if ((await versionsSetAside(table.store)).some((version) => !held.has(version))) return 'a cleanup ended halfway';
  const oldest = versions.find((version) => !held.has(version));
  const file = oldest === undefined ? undefined : await table.store.head(manifestPath(oldest, retention.naming));
  if (!file || Math.floor(file.modifiedMs) > retention.cutoffMs) return undefined;
  if (oldest! < retention.keepFrom) return `versions from ${oldest} on are past their retention`;
  return { afterChange: 'new versions let older ones expire' };
}
