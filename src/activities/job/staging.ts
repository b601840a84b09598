// The layout of `<table>/_staging/<job>/`. Every record is written once.
import { randomBytes } from 'node:crypto';
import { LanceError } from '../../contract/failures.js';
import type { JobRequest } from '../../contract/job.js';
import { STAGING } from '../../lance/format/paths.js';
import { collect, type Store } from '../../storage/store.js';
import type { Round, Task } from './operation.js';

/** It exists for as long as the job may still commit. */
export interface JobRecord extends JobRequest {
  format: 1;
  /** The version that the job started from. */
  versionBefore: number;
  /** The workflow that owns the job, by which cleanup can tell whether it lives. */
  workflow: { namespace: string; id: string; runId: string };
}

/** What the job's commits have come to so far. */
export interface Tally {
  /** The last version that the job made. */
  versionAfter?: number;
  /** The version that an earlier run with the same key made. */
  repeatedVersion?: number;
  conflicts: number;
}

export type RoundRecord = { tally: Tally } & (
  | (Omit<Round<unknown, Task>, 'pinned'> & { pinnedVersion: number; pinnedCopy: string })
  | { state: unknown; tasks?: undefined }
);

/** `output` is missing if the task was overtaken. */
export interface TaskRecord {
  output?: unknown;
}

/** A name that no other attempt chooses. */
export function uniqueName(): string {
  return randomBytes(8).toString('hex');
}

export function isJobId(text: string): boolean {
  return /^[\w-]{8,64}$/.test(text);
}

export class Staging {
  readonly folder: string;

  constructor(jobId: string) {
    if (!isJobId(jobId)) throw new LanceError('InvalidInput', `"${jobId}" is not a job id.`);
    this.folder = `${STAGING}/${jobId}`;
  }

  get job(): string {
    return `${this.folder}/job.json`;
  }

  round(round: number): string {
    return `${this.folder}/round-${round}.json`;
  }

  /** A copy of a pinned manifest, so that the job outlives a cleanup of that version. */
  pinned(copy: string): string {
    return `${this.folder}/pinned-${copy}.manifest`;
  }

  task(round: number, task: number): string {
    return `${this.folder}/task-${round}-${task}`;
  }

  taskResult(round: number, task: number): string {
    return `${this.task(round, task)}.json`;
  }

  commit(round: number, name: string): string {
    return `${this.folder}/commit-${round}-${name}`;
  }

  /** The folders of the commits that have begun. */
  async commits(store: Store): Promise<string[]> {
    const names = (await collect(store.folders(this.folder))).filter((name) => name.startsWith('commit-'));
    return names.map((name) => `${this.folder}/${name}`);
  }
}
