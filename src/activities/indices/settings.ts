import type * as lancedb from '@lancedb/lancedb';
import type { IndexOptions, IndexType } from '../../contract/indices.js';
import { engine } from '../../lance/engine.js';
import type { View } from '../../lance/view.js';

export interface Settings {
  type: IndexType;
  options: IndexOptions;
}

const BUILDERS: Partial<Record<IndexType, keyof typeof lancedb.Index>> = {
  btree: 'btree',
  bitmap: 'bitmap',
  label_list: 'labelList',
  fts: 'fts',
  fm: 'fm',
  ivf_flat: 'ivfFlat',
  ivf_pq: 'ivfPq',
  ivf_rq: 'ivfRq',
  ivf_hnsw_pq: 'hnswPq',
  ivf_hnsw_sq: 'hnswSq',
};

export function isVectorType(type: string): boolean {
  return type.startsWith('ivf_');
}

export async function createIndex(
  { lance }: View,
  column: string,
  name: string,
  { type, options }: Settings,
): Promise<void> {
  const { Index } = await engine();
  const builders = Index as unknown as Record<string, (options: object) => lancedb.Index>;
  await lance.createIndex(column, { name, config: builders[BUILDERS[type]!]!(options) });
}
