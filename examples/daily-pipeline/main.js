// A daily pipeline: activities of its own compute a day's embeddings in parallel, and one commit replaces that day.
// After `npm run build`: node examples/daily-pipeline/main.js [FOLDER]
import { mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { connect } from '@lancedb/lancedb';
import { Field, FixedSizeList, Float32, Schema, Utf8 } from 'apache-arrow';
import { DIMENSIONS, hashedWords } from '../hashed-words.js';
import { withTemporal } from '../with-temporal.js';
import * as activities from './activities.js';

const folder = resolve(process.argv[2] ?? (await mkdtemp(join(tmpdir(), 'daily-pipeline-'))));
const table = { uri: join(folder, 'reports.lance') };
const schema = new Schema([
  ...['id', 'day', 'network', 'title'].map((name) => new Field(name, new Utf8())),
  new Field('embedding', new FixedSizeList(DIMENSIONS, new Field('item', new Float32(), true))),
]);
const reports = await (await connect(folder)).createEmptyTable('reports', schema, { existOk: true });

const workflowsPath = fileURLToPath(new URL('workflows.js', import.meta.url));
await withTemporal({ workflowsPath, activities }, async ({ client }) => {
  // The first day runs again at the end, as after a correction upstream.
  for (const day of ['2018-02-01', '2018-02-02', '2018-02-01']) {
    const options = { taskQueue: 'lance', workflowId: `embed-${day}`, args: [{ table, day }] };
    const { rowsDeleted, rowsWritten, versionAfter } = await client.workflow.execute('embedDay', options);
    console.log(`${day}: ${rowsDeleted} rows out and ${rowsWritten} in, as version ${versionAfter}`);
  }
});

await reports.checkoutLatest();
const [nearest] = await reports.vectorSearch(hashedWords('Volcano, Hawaii')).limit(1).toArray();
console.log(`${table.uri} has ${await reports.countRows()} rows. Nearest to "Volcano, Hawaii": ${nearest.title}`);
