// Checks a requested index against the table, before any work.
import { isDeepStrictEqual } from 'node:util';
import { LanceError, messageOf } from '../../contract/failures.js';
import type { TableWithBases } from '../../lance/bases.js';
import { engineFailure } from '../../lance/engine.js';
import type { Index } from '../../lance/indices.js';
import { columnName } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { readView, type View } from '../../lance/view.js';
import { readPartitions, vectorSettings } from './vector.js';
import { assertSeedable, isSeeded } from './seed.js';
import { createIndex, type Settings } from './settings.js';

/** Keys of LanceDB's description that say how an index is stored, not what it answers. */
const STORAGE_DETAILS = /version|memory|worker/;

/** Has LanceDB define the index on an empty view, so that it refuses a wrong column type or option now. */
export async function describeRequested(
  table: TableWithBases,
  snapshot: Snapshot,
  fieldId: number,
  settings: Settings,
): Promise<object> {
  if (isSeeded(settings.type)) {
    assertSeedable(snapshot, fieldId, settings.type);
    return {};
  }
  const column = columnName(snapshot, fieldId);
  return readView({ table, snapshot }, async (view) => {
    await createIndex(view, column, 'probe', settings).catch((cause: unknown) => {
      const reason = messageOf(engineFailure(cause));
      throw new LanceError('InvalidInput', `A ${settings.type} index cannot be built on ${column}: ${reason}`, {
        cause,
      });
    });
    return settings.type === 'fts' ? description(view) : {};
  });
}

/** How an existing index differs from the requested one, if it does. Vector options that were left out fit any value. */
export async function differenceFrom(
  table: TableWithBases,
  snapshot: Snapshot,
  index: Index,
  requested: { fieldId: number; settings: Settings; description: object },
): Promise<string | undefined> {
  const { type, options } = requested.settings;
  const { segment } = index.segments[0]!;
  if (index.fieldIds[0] !== requested.fieldId) return `is on column ${columnName(snapshot, index.fieldIds[0]!)}`;
  if (index.kind?.type !== type) return `is of type ${index.kind?.type ?? 'unknown'}`;
  let [has, wants]: [object, object] = [{}, {}];
  if (type === 'fts') {
    [has, wants] = [await readView({ table, snapshot, segments: [segment] }, description), requested.description];
  } else if (index.kind.vector) {
    const trained = options.numPartitions !== undefined && segment.files.length > 0;
    const numPartitions = trained ? await readPartitions(table, snapshot, segment) : options.numPartitions;
    const { maxIterations, sampleRate, ...lasting } = options;
    [has, wants] = [
      { ...vectorSettings(segment).options, numPartitions },
      { distanceType: 'l2', ...lasting },
    ];
  }
  const actual = new Map<string, unknown>(Object.entries(has));
  const [key] =
    Object.entries(wants).find(
      ([key, value]) => !STORAGE_DETAILS.test(key) && !isDeepStrictEqual(actual.get(key), value),
    ) ?? [];
  return key && `has ${key} ${JSON.stringify(actual.get(key))}`;
}

async function description({ lance }: View): Promise<object> {
  return ((await lance.listIndices())[0]?.indexDetails ?? {}) as object;
}
