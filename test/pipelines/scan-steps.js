import { proxyActivities } from '@temporalio/workflow';
import { scanShards } from 'temporal-lance/steps';

export * from 'temporal-lance/workflows';

const { read } = proxyActivities({ startToCloseTimeout: '1m' });

export function scan(input, options) {
  return scanShards(input, (shard) => read(shard, options));
}
