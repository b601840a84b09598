import { randomUUID } from 'node:crypto';
import { ApplicationFailure } from '@temporalio/common';
import { Field, FixedSizeList, Float32, Int32, tableFromArrays } from 'apache-arrow';
import { beforeEach, expect, it } from 'vitest';
import { aroundManifestPut, failureOf, useLance } from './support/harness.js';
import { expectNoStrays, latestOf, makeTable, operationsSince, rows, rowsOf } from './support/tables.js';

const negated = (ids: number[]) => ({ minus: ids.map((id) => -id - 1) });
let [calls, answer]: [number[][], (ids: number[]) => unknown] = [[], negated];
beforeEach(() => void ([calls, answer] = [[], negated]));

function run(batch) {
  calls.push([...batch.getChild('id')]);
  return answer(calls.at(-1));
}
const negate = { inputs: ['id'], outputs: { minus: new Int32() }, batchRows: 10, run };
const pair = { ...negate, outputs: { pair: new FixedSizeList(2, new Field('item', new Float32(), true)) } };

const env = useLance({ functions: { negate, pair } });
const gpuQueue = `gpu-${randomUUID()}`;
useLance({ functions: { remote: negate } }, { taskQueue: gpuQueue });
const REMOTE = { function: 'remote', functionTaskQueue: gpuQueue };

async function sample(options = {}) {
  const uri = env.newUri();
  const native = await makeTable(uri, options);
  return {
    uri,
    native,
    merge: (input = {}) => env.lance.mergeColumns({ table: { uri }, function: 'negate', ...input }),
  };
}

async function expectFilled(uri: string, filled = (_id: number) => true) {
  const all = await rowsOf(uri);
  expect(all.map(({ minus }) => minus)).toEqual(all.map(({ id }) => (filled(id) ? -id - 1 : null)));
  expectNoStrays(uri);
  return all.map(({ id }) => id);
}

const called = () => calls.flat().sort((left, right) => left - right);

it.each([false, true])('calls the function once for each live row, in batches (stable ids %s)', async (stable) => {
  const { uri, native, merge } = await sample({ stable, fragments: 2, size: 130 });
  await native.add(rows(260, 3));
  await native.delete('id % 7 = 0');
  expect(await merge()).toMatchObject({ columns: ['minus'], rowsWritten: 225, fragmentsWritten: 3 });
  expect(called()).toEqual(await expectFilled(uri));
  expect(calls.map(({ length }) => length).filter((length) => length !== 10)).toEqual([5]);
  expect(operationsSince(uri, 5)).toEqual(['merge']);
});

it.each([
  ['rows', (ids) => negated(ids).minus.map((minus) => ({ minus }))],
  ['an Arrow table', (ids) => tableFromArrays({ minus: Int32Array.from(negated(ids).minus) })],
])('takes %s as a result', async (_, result) => {
  const { uri, merge } = await sample({ fragments: 1 });
  answer = result;
  await merge();
  await expectFilled(uri);
});

it('repeats only the batches that failed', async () => {
  const { uri, merge } = await sample({ fragments: 1 });
  answer = (ids) => (calls.length % 3 === 0 ? Promise.reject(new Error('429')) : negated(ids));
  await merge();
  await expectFilled(uri);
  expect(calls.map(([first]) => first)).toEqual([0, 10, 20, 20, 30, 40, 40]);
});

it('calls the function only for the nulls that match the filter', async () => {
  const { uri, merge } = await sample();
  await merge({ filter: 'id < 70' });
  calls = [];
  await merge({ ifExists: 'fillNulls', filter: 'id < 160 AND id % 2 = 0' });
  expect(called()).toEqual(rows(35, 45).map(({ id }) => 2 * id));
  await expectFilled(uri, (id) => id < 70 || (id < 160 && id % 2 === 0));
});

