import { InvalidArgumentError } from 'commander';
import { count } from '../../contract/markdown.js';
import { formatBytes } from '../output.js';
import { JOB_FLAGS, number, pair, reportJob, SOURCE_FLAGS, TABLE, type OperationCommand } from '../parameters.js';

export const mergeColumns: OperationCommand<'mergeColumns'> = {
  operation: 'mergeColumns',
  help: 'add or backfill columns from SQL, a join or a function, in one commit',
  parameters: [
    TABLE,
    { syntax: '--set <name=sql...>', key: 'columns', help: 'a column and its SQL', parse: pair, combine: byName },
    ...SOURCE_FLAGS,
    { syntax: '--on <column>', help: 'the key that joins the sources to the table' },
    { syntax: '--function <name>', help: "a name under `functions` in the worker's config" },
    { syntax: '--function-task-queue <name>', help: 'the task queue of the workers that run the function' },
    { syntax: '--max-calls-per-second <n>', help: 'a limit on the function, over all workers', parse: number },
    {
      syntax: '--if-exists <mode>',
      help: 'for columns that the table has: error, fill-nulls or recompute',
      parse: (word) => (word === 'fill-nulls' ? 'fillNulls' : word),
    },
    { syntax: '--where <sql>', key: 'filter', help: 'only rows that match get values' },
    ...JOB_FLAGS,
  ],
  report: ({ columns, rowsWritten, fragmentsWritten, bytesWritten, rowsSkipped, ...result }) =>
    reportJob(
      result,
      `Wrote ${columns.join(', ')} for ${count(rowsWritten, 'row')} in ${count(fragmentsWritten, 'fragment')} (${formatBytes(bytesWritten)}).`,
      ...(rowsSkipped > 0
        ? [`Skipped ${count(rowsSkipped, 'row')} appended at the end; use --if-exists fill-nulls.`]
        : []),
    ),
};

function byName(pairs: [string, string][]): Record<string, string> {
  const [twice] = pairs.find(([name], at) => pairs.findIndex(([other]) => other === name) < at) ?? [];
  if (twice !== undefined) throw new InvalidArgumentError(`"${twice}" is set twice`);
  return Object.fromEntries(pairs);
}
