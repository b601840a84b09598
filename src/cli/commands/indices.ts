import { INDEX_TYPES, type IndexReport } from '../../contract/indices.js';
import { count } from '../../contract/markdown.js';
import { JOB_FLAGS, number, pair, reportJob, TABLE, type OperationCommand, type Parameter } from '../parameters.js';

const SEGMENT_ROWS: Parameter = { syntax: '--segment-rows <n>', help: 'the most rows in a segment', parse: number };

export const createIndex: OperationCommand<'createIndex'> = {
  operation: 'createIndex',
  help: 'build an index as segments',
  parameters: [
    TABLE,
    { syntax: '--column <name>', help: 'the column to index', required: true },
    { syntax: '--type <type>', help: INDEX_TYPES.join(', '), required: true },
    { syntax: '--name <name>', help: 'the name of the index (default: <column>_idx)' },
    {
      syntax: '--option <name=value...>',
      key: 'options',
      help: "LanceDB's index options, such as distanceType=cosine",
      parse: indexOption,
      combine: Object.fromEntries,
    },
    { syntax: '--replace', help: 'build anew even if an index has this name' },
    { syntax: '--fragment <id...>', key: 'fragmentIds', help: 'index only these fragments', parse: number },
    SEGMENT_ROWS,
    ...JOB_FLAGS,
  ],
  report: ({ name, segmentsBuilt, rowsIndexed, ...job }) =>
    reportJob(job, `Built ${name}: ${count(segmentsBuilt, 'segment')} over ${count(rowsIndexed, 'row')}.`),
};

export const optimizeIndices: OperationCommand<'optimizeIndices'> = {
  operation: 'optimizeIndices',
  help: 'index new rows and merge small segments',
  parameters: [
    TABLE,
    { syntax: '--index <name...>', key: 'indices', help: 'the indices to optimize (default: all)' },
    { syntax: '--merge <n>', key: 'numIndicesToMerge', help: 'merge this many of the newest segments', parse: number },
    SEGMENT_ROWS,
    ...JOB_FLAGS,
  ],
  report: ({ indices, ...job }) => [
    ...reportJob(job, ...indices.filter(({ skipped }) => !skipped).map(describeIndex)),
    ...indices.filter(({ skipped }) => skipped).map(({ name, skipped }) => `${name}: skipped, ${skipped}`),
  ],
};

/** A value is JSON where it reads as JSON, and otherwise text. */
function indexOption(word: string): [string, unknown] {
  const [name, text] = pair(word);
  try {
    return [name, JSON.parse(text)];
  } catch {
    return [name, text];
  }
}

function describeIndex({ name, segmentsBefore, segmentsAfter, fragmentsBefore, fragmentsAfter }: IndexReport): string {
  return `${name}: ${segmentsBefore} → ${count(segmentsAfter, 'segment')}, ${fragmentsBefore} → ${count(fragmentsAfter, 'fragment')} covered.`;
}
