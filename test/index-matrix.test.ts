import { describe, expect, it } from 'vitest';
import { expectFullCoverage, expectRightAnswers, expectScoresOfOneBuild, INDICES } from './support/answers.js';
import { useLance } from './support/harness.js';
import { expectNoStrays, latestOf, makeTable, rows, rowsOf } from './support/tables.js';

const env = useLance();
const VARIANTS = [false, true].flatMap((stable) => [false, true].map((deletions) => ({ stable, deletions })));

describe.each(INDICES)('$type', (index) => {
  it.each(VARIANTS)(
    'keeps its answers through all upkeep (stable ids $stable, deletions $deletions)',
    async ({ stable, deletions }) => {
      const uri = env.newUri();
      const table = { uri };
      const native = await makeTable(uri, { fragments: 8, size: 100, stable });
      const maintain = async (work) => {
        const before = await rowsOf(uri);
        const result = await work();
        expect(await rowsOf(uri)).toEqual(before);
        await expectRightAnswers(uri, index.type);
        await expectFullCoverage(uri);
        if (index.type === 'fts' && !deletions) await expectScoresOfOneBuild(uri);
        return result;
      };

      if (deletions) await native.delete('id % 17 = 0');
      expect(await maintain(() => env.lance.createIndex({ table, ...index, segmentRows: 400 }))).toMatchObject({
        segmentsBuilt: 2,
      });

      for (const from of [800, 900]) await native.add(rows(from, 100));
      if (deletions)
        await native.update({
          where: 'id % 41 = 3',
          values: { day: 77, text: 'zulu', tags: ['new'], vector: rows(5000, 1)[0].vector },
        });
      if (deletions) await native.delete('id % 13 = 0 OR (id >= 100 AND id < 200)');
      await maintain(() => env.lance.optimizeIndices({ table, segmentRows: 400 }));

      expect((await maintain(() => env.lance.compact({ table, targetRows: 200, deferIndexRemap: true }))).changed).toBe(
        true,
      );
      if (deletions) await native.delete('id % 19 = 0');
      await maintain(() => env.lance.compact({ table, targetRows: 400, deferIndexRemap: true }));
      await native.add(rows(1000, 50));
      await maintain(() => env.lance.optimizeIndices({ table, numIndicesToMerge: 100, drainReuseIndex: true }));
      expect(latestOf(uri).segments.map(({ name }) => name)).toEqual([`${index.column}_idx`]);
      if (index.type === 'fts') await expectScoresOfOneBuild(uri);

      await native.add(rows(1050, 50));
      await env.lance.optimizeIndices({ table });
      await maintain(() => env.lance.compact({ table }));
      expect(latestOf(uri).fragments).toHaveLength(1);
      expectNoStrays(uri);

      await native.add(rows(1100, 50));
      await maintain(() => native.optimize());
    },
  );
});
