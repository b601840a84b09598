import { count } from '../../contract/markdown.js';
import type { WriteResult } from '../../contract/write.js';
import { formatBytes } from '../output.js';
import {
  JOB_FLAGS,
  number,
  reportJob,
  SOURCE_FLAGS,
  TABLE,
  type OperationCommand,
  type Parameter,
} from '../parameters.js';

const SIZE_FLAGS: Parameter[] = [
  { syntax: '--rows-per-fragment <n>', help: 'the most rows in a new fragment', parse: number },
  { syntax: '--bytes-per-fragment <size>', help: 'the most Arrow data in a new fragment, such as 64MB' },
];

export const write: OperationCommand<'write'> = {
  operation: 'write',
  help: 'load files or tables into a table, in one commit',
  parameters: [
    TABLE,
    ...SOURCE_FLAGS,
    { syntax: '--mode <mode>', help: 'create, append or overwrite', default: 'create' },
    { syntax: '--replace-schema', help: "with overwrite, take the sources' types for existing columns too" },
    { syntax: '--stable-row-ids', help: 'give a new table row ids that survive compaction' },
    ...SIZE_FLAGS,
    ...JOB_FLAGS,
  ],
  report: (result) => reportJob(result, written(result)),
};

export const overwriteWhere: OperationCommand<'overwriteWhere'> = {
  operation: 'overwriteWhere',
  help: 'replace the rows that match a predicate, in one commit',
  parameters: [
    TABLE,
    { syntax: '--where <sql>', key: 'predicate', help: 'selects the rows to replace', required: true },
    ...SOURCE_FLAGS,
    { syntax: '--no-validate-predicate', help: 'accept new rows that do not match the predicate' },
    { syntax: '--read-version <n>', help: 'fail if matching rows changed after this version', parse: number },
    ...SIZE_FLAGS,
    ...JOB_FLAGS,
  ],
  report: (result) => reportJob(result, `Deleted ${count(result.rowsDeleted, 'row')}.`, written(result)),
};

function written({ rowsWritten, fragmentsWritten, bytesWritten }: WriteResult): string {
  return `Wrote ${count(rowsWritten, 'row')} in ${count(fragmentsWritten, 'fragment')} (${formatBytes(bytesWritten)}).`;
}
