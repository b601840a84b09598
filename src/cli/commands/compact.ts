import { listSome } from '../../contract/failures.js';
import { count } from '../../contract/markdown.js';
import { formatBytes } from '../output.js';
import { JOB_FLAGS, number, reportJob, TABLE, type OperationCommand } from '../parameters.js';

export const compact: OperationCommand<'compact'> = {
  operation: 'compact',
  help: 'merge small fragments and drop deleted rows, keeping indices whole',
  parameters: [
    TABLE,
    { syntax: '--target-rows <n>', help: 'the most rows in a rewritten fragment', parse: number },
    { syntax: '--target-bytes <size>', help: 'the most bytes in a rewritten fragment, such as 512MB' },
    { syntax: '--deletion-threshold <share>', help: 'rewrite a fragment with more deleted than this', parse: number },
    { syntax: '--max-fragments <n>', help: 'stop after rewriting this many fragments', parse: number },
    { syntax: '--max-bytes <size>', help: 'stop after rewriting this many bytes' },
    { syntax: '--tiered', help: 'merge only fragments of similar size' },
    { syntax: '--defer-index-remap', help: 'leave indices to a later drain; nothing else may compact until then' },
    { syntax: '--groups-per-commit <n>', help: 'groups of fragments in one commit', parse: number },
    ...JOB_FLAGS,
  ],
  report: ({ fragmentsRemoved, fragmentsAdded, rowsRewritten, bytesWritten, heldBackBy, ...job }) => [
    ...reportJob(
      job,
      `Rewrote ${count(fragmentsRemoved, 'fragment')} as ${fragmentsAdded}: ` +
        `${count(rowsRewritten, 'row')}, ${formatBytes(bytesWritten)}.`,
    ),
    ...(heldBackBy.length > 0
      ? [`Fragments under indices of an unknown type were left: ${listSome(heldBackBy)}.`]
      : []),
  ],
};
