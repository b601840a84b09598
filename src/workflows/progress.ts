import { defineQuery, setCurrentDetails, setHandler } from '@temporalio/workflow';
import type { RoundStep, TaskReport } from '../contract/job.js';
import { escapeMarkdown } from '../contract/markdown.js';
import { PROGRESS_QUERY, type JobProgress } from '../contract/names.js';

const progressQuery = defineQuery<JobProgress>(PROGRESS_QUERY);

const START: JobProgress = {
  phase: 'planning',
  activity: 'planning',
  round: 1,
  tasksDone: 0,
  tasksTotal: 0,
  rows: 0,
  bytes: 0,
  conflicts: 0,
};

/** A job's counters. */
export class Progress {
  #published = false;
  /** Where the estimate of the time left is measured from. */
  #pace = { sinceMs: 0, tasksDone: 0 };

  constructor(public current: JobProgress = START) {}

  /** Answers the progress query and shows in the UI. Steps do not: the workflow is the user's. */
  publish(): this {
    this.#published = true;
    setHandler(progressQuery, () => this.current);
    this.update({});
    return this;
  }

  enter(phase: JobProgress['phase']): void {
    this.update({ phase, etaMs: undefined });
  }

  /** @param tasksBehind Tasks of this round that an earlier run has counted. */
  startRound(
    { activity, round, tasks, conflicts }: Pick<RoundStep, 'activity' | 'round' | 'tasks' | 'conflicts'>,
    tasksBehind: number,
  ): void {
    const { tasksDone } = this.current;
    this.#pace = { sinceMs: Date.now(), tasksDone };
    this.update({
      phase: 'running',
      activity,
      round: round + 1,
      conflicts,
      tasksTotal: tasksDone + tasks - tasksBehind,
    });
  }

  taskDone(report: TaskReport): void {
    const { rows, bytes, tasksTotal } = this.current;
    const tasksDone = this.current.tasksDone + 1;
    const msPerTask = (Date.now() - this.#pace.sinceMs) / (tasksDone - this.#pace.tasksDone);
    const etaMs = Math.round(msPerTask * (tasksTotal - tasksDone));
    this.update({ tasksDone, rows: rows + report.rows, bytes: bytes + report.bytes, etaMs });
  }

  update(changes: Partial<JobProgress>): void {
    this.current = { ...this.current, ...changes };
    if (this.#published) setCurrentDetails(describe(this.current));
  }
}

function describe({
  phase,
  activity,
  round,
  tasksDone,
  tasksTotal,
  rows,
  bytes,
  conflicts,
  etaMs,
}: JobProgress): string {
  const grouped = (count: number): string => String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ',');
  return [
    `**Phase:** ${phase === 'running' ? escapeMarkdown(activity) : phase} (round ${round})`,
    `**Tasks:** ${grouped(tasksDone)} of ${grouped(tasksTotal)}`,
    `**Rows:** ${grouped(rows)}`,
    `**Bytes:** ${bytes < 2 ** 24 ? grouped(bytes) : `${grouped(bytes / 2 ** 20)} MB`}`,
    `**Conflicts:** ${conflicts}`,
    ...(etaMs === undefined ? [] : [`**ETA:** ${grouped(etaMs / 1000)} s`]),
  ]
    .map((line) => `- ${line}`)
    .join('\n');
}
