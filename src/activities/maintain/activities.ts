import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import type { Resolver } from '../../catalog/resolver.js';
import { LanceError } from '../../contract/failures.js';
import { maintainInput, type MaintainActivities, type TablePage } from '../../contract/maintain.js';
import { KB, parseInput, type TableRef } from '../../contract/values.js';
import { assertSupported } from '../../lance/support.js';
import { requireLatest } from '../../lance/versions.js';
import type { Store } from '../../storage/store.js';
import { guarded } from '../guard.js';
import { openTable } from '../job/jobs.js';
import { DEFAULT_POLICY, planSteps } from './assess.js';

/** Below the payload size at which Temporal warns. */
const PAGE_BYTES = 200 * KB;

export function maintainActivities(resolver: Resolver): MaintainActivities {
  return {
    'lance.settings': guarded(resolver, (input) => {
      const { table: _one, tables: _many, ...settings } = parseInput(maintainInput, input, 'input of maintain');
      return Promise.resolve(settings);
    }),

    'lance.tables': guarded(resolver, async ({ under, from: { place, skip } }): Promise<TablePage> => {
      const scope = under[place]!;
      const tables: TableRef[] = [];
      const next = place + 1 < under.length ? { place: place + 1, skip: 0 } : undefined;
      let [seen, bytes] = [0, 0];
      try {
        if ('folder' in scope) assertExists(await resolver.store(scope.folder));
        for await (const table of resolver.tables(scope)) {
          if (bytes > PAGE_BYTES) return { tables, next: { place, skip: seen } };
          if (seen++ < skip) continue;
          tables.push(table);
          bytes += JSON.stringify(table).length;
        }
        return { tables, next };
      } catch (error) {
        if (!(error instanceof LanceError) || error.retryable) throw error;
        return { tables, next, error: { type: error.type, message: resolver.redact(error.message) } };
      }
    }),

    'lance.assess': guarded(resolver, async ({ table: ref, policy = DEFAULT_POLICY }) => {
      const table = await openTable(resolver, ref, { fresh: true });
      const { uri } = table.store;
      const { snapshot } = await requireLatest(table);
      assertSupported(snapshot, uri);
      const name = uri
        .slice(uri.lastIndexOf('/') + 1)
        .replace(/\.lance$/, '')
        .replace(/[^\w.]+/g, '-');
      const key = `${name.slice(-40)}-${createHash('sha256').update(uri).digest('hex').slice(0, 16)}`;
      return { key, version: snapshot.version, steps: await planSteps(table, snapshot, policy) };
    }),
  };
}

/** An empty folder is no error, but a misspelled one would pass for healthy on every run. */
function assertExists({ local, uri }: Store): void {
  if (!local || existsSync(uri)) return;
  throw new LanceError('TableNotFound', `There is no folder ${uri}. A local path must be visible to every worker.`);
}
