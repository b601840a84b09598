import { setTimeout as sleep } from 'node:timers/promises';
import type { LanceJob } from '../client/index.js';
import { count, oneLine } from '../contract/markdown.js';
import type { JobProgress } from '../contract/names.js';
import { formatBytes, formatDuration, note } from './output.js';

const BAR_WIDTH = 20;

/** Waits for the job's result. Meanwhile stderr shows a bar on a terminal, and plain lines elsewhere. */
export async function resultWithProgress<Result>(job: LanceJob<Result>): Promise<Result> {
  const done = new AbortController();
  watch(job, done.signal).catch(() => {});
  try {
    return await job.result();
  } finally {
    done.abort();
    if (process.stderr.isTTY) process.stderr.write('\r\x1b[K');
  }
}

export function describeProgress(progress: JobProgress): string {
  const { phase, activity, round, tasksDone, tasksTotal, rows, bytes, conflicts, etaMs } = progress;
  return [
    phase === 'running' && activity ? activity : phase,
    tasksTotal > 0 && `${tasksDone}/${count(tasksTotal, 'task')}`,
    rows > 0 && count(rows, 'row'),
    bytes > 0 && formatBytes(bytes),
    round > 1 && `round ${round}`,
    conflicts > 0 && count(conflicts, 'conflict'),
    phase === 'running' && etaMs && `${formatDuration(etaMs)} left`,
  ]
    .filter(Boolean)
    .join(', ');
}

async function watch(job: LanceJob, signal: AbortSignal): Promise<void> {
  const terminal = process.stderr.isTTY;
  const began = performance.now();
  let [shown, lastFailure] = ['', ''];
  for (;;) {
    // A log gets fewer lines the longer the job runs.
    await sleep(terminal ? 250 : Math.min(500 + (performance.now() - began) / 4, 30_000), undefined, { signal });
    const status = await job.status().catch(() => undefined);
    signal.throwIfAborted();
    if (status && status.state !== 'running') return;
    const { progress, retrying = [] } = status ?? {};
    // A wrong endpoint is retried for minutes, and must not look like work.
    const [retry] = retrying;
    const failure = retry?.replace(/^attempt \d+: /, '');
    if (failure && failure !== lastFailure) note(`Retrying, ${retry}`);
    lastFailure = failure ?? lastFailure;
    const line = progress ? describeProgress(progress) : 'waiting for a worker to answer';
    if (terminal) draw(progress, line);
    else if (line !== shown) note(line);
    shown = line;
  }
}

function draw(progress: JobProgress | undefined, text: string): void {
  const filled = progress?.tasksTotal
    ? Math.round(BAR_WIDTH * Math.min(1, progress.tasksDone / progress.tasksTotal))
    : 0;
  const line = `${'█'.repeat(filled).padEnd(BAR_WIDTH, '░')} ${oneLine(text)}`;
  process.stderr.write(`\r${line.slice(0, (process.stderr.columns || 80) - 1)}\x1b[K`);
}
