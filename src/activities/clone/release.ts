import type * as z from 'zod';
import { releaseCloneInput, type ReleaseCloneResult } from '../../contract/clone.js';
import { LanceError, listSome } from '../../contract/failures.js';
import { describeTable } from '../../contract/markdown.js';
import type { Table } from '../../lance/table.js';
import type { Job } from '../job/job.js';
import type { Operation, Task } from '../job/operation.js';
import { dependentsOf } from './dependents.js';
import { holdsFor, readHolds, releaseHold, type Hold } from './holds.js';

type Input = z.output<typeof releaseCloneInput>;

export const releaseClone: Operation<Input, Hold[], Task & { hold: Hold }, null, ReleaseCloneResult> = {
  input: releaseCloneInput,
  identity: ({ target }) => target,
  initialState: () => [],

  async plan(job) {
    const { table, input } = job;
    const clone = await findClone(job);
    const holds = clone
      ? await holdsFor(table.store, input.target, clone.store.uri)
      : (await readHolds(table.store)).filter(({ ref }) => ref === describeTable(input.target));
    for (const hold of holds) await assertUnneeded(job, clone, hold);
    const tasks = holds.map((hold) => ({ label: `release ${hold.name}`, rows: 0, bytes: 0, hold }));
    return tasks.length > 0 ? { activity: 'releasing holds', tasks, state: holds } : { state: holds };
  },

  async run(job, { hold }) {
    await job.assertCurrent();
    // A clone of the same version that was made since the plan has a hold of the same name.
    await assertUnneeded(job, await findClone(job), hold);
    await releaseHold(job.table.store, hold);
    return null;
  },

  commit: (_, { state }) => Promise.resolve({ state, more: false }),
  result: ({ length }, { dryRun }) => ({ holdsReleased: length, changed: !dryRun && length > 0 }),
};

async function assertUnneeded({ table, input }: Job<Input>, clone: Table | undefined, hold: Hold): Promise<void> {
  if (input.force) return;
  // A table that has left its catalog may live on under another name.
  const dependents = await dependentsOf(clone ?? { store: await table.openBase(hold.uri) }, table.store, [hold]);
  if (dependents.length === 0) return;
  throw new LanceError(
    'InvalidInput',
    `The clone ${hold.uri} still reads files of ${table.store.uri}, or its hold is in use: ${listSome(dependents)}. Detach or drop the clone and remove what uses the hold, or set force.`,
  );
}

function findClone({ resolver, input }: Job<Input>): Promise<Table | undefined> {
  return resolver.table(input.target, { fresh: true }).catch((error: unknown) => {
    if (error instanceof LanceError && error.type === 'TableNotFound') return undefined;
    throw error;
  });
}
