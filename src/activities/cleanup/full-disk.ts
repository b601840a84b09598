// A cleanup in one activity, on a local disk that has no room for staging.
//
// It renames the expired manifests instead of deleting them. That takes no space, and nor does putting one back. Until
// their files are gone, they show any later cleanup what is left to do.
import { randomUUID } from 'node:crypto';
import { rename, stat, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { isFull, LanceError } from '../../contract/failures.js';
import type { CleanupOptions } from '../../contract/cleanup.js';
import { MB, type JobOptions } from '../../contract/values.js';
import { manifestPath, VERSIONS, type Naming } from '../../lance/format/paths.js';
import type { Table } from '../../lance/table.js';
import { requireLatest } from '../../lance/versions.js';
import { classify } from '../../storage/local.js';
import type { Store } from '../../storage/store.js';
import type { Job } from '../job/job.js';
import { sum } from '../job/operation.js';
import { splitRuns } from '../job/runs.js';
import {
  deleteFiles,
  deleteStaging,
  dropHintBelow,
  OBJECTS_AT_ONCE,
  stillUnneeded,
  total,
  type Counts,
} from './deleting.js';
import { setAsidePath, versionsSetAside } from './files.js';
import { referencedVersions } from './holders.js';
import { assertStillSurveyed, CLOCK_TOLERANCE_MS, listHistory, survey, type Garbage } from './survey.js';

/** More than the results of a cleanup's reading tasks take at 100,000 files. */
const ROOM_BYTES = 256 * MB;

type Versions = Garbage['versions'];

/** Whether tasks might fail to store what they have read, before anything is freed. */
export async function isNearlyFull({ store }: Table): Promise<boolean> {
  const disk = store.local && (await statfs(store.uri));
  return disk && disk.blocks > 0 && disk.bavail * disk.bsize < ROOM_BYTES;
}

export async function cleanInPlace(job: Job<JobOptions & CleanupOptions>): Promise<Counts> {
  const { table, input, ref } = job;
  const storeMs = await folderClock(table);
  const nowMs = Date.now() > storeMs + CLOCK_TOLERANCE_MS ? storeMs : Date.now();
  const { snapshot: latest } = await requireLatest(table);
  const history = await listHistory(table, latest, input, nowMs, ref.id);
  const garbage = await survey(table, latest, history, ref.id);

  const parts: Partial<Counts>[] = [];
  const inBatches = async <T>(items: T[], remove: (batch: T[]) => Promise<unknown>): Promise<void> => {
    for (const batch of splitRuns(items, () => [1 / OBJECTS_AT_ONCE])) {
      await job.assertAttemptCounts();
      await assertStillSurveyed(table, latest, history.retention.naming);
      await remove(batch);
    }
  };
  await inBatches(garbage.deadJobs, async (deadJobs) => {
    for (const deadJob of deadJobs) parts.push(await deleteStaging(table, deadJob));
  });
  const outcome = { moved: [] as Versions, refused: false };
  await inBatches(garbage.versions, (versions) => setAside(table, versions, history.retention.naming, outcome));

  const unneeded = await stillUnneeded(job, (await requireLatest(table)).snapshot, garbage, history.retention);
  const isRecord = ({ path }: { path: string }): boolean => path.startsWith(`${VERSIONS}/`);
  for (const files of [unneeded.filter((file) => !isRecord(file)), unneeded.filter(isRecord)]) {
    await inBatches(files, async (batch) => parts.push(await deleteFiles(table, batch)));
  }
  await inBatches(outcome.moved, async (moved) => {
    const referenced = (await referencedVersions(table.store)).all;
    const versions = moved.filter(({ version }) => !referenced.has(version));
    await table.store.delete(versions.map(({ version }) => setAsidePath(version)));
    parts.push({ versionsRemoved: versions.length, bytesFreed: sum(versions, ({ size }) => size) });
  });
  await putBackReferenced(table);

  if (!outcome.refused) return total([...parts, { versionsHeld: garbage.versionsHeld }]);
  if (total(parts).bytesFreed > 0) return total([...parts, await cleanInPlace(job)]);
  throw new LanceError(
    'StorageFull',
    `The disk of ${table.store.uri} is too full to rename a file. Free a little space.`,
  );
}

/** Gives back the versions that got a tag or branch as they were set aside. One that does not fit stays aside, whole. */
export async function putBackReferenced(table: Table): Promise<void> {
  const { store } = table;
  const aside = await versionsSetAside(store);
  if (aside.length === 0) return;
  const [{ all }, { naming }] = await Promise.all([referencedVersions(store), requireLatest(table)]);
  for (const version of aside.filter((each) => all.has(each))) {
    await move(store, setAsidePath(version), manifestPath(version, naming));
  }
}

/** As with deleting, a version that is tagged between the two looks is put back. */
async function setAside(
  table: Table,
  versions: Versions,
  naming: Naming,
  outcome: { moved: Versions; refused: boolean },
): Promise<void> {
  const { store } = table;
  const referenced = (await referencedVersions(store)).all;
  const doomed = versions.filter(({ version }) => !referenced.has(version));
  await dropHintBelow(store, doomed);
  try {
    for (const each of doomed) {
      const result = await move(store, manifestPath(each.version, naming), setAsidePath(each.version));
      if (result === 'moved') outcome.moved.push(each);
      outcome.refused ||= result === 'refused';
    }
  } finally {
    await putBackReferenced(table);
  }
}

/** `refused`: the folder needs another block for the new name. */
async function move(store: Store, from: string, to: string): Promise<'moved' | 'missing' | 'refused'> {
  try {
    await rename(join(store.uri, from), join(store.uri, to)).catch(classify);
    return 'moved';
  } catch (error) {
    if (isFull(error)) return 'refused';
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return 'missing';
    throw error;
  }
}

/** The file system's time, or an earlier one if not even an empty file fits. */
async function folderClock({ store }: Table): Promise<number> {
  const probe = `${VERSIONS}/.tmp${randomUUID()}`;
  await store.put(probe, new Uint8Array()).catch((error: unknown) => {
    if (!isFull(error)) throw error;
  });
  await store.delete([probe]);
  return (await stat(join(store.uri, VERSIONS))).mtimeMs;
}
