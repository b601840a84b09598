import { metricMeter } from '@temporalio/activity';
import type { Task } from './job/operation.js';

export function countTask(operation: string, { rows, bytes }: Task, milliseconds: number): void {
  const meter = metricMeter.withTags({ operation });
  meter.createCounter('lance_tasks', undefined, 'Tasks finished').add(1);
  meter.createCounter('lance_task_rows', undefined, 'Rows that finished tasks read').add(Math.round(rows));
  meter.createCounter('lance_task_bytes', undefined, 'Bytes that finished tasks read').add(Math.round(bytes));
  meter.createHistogram('lance_task_duration', 'int', 'ms', 'Time that a task worked').record(Math.round(milliseconds));
}

export function countCommit(operation: string, conflicts: number, milliseconds: number): void {
  const meter = metricMeter.withTags({ operation });
  meter.createCounter('lance_commits', undefined, 'Versions committed').add(1);
  meter.createCounter('lance_commit_conflicts', undefined, 'Races for a version that were lost').add(conflicts);
  meter
    .createHistogram('lance_commit_duration', 'int', 'ms', 'Time that a commit took')
    .record(Math.round(milliseconds));
}
