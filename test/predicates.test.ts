import { Index } from '@lancedb/lancedb';
import * as f from '@uwdata/flechette';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { refusal, sourcesIn, tableOf } from './sources-support.js';
import { useLance } from './support/harness.js';
import { expectNoStrays, idsOf, latestOf, makeTable, open, row } from './support/tables.js';

const env = useLance();
const { file, create } = sourcesIn(env);
const replace = (uri: string, predicate: string, sources = []) =>
  env.lance.overwriteWhere({ table: { uri }, predicate, sources });

describe('a predicate is refused, and the table stays as it was', () => {
  const uri = env.newUri();
  beforeAll(() => makeTable(uri, { fragments: 1 }).then(() => undefined));

  it.each([
    ['day = 3 id < 10', 'Expected: )'],
    ['day = 3 LIMIT 1', 'Expected: )'],
    ['day = 3, id < 10', 'Lance would ignore the rest'],
    ['day = 3; id < 10', 'Lance would ignore the rest'],
    ['day = 3) AND (id < 10', 'closes nothing'],
    ['(day = 3', 'is missing'],
    ['day = 3 -- AND id < 10', 'comment'],
    ['day = 3 /* ( */ ) AND (id < 10 /* ) */', 'comment'],
    ["text = 'a", 'never closed'],
    [String.raw`text = E'\'(') OR (text = E'\')'`, "no E' strings"],
    ['text = $$($$) OR (text = $$)$$', 'no $ strings'],
    ['day = 3 OR random() < 0.5', 'random can differ'],
    ['`RAND` () < 0.5', 'rand can differ'],
    ['"now"() IS NOT NULL', 'now can differ'],
    ['CURRENT_DATE IS NOT NULL', 'current_date can differ'],
    ['today() IS NOT NULL', 'today can differ'],
    ['text < uuid()', 'uuid can differ'],
    ['text = "alpha"', 'alpha'],
    ['nope = 1', 'nope'],
    ['day', 'boolean'],
    [' ', 'empty'],
  ])('%s', async (predicate, message) => {
    expect(await refusal(replace(uri, predicate, [{ rows: [row(3)] }]))).toContain(message);
    expect(latestOf(uri).version).toBe(2);
    expectNoStrays(uri);
  });
});

describe('a predicate removes just its rows', () => {
  const rows = [
    { id: 0, userId: 'a', flag: true, now: 1, 'odd "name")': 1 },
    { id: 1, userId: "now(), it's -- ;)\\", flag: false, now: 2, 'odd "name")': 2 },
    { id: 2, userId: null, flag: null, now: 3, 'odd "name")': 3 },
  ];

  it.each([
    [`"userId" = 'a'`, [1, 2]],
    [`"userId" != 'a'`, [0, 2]],
    ["`userId` = 'a'", [1, 2]],
    ["userid = 'a'", [1, 2]],
    ['"odd ""name"")" IN (1, 2)', [2]],
    [String.raw`userId = 'now(), it''s -- ;)\'`, [0, 2]],
    ['now = 3 OR (id - -1) = 1', [1]],
    ['NOT flag', [0, 2]],
  ])('%s', async (predicate, kept) => {
    const uri = await create({ rows });
    await replace(uri, predicate);
    expect(await idsOf(uri)).toEqual(kept);
  });

  it.each(['btree', 'bitmap'])('NOT flag keeps the null row when a %s index answers it', async (type) => {
    const uri = await create({ rows });
    await (await open(uri)).createIndex('flag', { config: Index[type]() });
    await replace(uri, 'NOT flag');
    expect(await idsOf(uri)).toEqual([0, 2]);
  });
});

describe.each(['Asia/Kolkata', 'America/Los_Angeles'])(
  'on a worker in %s, a timestamp literal selects the same rows',
  (workerZone) => {
    const hours = Array.from({ length: 100 }, (_, hour) => hour);
    const columns = [0, 1, 2, 3].flatMap((unit) => [null, 'UTC', 'Europe/Berlin'].map((zone) => [unit, zone] as const));

    it.each(columns)('in unit %i and zone %s', async (unit, zone) => {
      const before = process.env.TZ;
      process.env.TZ = workerZone;
      onTestFinished(() => void (before === undefined ? delete process.env.TZ : (process.env.TZ = before)));
      const hourly = (some: number[], firstId: number) =>
        file(
          tableOf({
            id: [f.int32(), some.map((hour) => firstId + hour)],
            at: [f.timestamp(unit, zone), some.map((hour) => BigInt(1704067200 + 3600 * hour) * 1000n ** BigInt(unit))],
          }),
        );
      const uri = await create(hourly(hours, 0));
      const instants = "at >= timestamp '2024-01-02T00:00:00Z' AND at < CAST('2024-01-03 05:30:00+05:30' AS timestamp)";
      await replace(uri, instants, [hourly([24, 47], 1000)]);
      await replace(uri, "at BETWEEN timestamp '2024-01-04 00:00:00' AND timestamp '2024-01-04 01:00:00'");
      await replace(uri, "at IN (timestamp(3) '2024-01-01T05:00:00Z', to_timestamp('2024-01-01T06:00:00Z'))");
      const midnight = zone === 'Europe/Berlin' ? 71 : 72;
      const kept = hours.filter((hour) => (hour < 24 || hour > 47) && ![5, 6, midnight, midnight + 1].includes(hour));
      expect(await idsOf(uri)).toEqual([...kept, 1024, 1047]);
    });
  },
);
