// What is measured. A work gives the request for a side, and a summary of the table afterwards on which all must agree.
import fs from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { decodeManifestFile, encodeManifestFile } from '../dist/lance/format/manifest-file.js';
import { INTERFACES, OURS } from './sides.js';
import { append, fixture, INDICES, REPLACED_DAY, TABLES } from './tables.js';

const PEERS = ['pylance', 'daft-lance', 'lance-ray'];
const BEST = PEERS.map((peer) => `${peer} best`);
const SCALING = ['one worker, one core', 'two workers, two cores'];
const UPKEEP_TICKS = 50;
/** The rows of the ticks, which take longer to make than to maintain. */
const arrivals = {};

const index = (type, sides) => ({
  title: `Build ${type.toUpperCase()}`,
  from: 'plain.lance',
  needsEmbeddings: type !== 'btree',
  sides,
  request: () => ({ work: 'index', type, column: INDICES[type].column }),
  queries: type === 'ivf_pq',
});
const NATIVE_BUILD = [OURS, 'LanceDB', 'daft-lance', 'daft-lance best', 'lance-ray'];
const compact = { from: 'plain.lance', request: () => ({ work: 'compact' }) };
const inSixteenths = (work) => (name) => ({ work, targetRows: Math.ceil(TABLES[name].rows / 16) });
const hundredRows = () => ({ work: 'append', rows: Array.from({ length: 100 }, (_, at) => ({ id: -1 - at, day: 0 })) });

const manyFragments = (count, title, request) => ({
  title: `${title}, ${count.toLocaleString('en')} fragments`,
  from: 'plain.lance',
  only: 'tiny',
  sides: [OURS],
  prepare: (uri) => repeatFragments(uri, count),
  request,
  summarize: (table) => table.version(),
});

export const WORKS = {
  compact: {
    ...compact,
    title: 'Compact, no index',
    sides: [OURS, ...INTERFACES, 'LanceDB', ...PEERS, ...BEST, 'copy'],
  },
  'compact-indexed': {
    ...compact,
    title: 'Compact, four indices',
    from: 'indexed.lance',
    needsEmbeddings: true,
    sides: [OURS, 'LanceDB', ...PEERS, ...BEST],
    queries: true,
  },
  replace: {
    title: 'Replace one day of 30',
    from: 'plain.lance',
    sides: [OURS, ...INTERFACES, 'LanceDB', 'daft-lance'],
    request: async (name) => ({
      work: 'replace',
      predicate: `day = ${REPLACED_DAY}`,
      source: await fixture(name, 'day.arrow'),
    }),
  },
  btree: index('btree', NATIVE_BUILD.toSpliced(1, 0, ...INTERFACES)),
  fts: index('fts', NATIVE_BUILD),
  ivf_pq: index('ivf_pq', [OURS, 'LanceDB', 'lance-ray']),
  load: {
    title: 'Load Parquet',
    sides: [OURS, ...INTERFACES, ...PEERS],
    request: async (name) => ({ work: 'load', source: await fixture(name, 'parquet') }),
  },
  column: {
    title: 'Merge a column',
    from: 'plain.lance',
    sides: [OURS, ...INTERFACES, 'LanceDB', ...PEERS],
    request: () => ({ work: 'column', name: 'twice', sql: 'CAST(id AS BIGINT) * 2' }),
    summarize: (table) => table.countRows('twice = id * 2'),
  },
  upkeep: {
    title: 'Upkeep after adding 1%, all ticks',
    from: 'indexed.lance',
    needsEmbeddings: true,
    sides: [OURS, 'LanceDB', 'pylance', 'pylance best', 'daft-lance', 'lance-ray'],
    request: () => ({ work: 'upkeep' }),
    // The first call heals the table as it was made, and is not counted.
    ticks: UPKEEP_TICKS,
    async beforeTick(table, name, tick) {
      const { rows, slice } = TABLES[name];
      const size = Math.ceil(rows / 100 / 20);
      for (let at = 20 * tick; at < 20 * (tick + 1); at++)
        await append(table, (arrivals[`${name} ${at}`] ??= slice(rows + at * size, size)));
    },
    queries: true,
  },
  'scale-compact': { ...compact, title: 'Compact, by workers', sides: SCALING, request: inSixteenths('compact') },
  'scale-fts': { ...index('fts', SCALING), title: 'Build FTS, by workers' },
  'scale-ivf_pq': {
    ...index('ivf_pq', SCALING),
    title: 'Build IVF_PQ as two segments, by workers',
    request: (name) => ({ work: 'index', type: 'ivf_pq', column: 'vector', segmentRows: TABLES[name].rows / 2 }),
  },
  kill: {
    ...compact,
    title: 'Compact, a worker killed at 80%',
    sides: [SCALING[1], 'LanceDB', 'pylance', 'daft-lance'],
    request: inSixteenths('kill'),
    cold: true,
    async run(side, request, fresh) {
      const uri = await fresh();
      const used = await side.run({ ...request, uri });
      await side.run({ work: 'revive' });
      return { ...used, uri };
    },
    forPeers: { request: compact.request, run: killAndRestart },
  },
  nothing: {
    title: 'Nothing to do',
    from: 'indexed.lance',
    only: 'tiny',
    sides: [OURS, ...INTERFACES, 'LanceDB'],
    settle: true,
    request: () => ({ work: 'upkeep' }),
  },
  append: {
    title: 'Append 100 rows',
    from: 'plain.lance',
    only: 'tiny',
    sides: [OURS, INTERFACES[0], 'LanceDB'],
    request: hundredRows,
  },
  command: {
    ...compact,
    title: 'Compact from cold, ours with its server',
    only: 'tiny',
    sides: [OURS, 'LanceDB', ...PEERS],
    request: () => ({ work: 'command' }),
    forPeers: { request: compact.request, run: startCold },
  },
  'plan-10k': manyFragments(10_000, 'Plan a compaction', () => ({ work: 'plan' })),
  'plan-100k': manyFragments(100_000, 'Plan a compaction', () => ({ work: 'plan' })),
  'commit-10k': manyFragments(10_000, 'Append 100 rows', hundredRows),
  'commit-100k': manyFragments(100_000, 'Append 100 rows', hundredRows),
};

