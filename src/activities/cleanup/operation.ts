// Cleanup in three rounds: read the manifests, delete the expired ones, delete the files.
//
// Whoever wants an old version (a tag, a branch, a clone, a restore) needs its manifest. So the manifests go first, and
// what is needed is read again before any file goes: a newcomer either finds the manifest gone or is seen.
import type * as z from 'zod';
import { cleanupInput, type CleanupResult } from '../../contract/cleanup.js';
import { MB } from '../../contract/values.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { requireLatest } from '../../lance/versions.js';
import { jobLost, type Job } from '../job/job.js';
import type { Operation, Round, Task } from '../job/operation.js';
import { splitRuns } from '../job/runs.js';
import { deleteFiles, deleteStaging, deleteVersions, OBJECTS_AT_ONCE, stillUnneeded, total } from './deleting.js';
import type { Counts } from './deleting.js';
import { cleanInPlace, isNearlyFull, putBackReferenced } from './full-disk.js';
import {
  assertCleanable,
  assertStillSurveyed,
  bytesOf,
  CLOCK_TOLERANCE_MS,
  findGarbage,
  listHistory,
  readVersions,
  survey,
} from './survey.js';
import type { Garbage, Reading, Retention } from './survey.js';

/** A reading task returns the names of up to all the table's files, so their number is bounded. */
const READING = { leastVersions: 500, mostTasks: 16 };
/** The manifests of a task are held in memory. */
const DELETING = { objects: OBJECTS_AT_ONCE, manifestBytes: 64 * MB };

type Input = z.output<typeof cleanupInput>;

interface State {
  retention?: Retention;
  /** What is still to be deleted. */
  garbage?: Garbage;
  counts: Counts;
}

type FileTask = Task & { files: Garbage['files'] };
type CleanupTask = Task &
  ({ read: number[] } | { versions: Garbage['versions'] } | FileTask | { deadJob: Garbage['deadJobs'][number] });

type Plan = Round<State, CleanupTask> | { state: State };

const NOTHING = total([]);

export const cleanup: Operation<Input, State, CleanupTask, Reading | Partial<Counts>, CleanupResult> = {
  input: cleanupInput,
  identity: ({ olderThan, keepVersions }) => ({ olderThan, keepVersions }),
  initialState: () => ({ counts: NOTHING }),

  plan(job, latest, state) {
    assertCleanable(job.table, latest);
    return state.garbage ? planDeleting(job, latest, { ...state, garbage: state.garbage }) : planFirst(job, latest);
  },

  async run(job, task, { state }) {
    if ('read' in task) return readVersions(job.table, task.read, state.retention!);
    if ('versions' in task) return deleteVersions(job, task.versions, state.retention!.naming);
    if ('deadJob' in task) return deleteStaging(job.table, task.deadJob);
    await job.assertCurrent();
    return deleteFiles(job.table, task.files);
  },

  async commit(job, { state, pinned, tasks }) {
    if (!state.garbage) {
      const readings = tasks.map(({ output }) => output as Reading);
      const garbage = await findGarbage(job.table, pinned, readings, state.retention!.nowMs, job.ref.id);
      return { state: { ...state, garbage }, more: true };
    }
    const counts = total([state.counts, ...tasks.map(({ output }) => output as Partial<Counts>)]);
    return { state: { ...state, counts }, more: state.garbage.files.length > 0 };
  },

  // Once their manifests are gone, a later cleanup would have to leave these files alone for a week.
  async whenFull(job, { garbage, retention }) {
    if (!garbage?.files.length) return;
    const { snapshot: latest } = await requireLatest(job.table);
    for (const { files } of fileTasks(await stillUnneeded(job, latest, garbage, retention!))) {
      await job.assertCurrent();
      await deleteFiles(job.table, files);
    }
  },

  withoutStaging: async (job) => ({ counts: await cleanInPlace(job) }),

  result: ({ counts }, { dryRun }) => ({
    ...counts,
    changed: !dryRun && counts.versionsRemoved + counts.filesRemoved + counts.stagingRemoved > 0,
  }),
};

