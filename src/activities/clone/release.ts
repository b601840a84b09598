import type * as z from 'zod';
import { releaseCloneInput, type ReleaseCloneResult } from '../../contract/clone.js';
import { LanceError, listSome } from '../../contract/failures.js';
import { describeTable } from '../../contract/markdown.js';
import type { Table } from '../../lance/table.js';
import type { Job } from '../job/job.js';
import type { Operation, Task } from '../job/operation.js';
import { holdsFor, readersOf, readHolds, releaseHold, type Hold } from './holds.js';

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
    for (const { uri } of input.force ? [] : holds) {
      // A table that has left its catalog may live on under another name.
      const readers = await readersOf(clone ?? { store: await table.openBase(uri) }, table.store);
      if (readers.length === 0) continue;
      throw new LanceError(
        'InvalidInput',
        `The clone ${uri} still reads files of ${table.store.uri}, in ${listSome(readers)}. Detach or drop it first, or set force.`,
      );
    }
    const tasks = holds.map((hold) => ({ label: `release ${hold.name}`, rows: 0, bytes: 0, hold }));
    return tasks.length > 0 ? { activity: 'releasing holds', tasks, state: holds } : { state: holds };
  },

  async run(job, { hold }) {
    await job.assertCurrent();
    await releaseHold(job.table.store, hold);
    return null;
  },

  commit: (_, { state }) => Promise.resolve({ state, more: false }),
  result: ({ length }, { dryRun }) => ({ holdsReleased: length, changed: !dryRun && length > 0 }),
};

function findClone({ resolver, input }: Job<Input>): Promise<Table | undefined> {
  return resolver.table(input.target, { fresh: true }).catch((error: unknown) => {
    if (error instanceof LanceError && error.type === 'TableNotFound') return undefined;
    throw error;
  });
}
