// Jobs that are cancelled, terminated or reset, and attempts that outlive them.
import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { CancelledFailure } from '@temporalio/client';
import { describe, expect, it } from 'vitest';
import { LanceError } from '../../dist/contract/failures.js';
import { untilActivityCancelled, useLance } from '../support/harness.js';
import {
  expectNoStrays,
  filesOf,
  latestOf,
  open,
  operationsSince,
  rewriteLatest,
  rows,
  versionsOf,
} from '../support/tables.js';
import { LONG, Random } from './support/random.js';
import { Plot, SABOTAGED, type Call } from './support/saboteur.js';
import { BEFORE, PIPELINES, prepare, SCENARIOS, soundRows } from './support/scenarios.js';
import { isManifestPut, WRITES } from './support/store-calls.js';

const env = useLance({ maxConcurrentTasks: 100 }, { ...PIPELINES, ...SABOTAGED });
const APPEND = SCENARIOS['append in one activity'];
const putOf = (name: RegExp) => (call: Call) => call.method.startsWith('put') && name.test(call.path);
const cancel = ({ handle }) => handle.cancel().then(() => untilActivityCancelled(handle));
const outcomeOf = (handle) => handle.result().catch((error) => error.cause ?? error);

/** Starts the job, and runs `meanwhile` once its attempt has gone silent at the call. */
async function interrupted(scenario, fault, isTarget, meanwhile: (job) => unknown) {
  const job = await prepare(env, scenario);
  const plot = new Plot(job.folder, fault, isTarget);
  const started = job.start();
  plot.meanwhile = async () => meanwhile({ ...job, handle: await started });
  return { ...job, plot, handle: await started };
}

describe('a job that ends badly says what became of its commit', () => {
  it('names the version when it is cancelled after an attempt committed and died', async () => {
    const { uri, handle } = await interrupted(APPEND, 'crash', isManifestPut, cancel);
    expect(await outcomeOf(handle)).toMatchObject({
      type: 'PartlyFailed',
      message: expect.stringContaining('committed version 8'),
    });
    expect(await soundRows(uri)).toEqual(APPEND.after);
    expectNoStrays(uri);
  });

  it('cannot tell while an attempt is frozen before its put, and leaves it its files', async () => {
    const { uri, handle, plot } = await interrupted(APPEND, 'freeze', isManifestPut, cancel);
    expect((await outcomeOf(handle)).type).toBe('OutcomeUnknown');
    await plot.wake();
    expect(await soundRows(uri)).toEqual(APPEND.after);
  });

  it('is cancelled, and removes the files of a dead attempt, once another writer has taken that version', async () => {
    const { uri, handle } = await interrupted(APPEND, 'crash before', isManifestPut, async (job) => {
      await (await open(job.uri)).delete('id = 0');
      await cancel(job);
    });
    expect(await outcomeOf(handle)).toBeInstanceOf(CancelledFailure);
    expect(await soundRows(uri)).toEqual(BEFORE.slice(1));
    expectNoStrays(uri);
  });

  it.each([APPEND, SCENARIOS.overwriteWhere])(
    'does not pass for failed when its retry refuses the table',
    async (job) => {
      const { handle } = await interrupted(job, 'crash', isManifestPut, ({ uri }) =>
        rewriteLatest(uri, (snapshot) => snapshot.with({ manifest: { writerFlags: 1n << 15n } })),
      );
      const { versionAfter, message } = await outcomeOf(handle);
      expect(versionAfter ?? Number(/committed version (\d+)/.exec(message)?.[1])).toBe(8);
    },
  );

  it('cannot tell when the store shuts it out after an attempt died', async () => {
    const { handle } = await interrupted(APPEND, 'crash', isManifestPut, ({ folder }) => {
      new Plot(folder).around = () => Promise.reject(new LanceError('PermissionDenied', '403'));
    });
    expect(await outcomeOf(handle)).toMatchObject({ type: 'OutcomeUnknown', message: expect.stringContaining('403') });
  });
});

it('deletes the files of the versions that a cleanup has removed, also when the disk fills between the two', async () => {
  const { uri, handle } = await interrupted(SCENARIOS.cleanup, 'fill disk', putOf(/round-1\.json/), () => {});
  expect((await outcomeOf(handle)).type).toBe('StorageFull');
  expect([versionsOf(uri).length, await soundRows(uri)]).toEqual([1, BEFORE]);
  expectNoStrays(uri);
});

describe("a clone's hold", () => {
  const atEntry = ({ method, path }: Call) => WRITES.includes(method) && path.includes('/_refs/branches/');

  it('counts as released when the attempt that released it died', async () => {
    const { handle } = await interrupted(SCENARIOS.detachClone, 'crash', atEntry, () => {});
    expect(await handle.result()).toMatchObject({ holdsReleased: 1 });
  });

  it('can be released when the clone failed halfway through placing it', async () => {
    const { source, uri, handle, plot } = await interrupted(SCENARIOS.clone, 'fill disk', atEntry, () => {});
    expect((await outcomeOf(handle)).type).toBe('StorageFull');
    await plot.wake();
    const released = await env.lance.releaseClone({ table: { uri: source }, target: { uri } });
    expect([released.holdsReleased, existsSync(join(source, 'tree'))]).toEqual([1, false]);
  });
});

