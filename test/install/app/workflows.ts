import { executeChild, proxyActivities } from '@temporalio/workflow';
import type { TableRef } from 'temporal-lance';
import { withWrite } from 'temporal-lance/steps';
import { lanceOverwriteWhere } from 'temporal-lance/workflows';
import type * as activities from './activities.js';

export * from 'temporal-lance/workflows';

const { stageDay } = proxyActivities<typeof activities>({ startToCloseTimeout: '1m' });

export async function loadAndCorrect(table: TableRef): Promise<number> {
  await withWrite({ table, mode: 'create' }, (target) => Promise.all([1, 2, 3].map((day) => stageDay(target, day))));
  const sources = [{ rows: [{ day: 2, note: 'corrected' }] }];
  const { rowsDeleted } = await executeChild(lanceOverwriteWhere, { args: [{ table, predicate: 'day = 2', sources }] });
  return rowsDeleted;
}
