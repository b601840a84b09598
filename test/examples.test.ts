import { execFile } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it, onTestFinished } from 'vitest';
import { hashedWords } from '../examples/hashed-words.js';
import { expectFullCoverage } from './support/answers.js';
import { expectNoStrays, open, operationsSince } from './support/tables.js';

async function run(example: string, table: string) {
  const folder = mkdtempSync(join(tmpdir(), 'temporal-lance-example-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  const { stdout } = await promisify(execFile)(process.execPath, [`examples/${example}/main.js`, folder]);
  const uri = join(folder, `${table}.lance`);
  expectNoStrays(uri);
  return { stdout, uri, rows: await (await open(uri)).query().toArray() };
}

const isEmbedding = (embedding, text: string) => embedding.toArray().join() === hashedWords(text).join();

it('backfills and searches the movies, and repeats only the calls that failed or were cut off', async () => {
  const { stdout, uri, rows } = await run('movies', 'movies');
  expect(rows).toHaveLength(3201);
  expect(
    rows.filter((each) => !isEmbedding(each.embedding, [each.title, each.director, each.genre].join(' '))),
  ).toEqual([]);
  expect(operationsSince(uri, 1)).toEqual(['merge', 'createIndex']);
  await expectFullCoverage(uri);
  expect(stdout).toMatch(/Killed worker[^]*"godfather coppola": The Godfather[^]*spielberg": Jurassic Park/);
  const [calls, failures] = /called (\d+) times, and failed (\d+)/.exec(stdout).slice(1).map(Number);
  expect([33, 34]).toContain(calls - failures);
});

it('replaces a day of the daily pipeline without doubling it', async () => {
  const { stdout, uri, rows } = await run('daily-pipeline', 'reports');
  const { features } = JSON.parse(readFileSync('node_modules/vega-datasets/data/earthquakes.json', 'utf8'));
  const [start, end] = [Date.UTC(2018, 1, 1), Date.UTC(2018, 1, 3)];
  const expected = features.filter(({ properties: { time } }) => time >= start && time < end).map(({ id }) => id);
  expect(rows.map(({ id }) => id).sort()).toEqual(expected.sort());
  expect(rows.filter(({ embedding, title }) => !isEmbedding(embedding, title))).toEqual([]);
  expect(operationsSince(uri, 1)).toEqual(['append', 'append', 'update']);
  expect(stdout).toMatch(/2018-02-01: ([1-9]\d+) rows out and \1 in[^]*: M .* Volcano, Hawaii/);
});