/** A short history is read on the spot, so that a cleanup with nothing to do writes nothing. */
async function planFirst(job: Job<Input>, latest: Snapshot, nowMs = Date.now()): Promise<Plan> {
  const { table, input, ref } = job;
  if (!input.dryRun) await putBackReferenced(table);
  const history = await listHistory(table, latest, input, nowMs, ref.id);
  const { versions, retention } = history;
  const isShort = input.dryRun || versions.length <= READING.leastVersions || (await isNearlyFull(table));
  const garbage = isShort ? await survey(table, latest, history, ref.id) : undefined;
  if (garbage && (input.dryRun || isEmpty(garbage))) return preview(garbage);

  const storeMs = await storeClock(job);
  if (nowMs > storeMs + CLOCK_TOLERANCE_MS) return planFirst(job, latest, storeMs);
  // From here on, the job's record goes with the table if that is dropped.
  await assertStillSurveyed(table, latest, retention.naming);
  if (garbage) return planDeleting(job, latest, { retention, garbage, counts: NOTHING });
  const most = Math.max(READING.leastVersions, Math.ceil(versions.length / READING.mostTasks));
  const tasks = splitRuns(versions, () => [1 / most]).map((read) => task(`read ${versionsLabel(read)}`, { read }));
  return { activity: 'reading versions', tasks, state: { retention, counts: NOTHING } };
}

async function planDeleting(job: Job, latest: Snapshot, state: State & { garbage: Garbage }): Promise<Plan> {
  const { garbage } = state;
  const counts = { ...state.counts, versionsHeld: garbage.versionsHeld };
  const first = versionTasks(garbage);
  if (first.length > 0) {
    const rest = { ...garbage, versions: [], deadJobs: [] };
    return { activity: 'deleting versions', tasks: first, state: { ...state, counts, garbage: rest } };
  }
  const tasks = fileTasks(await stillUnneeded(job, latest, garbage, state.retention!));
  const next = { ...state, counts, garbage: { ...garbage, files: [] } };
  return tasks.length > 0 ? { activity: 'deleting files', tasks, state: next } : { state: next };
}

/** The time by the store, which stamps the files. A worker whose clock is days ahead would take new ones for old. */
async function storeClock(job: Job): Promise<number> {
  await job.ensureRecorded();
  const record = await job.table.store.head(job.staging.job);
  if (!record) throw jobLost(job.ref, job.table.store.local);
  return record.modifiedMs;
}

function preview(garbage: Garbage): Plan {
  const { versions, files, deadJobs, versionsHeld } = garbage;
  const removed = { versionsRemoved: versions.length, filesRemoved: files.length, stagingRemoved: deadJobs.length };
  const state = { counts: { ...removed, bytesFreed: bytesOf(garbage), versionsHeld } };
  const tasks = [...versionTasks(garbage), ...fileTasks(files)];
  return isEmpty(garbage) ? { state } : { activity: 'deleting', tasks, state };
}

function isEmpty({ versions, files, deadJobs }: Garbage): boolean {
  return versions.length + files.length + deadJobs.length === 0;
}

function versionTasks({ versions: all, deadJobs }: Garbage): CleanupTask[] {
  const runs = splitRuns(all, ({ size }) => [1 / DELETING.objects, size / DELETING.manifestBytes]);
  return [
    ...runs.map((versions) => task(`delete ${versionsLabel(versions.map(({ version }) => version))}`, { versions })),
    ...deadJobs.map((deadJob) => task(`delete the staging of job ${deadJob.id}`, { deadJob })),
  ];
}

function fileTasks(all: Garbage['files']): FileTask[] {
  return splitRuns(all, () => [1 / DELETING.objects]).map((files) => task(`delete ${files.length} files`, { files }));
}

/** These tasks read no rows. */
function task<Work>(label: string, work: Work): Task & Work {
  return { label, rows: 0, bytes: 0, ...work };
}

function versionsLabel(versions: readonly number[]): string {
  return versions.length === 1
    ? `version ${versions[0]}`
    : `${versions.length} versions, ${versions[0]} to ${versions.at(-1)}`;
}
