import fc from 'fast-check';
import { expect, it } from 'vitest';
import { expectRightAnswers } from './support/answers.js';
import { raceCommit, useLance } from './support/harness.js';
import { expectNoStrays, makeTable, optimizeAndPrune, rows, rowsOf } from './support/tables.js';

const env = useLance();
const day = fc.integer({ min: 0, max: 4 });
const step = (...kinds) => fc.record({ kind: fc.constantFrom(...kinds), day, count: fc.integer({ min: 0, max: 6 }) });
const ours = step('append', 'replace', 'replace', 'replace', 'compact', 'compact', 'optimizeIndices');
const theirs = fc.option(step('add', 'delete', 'update', 'optimize'));

it('random writes and upkeep, each raced by a native writer, leave the rows of a model', async () => {
  const history = fc.record({
    stable: fc.boolean(),
    steps: fc.array(fc.tuple(ours, theirs), { minLength: 8, maxLength: 8 }),
  });
  const property = fc.asyncProperty(history, async ({ stable, steps }) => {
    const uri = env.newUri();
    const table = { uri };
    const native = await makeTable(uri, { size: 10, stable });
    await env.lance.createIndex({ table, column: 'day', type: 'bitmap', segmentRows: 20 });
    let model = rows(0, 40);
    let nextId = 40;

    async function apply({ kind, day, count }) {
      const added = rows((nextId += count) - count, count, { day });
      const sources = [{ rows: added }];
      const picked = (each) => each.day === day && each.id % 2 === count % 2;
      const where = `day = ${day} AND id % 2 = ${count % 2}`;
      const [act, change = (all) => all] = {
        append: [
          () => env.lance.write({ table, mode: 'append', sources, rowsPerFragment: 2 }),
          (all) => [...all, ...added],
        ],
        replace: [
          () => env.lance.overwriteWhere({ table, predicate: `day = ${day}`, sources }),
          (all) => [...all.filter((each) => each.day !== day), ...added],
        ],
        compact: [() => env.lance.compact({ table, targetRows: 10 + 5 * count })],
        optimizeIndices: [() => env.lance.optimizeIndices({ table })],
        add: [() => count > 0 && native.add(added), (all) => [...all, ...added]],
        delete: [() => native.delete(where), (all) => all.filter((each) => !picked(each))],
        update: [
          () => native.update({ where, values: { day: 3 } }),
          (all) => all.map((each) => (picked(each) ? { ...each, day: 3 } : each)),
        ],
        optimize: [() => optimizeAndPrune(native)],
      }[kind];
      await act();
      model = change(model);
    }

    for (const [job, rival] of steps) {
      raceCommit(uri, async () => rival && apply(rival));
      await apply(job);
      const brief = (all) => all.map((each) => [each.id, each.day]).sort(([left], [right]) => left - right);
      expect(brief(await rowsOf(uri))).toEqual(brief(model));
      await expectRightAnswers(uri, 'bitmap');
    }
    expectNoStrays(uri);
  });
  await fc.assert(property, { seed: 20270102, numRuns: 10, endOnFailure: true });
});
