// A user's workflows, for test/steps.test.ts.
import { executeChild, proxyActivities } from '@temporalio/workflow';
import { beginWrite, withWrite } from 'temporal-lance/steps';

export * from 'temporal-lance/workflows';

const { produce } = proxyActivities({ startToCloseTimeout: '1m', retry: { initialInterval: 10, maximumAttempts: 3 } });

export function pipeline(input, parts) {
  return withWrite(input, (target) => Promise.all(parts.map((part) => produce(target, part))));
}

export async function byHand(input, part, ending) {
  const write = await beginWrite(input);
  const receipt = await produce(write.target, part);
  if (ending === 'abort') return write.abort();
  return write.commit({ twice: [receipt, receipt], foreign: ['abc123'], forgotten: undefined }[ending]);
}

export async function children(steps) {
  const results = [];
  for (const [type, input] of steps) results.push(await executeChild(type, { args: [input] }));
  return results;
}
