import { existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import pLimit from 'p-limit';
import { afterAll, expect, it } from 'vitest';
import { startRestCatalog } from '../stores/support/rest.js';
import { useLance } from '../support/harness.js';
import { expectNoStrays, versionsOf } from '../support/tables.js';
import { LONG, Random } from './support/random.js';
import { Plot, SABOTAGED, type Call, type Fault } from './support/saboteur.js';
import { BEFORE, PIPELINES, prepare, SCENARIOS, soundRows } from './support/scenarios.js';
import { isManifestPut, WRITES } from './support/store-calls.js';

/** Beside the faults at each put of a manifest. The long mode takes all. */
const SAMPLED_FAULTS = LONG ? Infinity : 8;

let catalog;
// Frozen attempts keep their task slots.
const env = useLance(
  async ({ folder }) => {
    catalog = await startRestCatalog({ root: folder, table_version_tracking_enabled: 'true' });
    return { maxConcurrentTasks: 100, catalogs: { rest: { impl: 'rest', properties: { uri: catalog.url } } } };
  },
  { ...PIPELINES, ...SABOTAGED },
);
afterAll(() => catalog.stop());

/** A create through a catalog that also keeps the list of versions. */
async function prepareInCatalog() {
  const uri = env.newUri();
  const args = [SCENARIOS.create.input({ catalog: 'rest', id: [basename(uri, '.lance')] })];
  const options = { workflowId: crypto.randomUUID(), taskQueue: env.taskQueue, args };
  return { folder: uri, source: undefined, uri, start: () => env.client.workflow.start('lanceWrite', options) };
}

const JOBS = [
  ...Object.entries(SCENARIOS).map(([name, scenario]) => ({ name, ...scenario, setUp: () => prepare(env, scenario) })),
  { name: 'create in a catalog', ...SCENARIOS.create, setUp: prepareInCatalog },
];

/** A crash after a read leaves what a crash before it does, and so does a lost reply. */
const faultsAt = ({ method }: Call): Fault[] =>
  WRITES.includes(method) ? ['fail', 'lose reply', 'crash before', 'crash', 'freeze', 'fill disk'] : ['fail'];

/** The same for the same call of another run. */
const kindOf = (folder: string, { method, path }: Call) =>
  `${method} ${path.slice(folder.length).replace(/[\w-]*[\da-f]{8}[\w-]*|(?<=\/\d+\.)[\w-]{8}(?=\.json)/g, '*')}`;

const historyOf = (uri: string) => versionsOf(uri).map(({ version, operation }) => `${version} ${operation}`);

it.each(JOBS)(
  '$name commits exactly once and leaves a sound table, whichever call goes wrong',
  async ({ name, after = BEFORE, result = {}, creates, setUp }) => {
    const calm = await setUp();
    const { calls } = new Plot(calm.folder);
    await (await calm.start()).result();
    const kinds = calls.map((call) => kindOf(calm.folder, call));
    const cases = calls.flatMap((call, at) => {
      const nth = kinds.slice(0, at).filter((kind) => kind === kinds[at]).length;
      return faultsAt(call).map((fault) => ({ fault, kind: kinds[at], nth, always: isManifestPut(call) }));
    });
    const others = cases.filter(({ always }) => !always);
    const chosen = [...cases.filter(({ always }) => always), ...new Random(name).sample(others, SAMPLED_FAULTS)];

    let struck = 0;
    const problems = await pLimit(3).map(chosen, async ({ fault, kind, nth }) => {
      const { folder, source, uri, start } = await setUp();
      let seen = 0;
      const plot = new Plot(folder, fault, (call) => kindOf(folder, call) === kind && seen++ === nth);
      try {
        const outcome = await (await start()).result().catch(({ cause }) => cause);
        await plot.wake();
        struck += Number(plot.struck);
        if (fault === 'fill disk' && outcome instanceof Error) {
          expect(outcome.message).toMatch(/no space left/);
          expect(await soundRows(uri)).toEqual(creates ? undefined : BEFORE);
        } else {
          if (outcome instanceof Error) throw outcome;
          expect(outcome).toMatchObject(result);
          expect(await soundRows(uri)).toEqual(after);
          expect(historyOf(uri)).toEqual(historyOf(calm.uri));
        }
        if (creates && source) expect(await soundRows(source)).toEqual(BEFORE);
        if (existsSync(join(uri, '_versions'))) expectNoStrays(uri);
        return [];
      } catch (error) {
        return `${fault} at ${kind} (${nth + 1}): ${error.message}`;
      }
    });
    console.log(`${name}: ${calls.length} calls, ${struck} of ${cases.length} faults`);
    expect(problems.flat()).toEqual([]);
    // Some calls are made only once in a process.
    expect(struck).toBeGreaterThan(chosen.length / 2);
  },
  3_600_000,
);
