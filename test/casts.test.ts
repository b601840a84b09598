import { basename, dirname } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import * as f from '@uwdata/flechette';
import * as arrow from 'apache-arrow';
import { describe, expect, it } from 'vitest';
import { columnsOf, encodeRows, schemaFor } from '../dist/activities/sources/index.js';
import { refusal, sourcesIn, storedValues, tableOf, valuesOf } from './sources-support.js';
import { useLance } from './support/harness.js';
import { expectNoStrays, latestOf, makeTable, open, rowsOf } from './support/tables.js';

const env = useLance();
const { file, write } = sourcesIn(env);
const { SECOND, MILLISECOND, MICROSECOND, NANOSECOND } = f.TimeUnit;
const VECTOR = f.fixedSizeList(f.float32(), 2);

/** An empty table that LanceDB made from these fields. */
async function tableWith(...fields) {
  const uri = env.newUri();
  const schema = f.tableToIPC(new f.Table({ fields }, []), { format: 'file' });
  const { inner } = await lancedb.connect(dirname(uri));
  await inner.createEmptyTable(basename(uri, '.lance'), Buffer.from(schema), 'create');
  return uri;
}

/** Appends to a column of type `to`: values of a type, or one JSON value as text. */
async function append(to, from, values?) {
  const uri = await tableWith(f.field('c', to));
  await write(uri, 'append', file(typeof from === 'string' ? `{"c": ${from}}` : tableOf({ c: [from, values] })));
  return (await storedValues(uri)).c;
}

describe('a lossless cast happens', () => {
  it.each([
    ['int64 to int8', f.int8(), f.int64(), [-128n, null, 127n], [-128, null, 127]],
    ['whole floats to int64', f.int64(), f.float64(), [3, -0], [3n, 0n]],
    ['int32 to float32', f.float32(), f.int32(), [16777216], [16777216]],
    ['float64 that fits float32', f.float32(), f.float64(), [0.5, NaN, Infinity], [0.5, NaN, Infinity]],
    ['decimal to another scale', f.decimal(30, 1), f.decimal(30, 3), [-(10n ** 25n) - 100n], [-(10n ** 23n) - 1n]],
    [
      'timestamps to another unit and zone',
      f.timestamp(SECOND, 'UTC'),
      f.timestamp(NANOSECOND, '+02:00'),
      [-(10n ** 9n)],
      [-1n],
    ],
    [
      'a list of float64 to a vector, rounded',
      VECTOR,
      f.list(f.float64()),
      [[0.1, 1], null],
      [[Math.fround(0.1), 1], null],
    ],
    ['a vector to a list', f.list(f.float64()), VECTOR, [[1, 2], null], [[1, 2], null]],
    ['text to a dictionary', f.dictionary(f.utf8()), f.largeUtf8(), ['a', null, 'a'], ['a', null, 'a']],
    ['nulls to anything', VECTOR, f.nullType(), [null], [null]],
    [
      'a struct, by name',
      f.struct({ a: f.int8(), b: f.utf8(), c: f.bool() }),
      f.struct({ b: f.utf8(), a: f.int32() }),
      [null, { b: 'x', a: 1 }],
      [null, { a: 1, b: 'x', c: null }],
    ],
    [
      'a map whose entries have other names',
      f.map(f.utf8(), f.int8()),
      f.map(f.field('keys', f.utf8(), false), f.field('values', f.int32())),
      [[['a', 1]], []],
      [[['a', 1]], []],
    ],
    [
      'text to a dictionary in a struct',
      f.struct({ a: f.dictionary(f.utf8()) }),
      f.struct({ a: f.utf8() }),
      [null, { a: 'x' }],
      [null, { a: 'x' }],
    ],
  ])('%s', async (_, to, from, values, expected) => {
    expect(await append(to, from, values)).toEqual(expected);
  });

  it.each([
    [f.int64(), '-9223372036854775808', -(2n ** 63n)],
    [f.int64(), '"9007199254740993"', 9007199254740993n],
    [f.decimal(38, 20), '0.12345678901234567891', 12345678901234567891n],
    [f.float32(), '0.1', Math.fround(0.1)],
    [f.float16(), '0.1', 0.0999755859375],
    [f.timestamp(NANOSECOND, 'Asia/Tokyo'), '"1970-01-01T02:00:01.000000001+02:00"', 1000000001n],
    [f.timestamp(MICROSECOND), '"1969-12-31 23:59:59.999999"', -1n],
    [f.dateDay(), '"1970-01-03"', 2 * 86_400_000],
    [f.timeSecond(), '"01:00:01"', 3601],
    [f.map(f.utf8(), f.int32()), '{"k": 1}', [['k', 1]]],
  ])('from JSON: %#', async (to, json, expected) => {
    expect(await append(to, json)).toEqual([expected]);
  });

  it.each(['append', 'overwrite'])('to a JSON column, with %s', async (mode) => {
    const json = new Map([['ARROW:extension:name', 'arrow.json']]);
    const uri = await tableWith(
      f.field('c', f.utf8(), true, json),
      f.field('s', f.struct([f.field('j', f.utf8(), true, json)])),
    );
    await write(uri, mode, file('{"c": {"n": 9007199254740993}, "s": {"j": [1]}}\n{"c": "{\\"n\\": 1}"}'));
    expect(await storedValues(uri)).toEqual({ c: ['{"n":9007199254740993}', '{"n":1}'], s: [{ j: '[1]' }, null] });
    expect(await (await open(uri)).countRows("json_get_int(c, 'n') = 1")).toBe(1);
  });
});

