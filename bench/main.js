// Runs this package and its peers in turn on copies of the same tables. See docs/benchmarks.md.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { parseArgs } from 'node:util';
import { PLACES } from './places.js';
import { HEADER, toChart, toRows } from './report.js';
import { INTERFACES, SIDES, startSide } from './sides.js';
import { fixture, TABLES } from './tables.js';
import { measureQueries, median, summarize, WORKS } from './works.js';

const { values: flags } = parseArgs({
  options: {
    works: { type: 'string', default: 'compact,replace' },
    sides: { type: 'string', default: 'all' },
    table: { type: 'string', default: 'standard' },
    place: { type: 'string', default: 'disk' },
    runs: { type: 'string', default: '5' },
    ticks: { type: 'string' },
    chart: { type: 'string' },
    json: { type: 'string' },
  },
});
const [works, sides] = [choose('works', WORKS), choose('sides', SIDES)];
const [[tableName], [placeName]] = [choose('table', TABLES), choose('place', PLACES)];

const place = await PLACES[placeName]();
const results = [];
try {
  console.log(HEADER);
  for (const work of works.map((name) => WORKS[name])) {
    const table = work.only ?? tableName;
    if ((work.needsEmbeddings && !TABLES[table].embeddings) || (work.prepare && placeName !== 'disk')) continue;
    const measured = await compare(work, table);
    if (measured.length === 0) continue;
    results.push({ title: work.title, table, place: placeName, sides: measured });
    console.log(toRows(results.at(-1)));
    if (flags.json) fs.writeFileSync(flags.json, JSON.stringify(results, null, 1));
  }
} finally {
  await place.stop();
}
if (flags.chart) fs.writeFileSync(flags.chart, toChart(results.filter(({ table }) => table === tableName)));

function choose(flag, all) {
  const names = flags[flag] === 'all' ? Object.keys(all) : flags[flag].split(/,(?! )/);
  for (const name of names) assert(name in all, `--${flag} takes ${Object.keys(all).join(' | ')}, not "${name}"`);
  return names;
}

async function compare(given, table) {
  const measured = [];
  const truths = [];
  let agreed;
  for (const name of given.sides.filter((side) => sides.includes(side) && (side !== 'copy' || placeName === 'disk'))) {
    const side = await startSide(name, place.storageOptions);
    try {
      const work = name === given.sides[0] ? given : { ...given, ...given.forPeers };
      // A warm-up. Some peers refuse a table this small, after loading all that they need.
      if (!work.cold) await runOnce(side, { ...work, ticks: work.ticks && 1 }, 'tiny').catch(() => {});
      const runs = [];
      while (runs.length < Number(flags.runs)) runs.push(await runOnce(side, work, table));
      const opened = await place.open(runs.at(-1).uri);
      const summary = await (work.summarize ?? summarize)(opened);
      assert.deepEqual(summary, (agreed ??= summary), 'its result differs');
      const medians = ['wallMs', 'cpuMs', 'peakBytes', 'writtenBytes'].map((key) => [
        key,
        median(runs.map((run) => run[key])),
      ]);
      const queries = work.queries && placeName === 'disk' && (await measureQueries(opened, table, truths));
      const note = runs.find((run) => run.wallMs === medians[0][1]).note;
      measured.push({ side: name, runs: runs.length, ...Object.fromEntries(medians), ...queries, note });
      opened.close();
    } catch (error) {
      // A peer's failure is a result; ours fails the benchmark.
      if ([given.sides[0], ...INTERFACES].includes(name)) throw error;
      console.error(`${name}: ${error.message}`);
      const reason =
        error instanceof assert.AssertionError ? 'its result differs' : error.message.trim().split('\n').at(-1);
      measured.push({ side: name, error: reason.replaceAll('|', '/').slice(0, 100) });
    } finally {
      await side.stop();
    }
  }
  return measured;
}

async function runOnce(side, work, table) {
  const request = await work.request(table);
  const fresh = async () => place.fresh(work.from && (await fixture(table, work.from)));
  if (work.run) return work.run(side, request, fresh);
  const uri = await fresh();
  work.prepare?.(uri);
  const run = () => side.run({ ...request, uri });
  if (work.settle || work.ticks) await run();
  if (!work.ticks) return { ...(await run()), uri };
  const total = { wallMs: 0, cpuMs: 0, writtenBytes: 0, peakBytes: 0, uri };
  const opened = await place.open(uri);
  const ticks = Math.min(work.ticks, Number(flags.ticks ?? work.ticks));
  for (let tick = 0; tick < ticks; tick++) {
    await work.beforeTick(opened, table, tick);
    const used = await run();
    for (const key of ['wallMs', 'cpuMs', 'writtenBytes']) total[key] += used[key];
    total.peakBytes = Math.max(total.peakBytes, used.peakBytes);
  }
  return { ...total, note: `${ticks} ticks` };
}
