import { listSome } from '../../contract/failures.js';
import { count } from '../../contract/markdown.js';
import { formatBytes } from '../output.js';
import { JOB_FLAGS, number, reportJob, table, TABLE, type OperationCommand, type Parameter } from '../parameters.js';
import { absolute } from '../settings.js';

const TARGET: Parameter = {
  syntax: '<target>',
  help: 'the clone, named as <table> is; one with a "/" is always a path or URI',
  parse: (word, flags) => (word.includes('/') ? { uri: absolute(word) } : table(word, flags)),
};
const SOURCE: Parameter = { ...TABLE, parse: TARGET.parse };

export const clone: OperationCommand<'clone'> = {
  operation: 'clone',
  help: 'make a table that shares the files of a version of another',
  parameters: [
    SOURCE,
    TARGET,
    { syntax: '--at-version <n>', key: 'version', help: 'clone this version, not the latest', parse: number },
    { syntax: '--tag <tag>', help: 'clone the version with this tag' },
    { syntax: '--no-hold', help: 'write nothing into the source, whose cleanup can then break the clone' },
    ...JOB_FLAGS,
  ],
  report: ({ sourceVersion, hold, ...job }) =>
    job.plan
      ? [`Would clone version ${sourceVersion}.`]
      : reportJob(job, `Cloned version ${sourceVersion}${hold ? `, which the source's branch ${hold} holds` : ''}.`),
};

export const detachClone: OperationCommand<'detachClone'> = {
  operation: 'detachClone',
  help: "copy the source's files into a clone, and release its hold",
  parameters: [TABLE, ...JOB_FLAGS],
  report: ({ bytesCopied, holdsReleased, holdKeptFor, ...job }) => [
    ...reportJob(job, `Copied ${formatBytes(bytesCopied)} and released ${count(holdsReleased, 'hold')}.`),
    ...(holdKeptFor.length > 0 ? [`The hold on the source stays for ${listSome(holdKeptFor)}.`] : []),
  ],
};

export const releaseClone: OperationCommand<'releaseClone'> = {
  operation: 'releaseClone',
  help: 'release the hold of a dropped clone on its source',
  parameters: [SOURCE, TARGET, { syntax: '--force', help: 'even if the clone still reads the source' }, ...JOB_FLAGS],
  report: ({ holdsReleased, plan }) => [`${plan ? 'Would release' : 'Released'} ${count(holdsReleased, 'hold')}.`],
};
