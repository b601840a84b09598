import * as z from 'zod';
import type { Resolver } from '../../catalog/resolver.js';
import { cleanupOptions } from '../../contract/cleanup.js';
import { LanceError } from '../../contract/failures.js';
import { inspectInput, type IndexHealth, type InspectResult } from '../../contract/inspect.js';
import type { ResolvedPolicy } from '../../contract/maintain.js';
import { parseInput } from '../../contract/values.js';
import type { TableWithBases } from '../../lance/bases.js';
import { liveRows } from '../../lance/format/fragment.js';
import { readIndices, type Index } from '../../lance/indices.js';
import { readBranches, readTags } from '../../lance/refs.js';
import { columnName } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { assertSupported } from '../../lance/support.js';
import { requireLatest, versionNames } from '../../lance/versions.js';
import { collect } from '../../storage/store.js';
import { readStagedJobs } from '../cleanup/staged-jobs.js';
import { assertCleanable, bytesOf, listHistory, survey } from '../cleanup/survey.js';
import { readHolds } from '../clone/holds.js';
import { fragmentSizes, type SizeOf } from '../compact/sizes.js';
import { openTable } from '../job/jobs.js';
import { sum } from '../job/operation.js';
import { DEFAULT_POLICY, planSteps } from '../maintain/assess.js';

/** Reads metadata and listings, and writes nothing. */
export async function inspect(resolver: Resolver, input: unknown): Promise<InspectResult> {
  const { table: ref, policy = DEFAULT_POLICY } = parseInput(inspectInput, input, 'input of inspect');
  const table = await openTable(resolver, ref, { fresh: true });
  const { store } = table;
  const { snapshot: latest } = await requireLatest(table);
  assertSupported(latest, store.uri);
  const [sizeOf, indices, names, tags, branches, holds, jobs, reclaimable, steps] = await Promise.all([
    fragmentSizes(table, latest),
    readIndices(table, latest),
    collect(versionNames(table)),
    readTags(store),
    readBranches(store),
    readHolds(store),
    readStagedJobs(store, Date.now()),
    reclaimableIn(table, latest, policy, resolver),
    planSteps(table, latest, policy),
  ]);
  const rows = sum(latest.fragments, liveRows);
  const deletedRows = sum(latest.fragments, ({ physicalRows }) => physicalRows) - rows;
  const dead = jobs.filter((job) => job.dead);
  return {
    uri: store.uri,
    version: latest.version,
    rows,
    bytes: sum(latest.fragments, sizeOf),
    deletedRows,
    deletedShare: deletedRows && deletedRows / (rows + deletedRows),
    fragments: latest.fragments.length,
    histogram: histogramOf(latest, sizeOf),
    indices: indices.all.map((index) => healthOf(index, latest, rows)),
    versions: {
      count: names.length,
      oldest: names.reduce((oldest, { version }) => Math.min(oldest, version), latest.version),
      tags: tags.length,
      branches: branches.length - holds.length,
    },
    clones: holds.slice(0, 100).map(({ uri, version }) => ({ uri, version })),
    reclaimable,
    staging: {
      runningJobs: jobs.filter(({ pins }) => pins.length > 0).length,
      leftoverJobs: dead.length,
      leftoverBytes: sum(dead, ({ bytes }) => bytes),
    },
    maintenance: steps.flatMap(({ operation, reason, followsChange }) => (followsChange ? [] : { operation, reason })),
  };
}

function histogramOf({ fragments }: Snapshot, sizeOf: SizeOf): InspectResult['histogram'] {
  const bins: InspectResult['histogram'] = [];
  for (const fragment of fragments) {
    const digits = String(liveRows(fragment) - 1).length;
    while (bins.length < digits) bins.push({ upToRows: 10 ** (bins.length + 1), fragments: 0, bytes: 0 });
    bins[digits - 1]!.fragments++;
    bins[digits - 1]!.bytes += sizeOf(fragment);
  }
  return bins.slice(bins.findIndex((bin) => bin.fragments > 0));
}

function healthOf({ name, kind, fieldIds, segments }: Index, latest: Snapshot, rows: number): IndexHealth {
  const indexedRows = sum(segments, (segment) => segment.rows);
  return {
    name,
    type: kind?.type ?? 'unknown',
    columns: fieldIds.map((id) => columnName(latest, id)),
    segments: segments.length,
    indexedRows,
    unindexedRows: rows - indexedRows,
    coverage: rows === 0 ? 1 : indexedRows / rows,
    bytes: sum(segments, ({ segment }) => sum(segment.files, ({ size }) => Number(size))),
  };
}

async function reclaimableIn(
  table: TableWithBases,
  latest: Snapshot,
  { cleanup }: ResolvedPolicy,
  resolver: Resolver,
): Promise<InspectResult['reclaimable']> {
  try {
    assertCleanable(table, latest);
    const options = cleanup || z.object(cleanupOptions).parse({});
    const garbage = await survey(table, latest, await listHistory(table, latest, options, Date.now()));
    return { versions: garbage.versions.length, files: garbage.files.length, bytes: bytesOf(garbage) };
  } catch (error) {
    if (!(error instanceof LanceError) || error.retryable) throw error;
    return { versions: 0, files: 0, bytes: 0, refusal: resolver.redact(error.message) };
  }
}
