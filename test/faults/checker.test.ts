// A checker that cannot fail shows nothing. Each rule is broken in a copy of the built package, and has to be caught.
import { cpSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { LanceClient } from 'temporal-lance/client';
import { expect, inject, it } from 'vitest';
import { BUNDLE, useLance } from '../support/harness.js';
import { runWorker } from '../support/surface.js';
import { appending, History } from './support/history.js';
import { replacing } from './support/model.js';
import { play } from './support/play.js';
import { incrementing, sourcesOf, write } from './support/writers.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const env = useLance({}, false);

/** Each story gets `move`, which plays one, and `hooks`, where it can wrap the commit activity. */
const RULES = {
  'the rebase': {
    edit: ['activities/write/removal.js', 'const holds = ', 'const holds = unknown.map(() => true) ?? '],
    async story(history, move, hooks) {
      const [late, fresh] = [history.newRows(1, { day: 1 }), history.newRows(9, { day: 1 })];
      const rival = { effect: appending(late), lancedb: (table) => table.add(history.arrow(late)) };
      hooks.commit = (commit) => move('add', rival).then(commit);
      const effect = replacing(
        ({ day }) => day === 1,
        () => fresh,
      );
      await move('overwriteWhere', { effect, job: ['overwriteWhere', { predicate: 'day = 1', ...sourcesOf(fresh) }] });
    },
    verdict: /claimed by overwriteWhere, lacks \[\] and has in excess \[24,/,
  },
  'the ledger': {
    edit: ['lance/commit/commit.js', 'if (earlier)', 'if (false)'],
    async story(history, move, hooks) {
      hooks.commit = async (commit, { attempt }, { job }) => {
        const result = await commit();
        if (attempt > 1) return result;
        // As if the worker had died right after its put.
        rmSync(join(history.uri, '_staging', job.id, 'round-1.json'));
        throw new Error('The worker died.');
      };
      await move('append', write('append', history.newRows(9)));
    },
    verdict: /version 6, claimed by no operation that changes rows/,
  },
  'the coverage rule': {
    edit: ['activities/indices/stale.js', 'if (uncovered.length === 0)', 'if (true)'],
    async story(_history, move) {
      await move('createIndex', { job: ['createIndex', { column: 'val', type: 'btree' }] });
      const update = (table) => table.update({ where: 'id = 3', valuesSql: { val: 'val + 1' } });
      await move('update', { effect: incrementing(({ id }) => id === 3), lancedb: update });
      await move('optimizeIndices', { job: ['optimizeIndices', {}] });
    },
    verdict: /the index answers val = 0 with other rows/,
  },
};

it.each(Object.keys(RULES))('catches a package in which %s is broken, and passes the real one', async (name) => {
  const { edit, story, verdict } = RULES[name];
  expect(await problemsOf(story)).toEqual([]);
  expect((await problemsOf(story, edit)).join()).toMatch(verdict);
});

async function problemsOf(story, edit?: string[]) {
  const root = edit ? editedCopy(edit) : ROOT;
  const { LancePlugin } = await import(join(root, 'dist/index.js'));
  const [taskQueue, hooks] = [crypto.randomUUID(), { commit: (commit, _info, _request) => commit() }];
  const hooked = ({ info }) => ({
    inbound: {
      execute: (input, next) =>
        info.activityType === 'lance.commit' ? hooks.commit(() => next(input), info, input.args[0]) : next(input),
    },
  });
  await runWorker(inject('temporalAddress'), {
    taskQueue,
    workflowBundle: { codePath: BUNDLE },
    plugins: [new LancePlugin()],
    interceptors: { activity: [hooked] },
  });
  const lance = new LanceClient({ client: env.client, taskQueue, workerTimeout: false });
  const history = await new History(env.folder, taskQueue).create(true);
  await story(history, (name, move) => play(history, { lance }, name, move), hooks);
  return history.check();
}

function editedCopy([file, right, wrong]: string[]) {
  const root = env.newUri();
  for (const name of ['dist', 'package.json']) cpSync(join(ROOT, name), join(root, name), { recursive: true });
  symlinkSync(join(ROOT, 'node_modules'), join(root, 'node_modules'));
  const code = readFileSync(join(root, 'dist', file), 'utf8');
  expect(code).toContain(right);
  writeFileSync(join(root, 'dist', file), code.replace(right, wrong));
  return root;
}
