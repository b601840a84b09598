// The index types that LanceDB for Node has no builder for.
import { describe, expect, it } from 'vitest';
import { expectFullCoverage } from './support/answers.js';
import { failureOf, useLance } from './support/harness.js';
import { expectNoStrays, idsOf, makeTable, rows, rowsOf } from './support/tables.js';

const env = useLance();

describe.each([
  { type: 'zonemap', column: 'id', filter: 'id >= 90 AND id < 207', test: ({ id }) => id >= 90 && id < 207 },
  { type: 'zonemap', column: 'text', filter: `text > 'golf'`, test: ({ text }) => text > 'golf' },
  { type: 'bloomfilter', column: 'day', filter: 'day = 3', test: ({ day }) => day === 3 },
  { type: 'ngram', column: 'text', filter: `contains(text, 'ravo')`, test: ({ text }) => text.includes('ravo') },
])('a $type index on $column', ({ filter, test, ...index }) => {
  it.each([false, true])('is built, extended and compacted, and answers (stable row ids %s)', async (stable) => {
    const uri = env.newUri();
    const table = { uri };
    const native = await makeTable(uri, { stable });
    await native.delete('id % 7 = 0');
    expect(await env.lance.createIndex({ table, ...index, segmentRows: 100 })).toMatchObject({ segmentsBuilt: 2 });
    for (const [at, operation] of ['optimizeIndices', 'compact'].entries()) {
      await native.add(rows(200 + 10 * at, 10));
      await env.lance[operation]({ table });
      await expectFullCoverage(uri);
      expect(await native.query().where(filter).explainPlan()).toMatch(/ScalarIndexQuery/);
      expect(await idsOf(uri, filter)).toEqual((await rowsOf(uri)).filter(test).map(({ id }) => id));
    }
    expectNoStrays(uri);
  });
});

it.each([
  ['ngram', 'id', 1, /it holds int32, and has to hold text/],
  ['bloomfilter', 'tags', 1, /it holds list/],
  ['zonemap', 'id', 0, /the table is empty/],
])('refuses a %s index on %s with %i fragments', async (type, column, fragments, reason) => {
  const uri = env.newUri();
  await makeTable(uri, { fragments });
  expect(await failureOf(env.lance.createIndex({ table: { uri }, column, type }))).toMatchObject({
    type: 'InvalidInput',
    message: expect.stringMatching(reason),
  });
});
