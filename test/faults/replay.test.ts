import { readdirSync, readFileSync } from 'node:fs';
import { historyFromJSON } from '@temporalio/common/proto-utils';
import { Worker } from '@temporalio/worker';
import * as workflows from 'temporal-lance/workflows';
import { expect, it } from 'vitest';
import '../support/harness.js';
import { PIPELINES } from './support/scenarios.js';

const folder = new URL('../histories/', import.meta.url);
const histories = readdirSync(folder)
  .filter((name) => name.endsWith('.json'))
  .map((name) => ({
    workflowId: name.replace(/-\d+\.json$/, ''),
    history: historyFromJSON(JSON.parse(readFileSync(new URL(name, folder), 'utf8'))),
  }));

it('replays the checked-in history of every workflow', async () => {
  const types = histories.map(({ history }) => history.events[0].workflowExecutionStartedEventAttributes.workflowType);
  expect(types.map(({ name }) => name)).toEqual(expect.arrayContaining(Object.keys(workflows)));

  const outcomes = [];
  for await (const { workflowId, error } of Worker.runReplayHistories(PIPELINES, histories)) {
    outcomes.push(error ? `${workflowId}: ${error.message}` : 'replayed');
  }
  expect(outcomes).toEqual(histories.map(() => 'replayed'));
});
