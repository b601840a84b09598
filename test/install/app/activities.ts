import { stageRows, type RowsReceipt, type WriteTarget } from 'temporal-lance';

export function stageDay(target: WriteTarget, day: number): Promise<RowsReceipt> {
  return stageRows(target, [{ day, note: 'loaded' }]);
}