/** Row counts, also through each index that there is, and the rows that the indices leave out. */
export async function summarize(table) {
  const counts = await Promise.all(
    [undefined, `day = ${REPLACED_DAY}`, 'id >= 1000 AND id < 2500'].map((filter) => table.countRows(filter)),
  );
  const indices = await table.listIndices();
  const hits = indices.some(({ indexType }) => indexType === 'FTS')
    ? (await table.query().fullTextSearch('wzz').select(['id', '_score']).limit(1e6).toArrow()).numRows
    : undefined;
  return { counts, hits, unindexed: indices.map(({ numUnindexedRows }) => numUnindexedRows) };
}

/** The median latency of warm queries, and recall@10 of the vector index against a scan. */
export async function measureQueries(table, name, truths) {
  const { slice, rows } = TABLES[name];
  const vectors = [...slice(100 * rows, 50).getChild('vector')].map((vector) => vector.toArray());
  const nearest = async (query) => (await query.limit(10).select(['id', '_distance']).toArray()).map(({ id }) => id);
  const search = (vector) => nearest(table.vectorSearch(vector).nprobes(20).refineFactor(10));
  const kinds = { vector: (at) => search(vectors[at]) };
  if ((await table.listIndices()).length > 1) {
    kinds.fts = (at) =>
      table
        .query()
        .fullTextSearch(`w${(100 + at).toString(36)}`)
        .select(['id', '_score'])
        .limit(10)
        .toArray();
    kinds.btree = (at) =>
      table
        .query()
        .where(`id = ${at * 53}`)
        .select(['day'])
        .toArray();
  }
  const queryMs = {};
  for (const [kind, query] of Object.entries(kinds)) {
    const times = [];
    for (const at of [...vectors.keys(), ...vectors.keys()]) {
      const started = performance.now();
      await query(at);
      times.push(performance.now() - started);
    }
    queryMs[kind] = median(times.slice(vectors.length));
  }
  let hits = 0;
  for (const [at, vector] of vectors.entries()) {
    truths[at] ??= await nearest(table.vectorSearch(vector).bypassVectorIndex());
    hits += (await search(vector)).filter((id) => truths[at].includes(id)).length;
  }
  return { queryMs, recall: hits / (10 * vectors.length) };
}

export function median(values) {
  return values.toSorted((left, right) => left - right)[values.length >> 1];
}

async function startCold(side, request, fresh) {
  const uri = await fresh();
  return { ...(await side.runAfterRestart({ ...request, uri })), uri };
}

/** A peer keeps nothing of a run that is killed. Its CPU, memory and bytes are those of the second run alone. */
async function killAndRestart(side, request, fresh) {
  const { wallMs: wholeMs } = await side.run({ ...request, uri: await fresh() });
  const uri = await fresh();
  const doomed = side.run({ ...request, uri }).catch(() => undefined);
  await setTimeout(0.8 * wholeMs);
  const again = await side.runAfterRestart({ ...request, uri });
  // This run was faster than the one before, and ended before the kill.
  if (await doomed) return killAndRestart(side, request, fresh);
  const note = `all redone, done ${(again.wallMs / 1000).toFixed(1)} s after the kill`;
  return { ...again, wallMs: 0.8 * wholeMs + again.wallMs, note, uri };
}

/** Metadata costs the same whatever the files hold, so the fragments all name the first one's file. */
function repeatFragments(uri, count) {
  const file = join(uri, '_versions', fs.readdirSync(join(uri, '_versions')).sort()[0]);
  const snapshot = decodeManifestFile(fs.readFileSync(file), file);
  // Another length each time keeps a worker from reusing what it decoded in an earlier run.
  const physicalRows = 1 + Math.floor(Math.random() * 1000);
  const fragments = Array.from({ length: count }, (_, id) => ({ ...snapshot.fragments[0], id, physicalRows }));
  fs.rmSync(file);
  fs.writeFileSync(file, encodeManifestFile(snapshot.with({ fragments, manifest: { maxFragmentId: count - 1 } })));
}