it('runs on a task queue of its own, and fills appended rows in a further round before the commit', async () => {
  const { uri, native, merge } = await sample({ fragments: 2 });
  answer = async (ids) => {
    if (ids[0] === 90) await native.add(rows(100, 15)).then(() => native.delete('id = 95'));
    return negated(ids);
  };
  expect(await merge(REMOTE)).toMatchObject({ versionAfter: 6, rowsSkipped: 0 });
  expect(await expectFilled(uri)).toHaveLength(114);
  expect(called()).toEqual(rows(0, 115).map(({ id }) => id));
});

it('redoes only the fragments that were compacted meanwhile', async () => {
  const { uri, native, merge } = await sample({ fragments: 1 });
  for (const from of [50, 60]) await native.add(rows(from, 10));
  answer = async (ids) => {
    if (calls.length === 7) await env.lance.compact({ table: { uri }, targetRows: 20 });
    return negated(ids);
  };
  await merge(REMOTE);
  await expectFilled(uri);
  expect(calls.slice(7).map(([first]) => first)).toEqual([50, 60]);
});

it('catches up inside the commit when the function is on the same workers', async () => {
  const { uri, native, merge } = await sample({ fragments: 1 });
  aroundManifestPut(uri, async (put, nth) => {
    if (nth < 3) await native.add(rows(50 + 5 * nth, 5));
    return put();
  });
  expect(await merge()).toMatchObject({ rowsWritten: 65, rowsSkipped: 0 });
  expect(called()).toEqual(await expectFilled(uri));
});

it('ends beside an appender that is faster than the function, and counts the rows that it left', async () => {
  const { uri, native, merge } = await sample({ fragments: 1, size: 10 });
  answer = (ids) => native.add(rows(10 * calls.length, 10)).then(() => negated(ids));
  expect(await merge(REMOTE)).toMatchObject({ changed: true, rowsWritten: 40, rowsSkipped: 10 });
  await expectFilled(uri, (id) => id < 40);
});

it('does not leave out rows that an update moved', async () => {
  const { uri, native, merge } = await sample({ fragments: 1, size: 10 });
  answer = async (ids) => {
    if (calls.length < 4) await native.add(rows(10 * calls.length, 10));
    if (calls.length === 4) await native.update({ where: 'id = 3', values: { day: 9 } });
    return negated(ids);
  };
  expect(await merge(REMOTE)).toMatchObject({ rowsSkipped: 0 });
  await expectFilled(uri);
});

it('starts no more calls than the rate limit allows, over all tasks', async () => {
  const { merge } = await sample({ fragments: 2, size: 80 });
  const started = Date.now();
  let last = 0;
  answer = (ids) => ((last = Date.now()), negated(ids));
  await merge({ maxCallsPerSecond: 8 });
  expect(calls).toHaveLength(16);
  expect(last - started).toBeGreaterThanOrEqual((15 * 1000) / 8 - 5);
});

it.each([
  ['too few values', 'negate', () => ({ minus: [1] }), /"negate" returned.* 1 values of "minus" for a batch of 10/],
  ['too many rows', 'negate', () => rows(0, 11), /11 rows for a batch of 10/],
  ['a wrong type', 'negate', (ids) => ({ minus: ids.map(() => 'x') }), /"minus" \(int32\) cannot take "x"/],
  ['a wrong vector length', 'pair', (ids) => ({ pair: ids.map(() => [1, 2, 3]) }), /"pair" \(list<float32>\[2\]\)/],
  ['a misspelt column', 'negate', (ids) => ({ minis: ids }), /lacks the column "minus"/],
  ['nothing', 'negate', () => undefined, /Return an array of values for each of: minus/],
  [
    'a final failure',
    'negate',
    () => Promise.reject(ApplicationFailure.nonRetryable('no credit')),
    /failed: no credit/,
  ],
])('fails at once when the function gives %s', async (_, name, result, message) => {
  const { uri, merge } = await sample({ fragments: 1 });
  answer = result;
  expect(await failureOf(merge({ function: name }))).toMatchObject({
    type: 'InvalidInput',
    message: expect.stringMatching(message),
  });
  expect([calls.length, latestOf(uri).version]).toEqual([1, 2]);
  expectNoStrays(uri);
});
