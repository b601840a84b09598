import { existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import { ActivityFailure } from '@temporalio/client';
import pLimit from 'p-limit';
import { afterAll, expect, it, vi } from 'vitest';
import { WORKFLOW_TYPES } from '../../dist/contract/names.js';
import { LocalStore } from '../../dist/storage/local.js';
import { proveConditionalPut } from '../../dist/storage/proof.js';
import { startRestCatalog } from '../stores/support/rest.js';
import { useLance } from '../support/harness.js';
import { expectNoStrays, filesOf, versionsOf } from '../support/tables.js';
import { LONG, Random } from './support/random.js';
import { Plot, SABOTAGED, type Call, type Fault } from './support/saboteur.js';
import { BEFORE, PIPELINES, prepare, prepareInCatalog, SCENARIOS, soundRows } from './support/scenarios.js';
import { isManifestPut, WRITES } from './support/store-calls.js';

/** Beside the faults at each put of a manifest. The long mode takes all. */
const SAMPLED_FAULTS = LONG ? Infinity : 8;
/** A run mostly waits for the server's retry timer. */
const RUNS_AT_ONCE = 12;

let catalog;
// Frozen attempts keep their task slots.
const env = useLance(
  async ({ folder }) => {
    catalog = await startRestCatalog({ root: folder, table_version_tracking_enabled: 'true' });
    const rest = { impl: 'rest', properties: { uri: catalog.url } };
    return { maxConcurrentTasks: 100, catalogs: { rest, dir: { impl: 'dir', properties: { root: folder } } } };
  },
  { ...PIPELINES, ...SABOTAGED },
);
afterAll(() => catalog.stop());

const APPEND = SCENARIOS['append in one activity'];

/** A worker proves put-if-absent once for each device, which leaves no later run of a job those calls to strike. */
function prepareUnproven() {
  vi.spyOn(LocalStore.prototype, 'proveConditionalPut').mockImplementation(function (folder) {
    return proveConditionalPut(this, folder);
  });
  return prepare(env, APPEND);
}

const inCatalog = (name: string, catalog: string, scenario, asks: string[]) => ({
  ...scenario,
  name,
  asks,
  setUp: () => prepareInCatalog(env, catalog, scenario),
});

/** The REST catalog also keeps the list of versions. */
const VERSIONED = ['describe', 'version/list', 'version/create'];
/** Its source is missing, which shows after the table has been declared. */
const REFUSED = {
  workflow: 'lanceWrite',
  input: () => ({ mode: 'create', sources: [{ uri: join(env.folder, 'missing.parquet') }] }),
  creates: true,
  refusal: 'InvalidInput',
};
const JOBS = [
  ...Object.entries(SCENARIOS).map(([name, scenario]) => ({ name, ...scenario, setUp: () => prepare(env, scenario) })),
  { ...APPEND, name: 'append to a store that is not proven yet', setUp: prepareUnproven },
  inCatalog('create in a REST catalog', 'rest', SCENARIOS.create, ['declare', ...VERSIONED]),
  inCatalog('overwrite in a REST catalog', 'rest', SCENARIOS.overwrite, VERSIONED),
  inCatalog('create in a directory catalog', 'dir', SCENARIOS.create, ['declare']),
  inCatalog('a refused create in a REST catalog', 'rest', REFUSED, ['declare', 'deregister']),
];

/** A crash after a read leaves what a crash before it does, and so does a lost reply. */
const faultsAt = ({ method }: Call): Fault[] =>
  WRITES.includes(method) ? ['fail', 'lose reply', 'crash before', 'crash', 'freeze', 'fill disk'] : ['fail'];

/** The same for the same call of another run. */
const kindOf = (folder: string, { method, path }: Call) =>
  `${method} ${path.slice(folder.length).replace(/[\w-]*[\da-f]{8}[\w-]*|(?<=\/\d+\.)[\w-]{8}(?=\.json)/g, '*')}`;

/** A user's own activity fails the workflow as it is, with our failure inside. */
const outcomeOf = (handle) =>
  handle.result().catch(({ cause }) => (cause instanceof ActivityFailure ? cause.cause : cause));
const historyOf = (uri: string) => versionsOf(uri).map(({ version, operation }) => `${version} ${operation}`);

/** A result without what differs between two runs: times, sizes, names, and the tries that a commit took. */
const countsOf = (result: unknown) =>
  JSON.parse(JSON.stringify(result, (key, value) => (VARYING.test(key) ? undefined : value)));
const VARYING = /^(durationMs|conflicts|bytes.*|hold|table|uri|.*At)$/;

/** The files of a table's holds. */
const holdsOf = (uri: string) => filesOf(uri).filter((path) => /^(tree|_refs)\//.test(path));

it('has a job for every operation', () => {
  expect(JOBS.map(({ workflow }) => workflow)).toEqual(expect.arrayContaining(Object.values(WORKFLOW_TYPES)));
});

it('leaves no files when the disk is too full for the manifest that a catalog is to list', async () => {
  const { folder, uri, start } = await prepareInCatalog(env, 'rest', SCENARIOS.overwrite);
  const plot = new Plot(folder, 'fill disk', ({ method, path }) => method === 'put' && path.includes('/_versions/'));
  expect((await outcomeOf(await start())).type).toBe('StorageFull');
  await plot.wake();
  expectNoStrays(uri);
});

it.each(JOBS)(
  '$name commits exactly once and leaves a sound table, whichever call goes wrong',
  async ({ name, after = BEFORE, result = {}, creates, refusal, asks = [], setUp }) => {
    const calm = await setUp();
    const { calls } = new Plot(calm.folder);
    const calmResult = await outcomeOf(await calm.start());
    expect([calmResult, calmResult.type]).toMatchObject([result, refusal]);
    expect(calls.map(({ method }) => method)).toEqual(expect.arrayContaining(asks));
    const kinds = calls.map((call) => kindOf(calm.folder, call));
    const cases = calls.flatMap((call, at) => {
      const nth = kinds.slice(0, at).filter((kind) => kind === kinds[at]).length;
      return faultsAt(call).map((fault) => ({ fault, kind: kinds[at], nth, always: isManifestPut(call) }));
    });
    // Each case draws for itself, because calls that overlap come in any order.
    const lot = ({ fault, kind, nth }) => new Random(`${name} ${fault} ${kind} ${nth}`).below(2 ** 32);
    const others = cases.filter(({ always }) => !always).sort((left, right) => lot(left) - lot(right));
    const chosen = [...cases.filter(({ always }) => always), ...others.slice(0, SAMPLED_FAULTS)];

    let struck = 0;
    const problems = await pLimit(RUNS_AT_ONCE).map(chosen, async ({ fault, kind, nth }) => {
      const { folder, source, uri, start } = await setUp();
      let seen = 0;
      const plot = new Plot(folder, fault, (call) => kindOf(folder, call) === kind && seen++ === nth);
      try {
        const outcome = await outcomeOf(await start());
        await plot.wake();
        struck += Number(plot.struck);
        if (refusal) {
          expect([refusal, ...(fault === 'fill disk' ? ['StorageFull'] : [])]).toContain(outcome.type);
          await env.lance.write(SCENARIOS.create.input({ catalog: 'rest', id: [basename(uri, '.lance')] }));
          expect(await soundRows(uri)).toEqual(SCENARIOS.create.after);
        } else if (fault === 'fill disk' && outcome instanceof Error) {
          expect(outcome.message).toMatch(/no space left/);
          expect(await soundRows(uri)).toEqual(creates ? undefined : BEFORE);
          if (creates && source) {
            await env.lance.releaseClone({ table: { uri: source }, target: { uri } });
            expect(holdsOf(source)).toEqual([]);
          }
        } else {
          if (outcome instanceof Error) throw outcome;
          expect(countsOf(outcome)).toEqual(countsOf(calmResult));
          expect(await soundRows(uri)).toEqual(after);
          expect(historyOf(uri)).toEqual(historyOf(calm.uri));
          if (source) expect(holdsOf(source).length).toBe(holdsOf(calm.source).length);
        }
        if (source && source !== uri) expect(await soundRows(source)).toEqual(BEFORE);
        if (existsSync(join(uri, '_versions'))) expectNoStrays(uri);
        return [];
      } catch (error) {
        const found = error.showDiff ? ` Found ${JSON.stringify(error.actual)?.slice(0, 400)}` : '';
        return `${fault} at ${kind} (${nth + 1}): ${error.message}${found}`;
      }
    });
    console.log([`${name}: ${calls.length} calls, ${struck} of ${cases.length} faults`, ...problems.flat()].join('\n'));
    expect(problems.flat()).toEqual([]);
    // Some calls are made only once in a process.
    expect(struck).toBeGreaterThan(chosen.length / 2);
  },
  3_600_000,
);
