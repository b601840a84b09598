// The jobs that have staging in a table, and whether they still run.
import { activityInfo } from '@temporalio/activity';
import pLimit from 'p-limit';
import { LanceError } from '../../contract/failures.js';
import { witnessVersions } from '../../lance/commit/notes.js';
import { STAGING } from '../../lance/format/paths.js';
import { readJson } from '../../storage/json.js';
import { collect, type Store } from '../../storage/store.js';
import { hasEnded } from '../job/liveness.js';
import { isJobId, Staging, type JobRecord } from '../job/staging.js';

const HOUR_MS = 3_600_000;
/** A job of another Temporal server shows only by what it writes. Its tasks time out after a day. */
const SILENT_JOB_MS = 7 * 24 * HOUR_MS;
/** Staging without a record is that of a job that starts this moment, or of one that can no longer commit. */
const UNRECORDED_MS = HOUR_MS;

export interface StagedJob {
  id: string;
  dead: boolean;
  operation?: JobRecord['operation'];
  /** This Temporal namespace knows it, and has not seen it end. */
  confirmed?: boolean;
  /** What a dead job left. */
  bytes: number;
  /** The paths of the manifest copies whose files a running job needs. */
  pins: string[];
  /** The versions from which a running job can tell whether it has committed. */
  witnesses: number[];
}

/** @param ownId The job that asks, which is left out. */
export async function readStagedJobs(store: Store, nowMs: number, ownId?: string): Promise<StagedJob[]> {
  const ids = (await collect(store.folders(STAGING))).filter((id) => id !== ownId && isJobId(id));
  return pLimit(8).map(ids, async (id) => {
    const staging = new Staging(id);
    const record = await readRecord(store, staging);
    const state = await stateOf(record);
    if (state !== 'running') {
      let [bytes, writtenMs] = [0, -Infinity];
      for await (const { size, modifiedMs } of store.walk(staging.folder)) {
        [bytes, writtenMs] = [bytes + size, Math.max(writtenMs, modifiedMs)];
      }
      const patienceMs = { ended: -Infinity, unknown: SILENT_JOB_MS, unrecorded: UNRECORDED_MS }[state];
      // A folder without files may be about to get its first, and takes no space.
      if (writtenMs > -Infinity && nowMs - writtenMs > patienceMs)
        return { id, dead: true, bytes, pins: [], witnesses: [] };
    }
    const names = (await collect(store.names(staging.folder))).filter((name) => name.endsWith('.manifest'));
    const witnesses = await Promise.all((await staging.commits(store)).map((folder) => witnessVersions(store, folder)));
    const pins = names.map((name) => `${staging.folder}/${name}`);
    const [operation, confirmed] = [record?.operation, state === 'running'];
    return { id, dead: false, operation, confirmed, bytes: 0, pins, witnesses: witnesses.flat() };
  });
}

function readRecord(store: Store, staging: Staging): Promise<Partial<JobRecord> | undefined> {
  return readJson<Partial<JobRecord>>(store, staging.job).catch((error: unknown): Partial<JobRecord> => {
    if (error instanceof LanceError && error.type === 'JobLost') return {};
    throw error;
  });
}

async function stateOf(record?: Partial<JobRecord>): Promise<'running' | 'ended' | 'unknown' | 'unrecorded'> {
  if (!record) return 'unrecorded';
  const { namespace, id, runId } = record.workflow ?? {};
  // Only the run id tells this server's workflow from one with the same id elsewhere.
  if (namespace !== activityInfo().namespace || !id || !runId) return 'unknown';
  try {
    return (await hasEnded(id, runId)) ? 'ended' : 'running';
  } catch (error) {
    return error instanceof Error && error.name === 'WorkflowNotFoundError' ? 'unknown' : 'running';
  }
}
