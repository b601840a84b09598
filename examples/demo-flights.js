// The demo's data and its checks. Nothing here uses temporal-lance: the source file and plain LanceDB are the judges.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { basename, dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { connect } from '@lancedb/lancedb';
import { tableFromIPC } from 'apache-arrow';
import { readParquet } from 'parquet-wasm/node';

/** Flights of January to June 2001, from the US Bureau of Transportation Statistics by way of vega-datasets. */
export const FLIGHTS = fileURLToPath(new URL('../data/flights-3m.parquet', import.meta.resolve('vega-datasets')));
export const DAY_PREDICATE = "date >= TIMESTAMP '2001-03-15 00:00:00' AND date < TIMESTAMP '2001-03-16 00:00:00'";

const DAY_START = Date.UTC(2001, 2, 15);
const DAY_END = Date.UTC(2001, 2, 16);

/** The corrected rows of the day, and for each query the flights and minutes of delay that it must find in the end. */
export async function readExpectations() {
  const flights = tableFromIPC(readParquet(await readFile(FLIGHTS), { batchSize: 1 << 20 }).intoIPCStream());
  const answers = ['true', DAY_PREDICATE, "origin = 'ORD'"].map((filter) => ({ filter, rows: 0, delay: 0 }));
  const correctedDay = [];
  for (const batch of flights.batches) {
    const [dates, delays, origins] = ['date', 'delay', 'origin'].map((name) => batch.getChild(name));
    for (let row = 0; row < batch.numRows; row++) {
      const date = dates.get(row);
      const inDay = date >= DAY_START && date < DAY_END;
      const delay = Math.max(Number(delays.get(row)), inDay ? 0 : -Infinity);
      if (inDay) {
        const { distance, origin, destination } = batch.get(row);
        const time = new Date(date).toISOString().slice(0, 19);
        correctedDay.push({ date: time, delay, distance: Number(distance), origin, destination });
      }
      [true, inDay, origins.get(row) === 'ORD'].forEach((matches, at) => {
        if (!matches) return;
        answers[at].rows++;
        answers[at].delay += delay;
      });
    }
  }
  return { correctedDay, answers };
}

export async function checkAnswers(uri, { answers }) {
  console.log('\nPlain LanceDB against the source file, with the correction applied');
  const table = await open(uri);
  for (const [at, label] of ['all flights', '15 March', 'from ORD'].entries()) {
    const { filter, rows, delay } = answers[at];
    const found = await table.query().where(filter).select(['delay']).toArrow();
    const delays = found.getChild('delay').toArray();
    assert.deepEqual([found.numRows, Number(delays.reduce((sum, value) => sum + value, 0n))], [rows, delay], label);
    console.log(`  ✓ ${label.padEnd(12)}${figure(rows)} flights${figure(delay)} minutes of delay`);
  }
  for (const { name } of await table.listIndices()) {
    assert.equal((await table.indexStats(name)).numUnindexedRows, 0, `${name} covers every row`);
  }
  console.log('  ✓ every row is indexed');
}

async function open(uri) {
  return (await connect(dirname(uri))).openTable(basename(uri, '.lance'));
}

function figure(value) {
  return value.toLocaleString('en-US').padStart(12);
}
