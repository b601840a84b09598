// Backfills embeddings for the 3,201 movies of vega-datasets with a function that fails at random, kills one of its two
// workers on the way, builds a vector index and searches it. After `npm run build`: node examples/movies/main.js [FOLDER]
import { fork } from 'node:child_process';
import { mkdir, mkdtemp, readFile, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { connect } from '@lancedb/lancedb';
import { LanceClient } from 'temporal-lance/client';
import { hashedWords } from '../hashed-words.js';
import { withTemporal } from '../with-temporal.js';

const folder = resolve(process.argv[2] ?? (await mkdtemp(join(tmpdir(), 'movies-'))));
const table = { uri: join(folder, 'movies.lance') };

await withTemporal({}, async ({ address, client }) => {
  const lance = new LanceClient({ client, workerTimeout: false });
  const sources = [{ uri: await writeMovies() }];
  const { rowsWritten } = await lance.write({ table, mode: 'create', sources, rowsPerFragment: 500 });
  console.log(`Loaded ${rowsWritten} movies into ${table.uri}.`);

  const seen = { call: 0, failure: 0 };
  const workers = [0, 1].map(() => fork(new URL('model-worker.js', import.meta.url), [address]));
  for (const worker of workers) {
    worker.on('message', (event) => {
      seen[event]++;
      if (event !== 'call' || seen.call !== 5) return;
      worker.kill('SIGKILL');
      console.log(`Killed worker ${worker.pid} in the middle of a call.`);
    });
  }
  try {
    const result = await lance.mergeColumns({
      table,
      function: 'embed',
      functionTaskQueue: 'models',
      maxCallsPerSecond: 50,
      heartbeatTimeout: '3s',
    });
    console.log(`Embedded ${result.rowsWritten} movies in version ${result.versionAfter}.`);
    console.log(`The function was called ${seen.call} times, and failed ${seen.failure} times.`);
  } finally {
    for (const worker of workers) worker.kill('SIGKILL');
  }

  await lance.createIndex({ table, column: 'embedding', type: 'ivf_flat', options: { numPartitions: 8 } });
});

const movies = await (await connect(folder)).openTable('movies');
for (const words of ['godfather coppola', 'jurassic park spielberg']) {
  const found = await movies.vectorSearch(hashedWords(words)).select(['title', '_distance']).limit(3).toArray();
  console.log(`Nearest to "${words}": ${found.map(({ title }) => title).join('; ')}`);
}

/** The data set is one JSON array, in which a title such as 1776 is a number. */
async function writeMovies() {
  const all = JSON.parse(await readFile(new URL('../data/movies.json', import.meta.resolve('vega-datasets')), 'utf8'));
  const lines = all.map(({ Title, Director, 'Major Genre': genre }, id) =>
    JSON.stringify({ id, title: Title?.toString(), director: Director, genre }),
  );
  await mkdir(folder, { recursive: true });
  await writeFile(join(folder, 'movies.jsonl'), lines.join('\n'));
  return join(folder, 'movies.jsonl');
}
