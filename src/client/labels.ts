// How a job shows in the Temporal UI and in lists.
import { randomBytes } from 'node:crypto';
import type { SearchAttributePair } from '@temporalio/common';
import { codeSpan, shorten } from '../contract/markdown.js';
import { commandName, SEARCH_ATTRIBUTES, TABLE_MEMO, type OperationName } from '../contract/names.js';
import { refusalOf } from './failures.js';
import { describeSubject, placesOf, type Subject } from './subject.js';

const MAX_SUMMARY_BYTES = 200;

export interface Labels {
  staticSummary: string;
  memo: Record<string, string>;
  typedSearchAttributes?: SearchAttributePair[];
}

export class Labeller {
  private searchable = true;

  /** Calls `submit` with a job's labels, and again without search attributes if the namespace lacks them. */
  async labelled<Result>(
    operation: OperationName,
    input: Subject,
    submit: (labels: Labels) => Promise<Result>,
  ): Promise<Result> {
    const subject = describeSubject(input);
    const labels = { staticSummary: summaryOf(operation, input), memo: { [TABLE_MEMO]: subject } };
    if (this.searchable) {
      const typedSearchAttributes = [
        keyword(SEARCH_ATTRIBUTES.operation, operation),
        keyword(SEARCH_ATTRIBUTES.table, shorten(subject, 255)),
      ];
      try {
        return await submit({ ...labels, typedSearchAttributes });
      } catch (error) {
        const refusal = refusalOf(error);
        if (refusal?.type !== 'InvalidInput' || !/search ?attribute/i.test(refusal.reason)) throw error;
        this.searchable = false;
      }
    }
    return submit(labels);
  }
}

/** Such as `lance-compact-events-5f3a9c01d2e4`. Never the same twice: a table's own ledger recognises repeats. */
export function workflowIdOf(operation: OperationName, input: Subject): string {
  const lastName =
    placesOf(input)[0]
      ?.split(/[/\\:]/)
      .findLast(Boolean) ?? '';
  const table = lastName.replace(/\.lance$/, '').replace(/[^\w.]+/g, '-');
  return ['lance', commandName(operation), table.slice(-48), randomBytes(6).toString('hex')]
    .join('-')
    .replace(/-{2,}/g, '-');
}

function summaryOf(operation: OperationName, input: Subject): string {
  const subject = describeSubject(input);
  for (let most = 160; ; most -= 10) {
    const summary = `${commandName(operation)} ${codeSpan(shorten(subject, most))}${input.dryRun ? ', dry run' : ''}`;
    if (Buffer.byteLength(summary) <= MAX_SUMMARY_BYTES) return summary;
  }
}

function keyword(name: string, value: string): SearchAttributePair {
  return { key: { name, type: 'KEYWORD' }, value };
}
