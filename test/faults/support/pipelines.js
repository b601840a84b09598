// A user's workflows on the steps.
import { proxyActivities } from '@temporalio/workflow';
import { scanShards, withWrite } from 'temporal-lance/steps';

export * from 'temporal-lance/workflows';

const { produce, count } = proxyActivities({ startToCloseTimeout: '1m', retry: { initialInterval: 10 } });

export function stagedWrite({ parts, ...input }) {
  return withWrite(input, (target) => Promise.all(parts.map((part) => produce(target, part))));
}

export function scan(input) {
  return scanShards(input, (shard) => count(shard));
}
