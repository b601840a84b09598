// The reports are a week of the US Geological Survey's earthquake feed, by way of vega-datasets.
import { readFile } from 'node:fs/promises';
import { stageRows } from 'temporal-lance';
import { hashedWords } from '../hashed-words.js';

/** The seismic networks that reported on that day. */
export async function listNetworks(day) {
  return [...new Set((await reportsOf(day)).map(({ network }) => network))];
}

/** The rows go to the table's staging. Only a short receipt goes back to the workflow. */
export async function embedReports(target, day, network) {
  const reports = (await reportsOf(day)).filter((report) => report.network === network);
  return stageRows(
    target,
    reports.map((report) => ({ ...report, embedding: hashedWords(report.title) })),
  );
}

async function reportsOf(wanted) {
  const feed = new URL('../data/earthquakes.json', import.meta.resolve('vega-datasets'));
  return JSON.parse(await readFile(feed, 'utf8'))
    .features.map(({ id, properties: { time, net, title } }) => ({
      id,
      day: new Date(time).toISOString().slice(0, 10),
      network: net,
      title,
    }))
    .filter(({ day }) => day === wanted);
}