describe('a lossy cast is an error that names the column and the value', () => {
  it.each([
    ['1.5', f.int32(), f.float64(), [1, 1.5]],
    ['128', f.int8(), f.int32(), [1, 128]],
    ['-1', f.uint64(), f.int32(), [1, -1]],
    ['0.1', f.float32(), f.float64(), [1, 0.1]],
    ['9007199254740993', f.float64(), f.int64(), [1n, 9007199254740993n]],
    ['1.234', f.decimal(10, 2), f.decimal(10, 3), [1000n, 1234n]],
    ['1970-01-01T00:00:01.001', f.timestamp(SECOND), f.timestamp(MILLISECOND), [1000n, 1001n]],
    ['9999-01-01T00:00:00', f.timestamp(NANOSECOND), f.timestamp(SECOND), [1n, 253370764800n]],
    ['1970-01-01T00:00:01', f.dateDay(), f.timestamp(SECOND), [0n, 1n]],
    [
      '[1,2,3]',
      VECTOR,
      f.list(f.float32()),
      [
        [1, 2],
        [1, 2, 3],
      ],
    ],
    [
      '1e+300',
      VECTOR,
      f.list(f.float64()),
      [
        [1, 2],
        [1, 1e300],
      ],
    ],
    ['300', f.struct({ a: f.list(f.int8()) }), f.struct({ a: f.list(f.int32()) }), [null, { a: [300] }]],
  ])('%s', async (shown, to, from, values) => {
    const message = await refusal(append(to, from, values));
    expect(message).toMatch(/^In row 2 of .*, column "c/);
    expect(message).toContain(`cannot take ${shown}:`);
  });

  it.each([
    [f.int64(), '9223372036854775808'],
    [f.int32(), '"007"'],
    [f.utf8(), '12'],
    [f.bool(), '1'],
    [f.dateDay(), '"2023-02-30"'],
    [f.dateDay(), '"01/02/2024"'],
    [f.timestamp(MILLISECOND), '1700000000'],
    [f.timestamp(MILLISECOND), '"2024-01-01T00:00:00+02:00"'],
    [f.timestamp(MILLISECOND, 'Asia/Tokyo'), '"2024-01-01T00:00:00"'],
    [f.struct({ a: f.int32() }), '{"b":1}'],
  ])('from JSON: %#', async (to, json) => {
    const message = await refusal(append(to, json));
    expect(message).toMatch(/^In line 1 of .*, column "c"/);
    expect(message).toContain(`cannot take ${json}:`);
  });

  it('NaN in a vector', async () => {
    expect(
      await refusal(
        append(VECTOR, VECTOR, [
          [1, 2],
          [1, NaN],
        ]),
      ),
    ).toMatch(/^In row 2 of .*, column "c".*NaN/);
  });
});

describe('columns', () => {
  it('match by name, and a missing optional one is null', async () => {
    const uri = env.newUri();
    await makeTable(uri, { fragments: 0 });
    await write(uri, 'append', file(tableOf({ text: [f.utf8(), ['a']], id: [f.int64(), [1n]] })));
    expect(await rowsOf(uri)).toEqual([{ id: 1, day: null, text: 'a', tags: null, vector: null }]);
  });

  it.each([
    [{ id: [f.int32(), [1]], Day: [f.int32(), [1]] }, /Column "Day" .* is not in the table/],
    [{ day: [f.int32(), [1]] }, /Column "id" is required/],
    [{ id: [f.utf8(), ['1']] }, /Column "id" is string .* cannot be cast to the table's int32/],
    [{ id: [f.int32(), [1]], vector: [VECTOR, [[1, 2]]] }, /Column "vector" is list<float32>\[2\]/],
    [{ id: [f.int32(), [1, 2, null]] }, /row 3 .* column "id" is required/],
  ])('that do not fit leave the table as it was: %#', async (columns, message) => {
    const uri = env.newUri();
    await makeTable(uri, { fragments: 1 });
    expect(await refusal(write(uri, 'append', file(tableOf(columns)), { rowsPerFragment: 1 }))).toMatch(message);
    expect(latestOf(uri).version).toBe(2);
    expectNoStrays(uri);
  });
});

describe('rows in memory', () => {
  async function encode(rows, rowsPerFragment = 100) {
    const schema = schemaFor(columnsOf(rows), { keepAllExisting: false });
    const fragments = [];
    for await (const bytes of encodeRows(rows, schema, { rowsPerFragment, bytesPerFragment: 1e6 }))
      fragments.push(valuesOf(bytes));
    return { types: schema.fields.map(({ type }) => String(type)), fragments };
  }

  it('take their types from JavaScript values', async () => {
    const row = { n: 2n ** 62n + 1n, at: new Date(5), bytes: Buffer.from([1]), v: Float32Array.of(1, 2) };
    expect(await encode([row, { n: 1, at: null, v: undefined }])).toEqual({
      types: ['Int64', 'Timestamp<MILLISECOND, UTC>', 'Binary', 'FixedSizeList[2]<Float32>'],
      fragments: [{ n: [row.n, 1n], at: [5n, null], bytes: [[1], null], v: [[1, 2], null] }],
    });
  });

  it('may be a slice of an Arrow table', async () => {
    const column = (type, value) => [type, Array.from({ length: 30 }, (_, i) => (i % 4 ? value(i) : null))];
    const table = tableOf({
      flag: column(f.bool(), (i) => i % 3 === 0),
      price: column(f.decimal(30, 2), (i) => -(10n ** 25n) * BigInt(i)),
      at: column(f.timestamp(NANOSECOND, 'UTC'), (i) => 2n ** 60n + BigInt(i)),
      name: column(f.dictionary(f.utf8()), (i) => `${i % 5}`),
      nested: column(f.struct({ tags: f.list(f.utf8()), on: f.bool() }), (i) => ({ tags: [`${i}`], on: i % 3 === 1 })),
      v: column(VECTOR, (i) => [i, 1]),
    });
    const slice = (start, end) =>
      Object.fromEntries(Object.entries(valuesOf(table)).map(([name, all]) => [name, all.slice(start, end)]));
    const { fragments } = await encode(arrow.tableFromIPC(f.tableToIPC(table, {})).slice(11, 29), 11);
    expect(fragments).toEqual([slice(11, 22), slice(22, 29)]);
  });
});
