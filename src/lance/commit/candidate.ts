// Builds the manifest that a commit proposes, and checks it before anybody can see it.
import { createRequire } from 'node:module';
import { LanceError } from '../../contract/failures.js';
import type { TableWithBases } from '../bases.js';
import { liveRows } from '../format/fragment.js';
import type { Fragment } from '../format/lance_pb.js';
import { segmentId } from '../format/paths.js';
import { segmentsByName, storedCoverage } from '../indices.js';
import { FLAGS, type Snapshot } from '../snapshot.js';
import { readView } from '../view.js';

const { name: library, version: release } = createRequire(import.meta.url)('../../../package.json') as {
  name: string;
  version: string;
};

const STICKY_FLAGS = FLAGS.stableRowIds | FLAGS.mixedFileVersions | FLAGS.taggedReuse;

/** `next` as the version after `base`, with everything that describes one commit set anew. */
export function seal(
  base: Snapshot,
  next: Snapshot,
  commit: { transactionFile: string; tableMetadata: Record<string, string> },
): Snapshot {
  const { manifest, fragments, segments } = next;
  const when = (condition: boolean, flag: bigint): bigint => (condition ? flag : 0n);
  const readerFlags =
    ((manifest.readerFlags | manifest.writerFlags) & STICKY_FLAGS) |
    when(
      fragments.some((fragment) => fragment.deletions),
      FLAGS.deletions,
    ) |
    when(manifest.bases.length > 0, FLAGS.bases) |
    when(
      segments.some((segment) => segment.carriedFieldIds.length > 0),
      FLAGS.coveringIndices,
    );
  const nextFragmentId = Math.max(base.nextFragmentId, next.nextFragmentId);
  const now = Date.now();
  return next.with({
    manifest: {
      ...commit,
      version: BigInt(base.version + 1),
      timestamp: { $typeName: 'Instant', seconds: BigInt(Math.floor(now / 1000)), nanos: (now % 1000) * 1e6 },
      writer: { $typeName: 'Writer', library, version: release },
      readerFlags,
      writerFlags: readerFlags | when(Object.keys(manifest.config).length > 0, FLAGS.config),
      maxFragmentId: nextFragmentId > 0 ? nextFragmentId - 1 : undefined,
      auxDataOffset: 0n,
      tag: '',
    },
  });
}

/** Lance would read most of these faults without an error, and answer wrong. */
export function assertSound(base: Snapshot, candidate: Snapshot): void {
  const fault = fragmentFault(base, candidate) ?? coverageFault(base, candidate);
  if (fault) throw refusal(fault);
}

/** Has LanceDB open the candidate, and agree on what it holds. */
export async function rehearse(table: TableWithBases, base: Snapshot, candidate: Snapshot): Promise<void> {
  const { fragments, segments } = candidate;
  const known = new Set(base.segments.map(segmentId));
  const built = [...segmentsByName(candidate)].filter(([, all]) => all.some((each) => !known.has(segmentId(each))));
  // Lance counts rows from the manifest alone.
  const spec = { table, snapshot: candidate, fragments, segments, recordsOnly: built.length === 0 };
  await readView(spec, async ({ lance }) => {
    const [rows, expected] = [await lance.countRows(), fragments.reduce((sum, each) => sum + liveRows(each), 0)];
    if (rows !== expected) throw refusal(`LanceDB counts ${rows} rows instead of ${expected}`);
    if (built.length === 0) return;
    const listed = new Set((await lance.listIndices()).map(({ name }) => name));
    for (const [name] of built) if (!listed.has(name)) throw refusal(`LanceDB does not see index "${name}"`);
  });
}

function fragmentFault(base: Snapshot, candidate: Snapshot): string | undefined {
  if (candidate.manifest.nextRowId < base.manifest.nextRowId) return 'row ids would be used again';
  if (candidate.nextFragmentId > 2 ** 32 - 1) return 'the table has run out of fragment ids';
  let previous = -1;
  for (const fragment of candidate.fragments) {
    if (fragment.id <= previous) return `fragment ${fragment.id} is out of order or listed twice`;
    previous = fragment.id;
    const before = base.fragmentsById.get(fragment.id);
    const fault = fragment === before ? undefined : recordFault(candidate, fragment, before);
    if (fault) return `fragment ${fragment.id} ${fault}`;
  }
  return undefined;
}

function recordFault(candidate: Snapshot, fragment: Fragment, before: Fragment | undefined): string | undefined {
  if (liveRows(fragment) <= 0 || fragment.files.length === 0) return 'is empty';
  if (before && fragment.physicalRows !== before.physicalRows) return 'would change its length';
  if (before && liveRows(fragment) > liveRows(before)) return 'would get deleted rows back';
  if (candidate.stableRowIds !== (fragment.rowIds !== undefined)) return "does not have the table's kind of row ids";
  const fieldIds = fragment.files.flatMap((file) => file.fieldIds.filter((id) => id >= 0));
  if (new Set(fieldIds).size !== fieldIds.length) return 'has a field in two files';
  const { bases, dataFormat } = candidate.manifest;
  for (const file of fragment.files.filter(({ path }) => !before?.files.some((old) => old.path === path))) {
    if (file.fieldIds.length !== file.columnIndices.length) return 'has a file whose columns do not match its fields';
    if (file.baseId !== undefined) {
      if (!bases.some(({ id }) => id === file.baseId)) return 'has a file under an unknown base path';
      continue;
    }
    // A copy of a file keeps its tombstones and the ids of dropped columns.
    const inherited = before?.files.some((old) => old.fieldIds.join() === file.fieldIds.join());
    if (!inherited && !file.fieldIds.every((id) => candidate.field(id)))
      return 'has a file with a field that the schema lacks';
    const version = `${file.majorVersion}.${file.minorVersion}`;
    if (version !== dataFormat?.version && !candidate.hasFlag(FLAGS.mixedFileVersions)) {
      return `has a file of format ${version} in a table of format ${dataFormat?.version}`;
    }
  }
  return undefined;
}

function coverageFault(base: Snapshot, candidate: Snapshot): string | undefined {
  const untouched = new Set(base.segments);
  for (const [name, segments] of segmentsByName(candidate)) {
    if (segments.every((segment) => untouched.has(segment))) continue;
    const covered = new Set<number>();
    for (const segment of segments) {
      if (!segment.fieldIds.every((id) => candidate.field(id))) return `index "${name}" is on a column that is gone`;
      for (const id of segment.coverage.length > 0 ? storedCoverage(candidate, segment) : []) {
        if (covered.has(id)) return `two segments of index "${name}" cover fragment ${id}`;
        covered.add(id);
      }
    }
  }
  return undefined;
}

function refusal(fault: string): LanceError {
  return new LanceError('DamagedTable', `Nothing was committed, because the new version would be unsound: ${fault}.`);
}