describe('an attempt that wakes after its job has ended', () => {
  it('does not delete rows that came after a job that found none', async () => {
    const scenario = { workflow: 'lanceOverwriteWhere', input: () => ({ predicate: 'day = 77' }) };
    const { uri, handle, plot } = await interrupted(scenario, 'freeze', putOf(/job\.json/), () => {});
    expect(await handle.result()).toMatchObject({ changed: false });
    await (await open(uri)).add(rows(100, 1, { day: 77 }));
    await plot.wake();
    expect(await soundRows(uri)).toEqual([...BEFORE, ...rows(100, 1, { day: 77 })]);
    expectNoStrays(uri);
  });

  it.each(['cleanup', 'releaseClone'])('deletes nothing for a %s that was cancelled', async (name) => {
    const { folder, handle, plot } = await interrupted(SCENARIOS[name], 'freeze', putOf(/job\.json/), cancel);
    expect(await outcomeOf(handle)).toBeInstanceOf(CancelledFailure);
    const stored = () => filesOf(folder).filter((path) => !path.includes('_staging'));
    const before = stored();
    await plot.wake();
    expect(stored()).toEqual(before);
  });

  it("leaves its retry's files alone when its put goes into the name that a cleanup has freed", async () => {
    const { uri, handle, plot } = await interrupted(SCENARIOS.overwriteWhere, 'freeze', isManifestPut, () => {});
    plot.beforeCall = async (call) => {
      if (!PHASES.finishing(call)) return;
      await (await open(uri)).delete('id = 0');
      rmSync(join(uri, '_versions', versionsOf(uri).at(-2).name));
      await plot.wake();
    };
    expect(await handle.result()).toMatchObject({ versionAfter: 8 });
    expect(operationsSince(uri, 7)).toEqual(['delete']);
    expect(await soundRows(uri)).toEqual(SCENARIOS.overwriteWhere.after.slice(1));
  });
});

const PHASES = {
  planning: putOf(/round-0\.json/),
  running: putOf(/task-0-0\.json/),
  'before its put': isManifestPut,
  finishing: ({ method, path }: Call) => method === 'delete' && path.endsWith('job.json'),
};

const ENDINGS = {
  cancelled: (handle) => handle.cancel(),
  terminated: (handle) => handle.terminate(),
  /** To its last workflow task, so that the activity in flight runs again in a new run. */
  async reset(handle) {
    const { events } = await handle.fetchHistory();
    await env.client.workflowService.resetWorkflowExecution({
      namespace: 'default',
      workflowExecution: { workflowId: handle.workflowId },
      workflowTaskFinishEventId: events.findLast((each) => each.workflowTaskCompletedEventAttributes).eventId,
      requestId: crypto.randomUUID(),
    });
  },
};

const JOBS = ['overwrite', 'overwriteWhere', 'compact, with new segments', 'createIndex', 'mergeColumns'];

describe.each(Object.keys(ENDINGS))('a job that is %s', (ending) => {
  it.each(Object.keys(PHASES))('while %s leaves a sound table, which a cleanup tidies', async (phase) => {
    for (const name of new Random(`${ending} ${phase}`).sample(JOBS, LONG ? JOBS.length : 2)) {
      // A reset to before the first activity starts a new job, which only a key keeps from writing again.
      const key = ending === 'reset' && { idempotencyKey: 'k' };
      const scenario = { ...SCENARIOS[name], input: (made) => ({ ...SCENARIOS[name].input(made), ...key }) };
      const { after = BEFORE } = scenario;
      let ended;
      const done = new Promise((resolve) => (ended = resolve));
      const { uri, handle, plot } = await interrupted(scenario, 'freeze', PHASES[phase], (job) =>
        ENDINGS[ending](job.handle).then(ended),
      );
      await done;
      const outcome = await outcomeOf(env.client.workflow.getHandle(handle.workflowId));
      await plot.wake();
      await plot.drain();
      const mayHaveLanded = phase === 'finishing' || phase === 'before its put';
      const possible = !(outcome instanceof Error) ? [after] : mayHaveLanded ? [BEFORE, after] : [BEFORE];
      const found = await soundRows(uri);
      expect(outcome instanceof CancelledFailure ? [BEFORE] : possible, `${name}: ${outcome.message}`).toContainEqual(
        found,
      );
      const { version } = latestOf(uri);
      await env.lance.cleanup({ table: { uri } });
      expect([latestOf(uri).version, await soundRows(uri), existsSync(join(uri, '_staging'))], name).toEqual([
        version,
        found,
        false,
      ]);
    }
  });
});
