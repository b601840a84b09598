// The checks that stand between a wrong change and the table, and the values that are easy to lose on the way.
import { readFileSync, rmSync, statSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import { describe, expect, it } from 'vitest';
import { assertSound, seal } from '../../dist/lance/commit/candidate.js';
import { decodeManifestFile, encodeManifestFile } from '../../dist/lance/format/manifest-file.js';
import { failureOf, useLance } from '../support/harness.js';
import { filesOf, latestOf, makeTable, open, rewriteLatest, rows } from '../support/tables.js';
import { prepare, SCENARIOS } from './support/scenarios.js';

const env = useLance();
const sample = async () => (await prepare(env, SCENARIOS['compact, with stable row ids'])).uri;

describe('a candidate is refused', () => {
  const first = (change) => (base) =>
    base.with({ fragments: base.fragments.with(0, { ...base.fragments[0], ...change(base.fragments[0]) }) });
  const file = (changes) => first(({ files }) => ({ files: [{ ...files[0], path: 'new.lance', ...changes }] }));

  it.each([
    ['is out of order or listed twice', (base) => base.with({ fragments: [base.fragments[0], ...base.fragments] })],
    ['row ids would be used again', (base) => base.with({ manifest: { nextRowId: 0n } })],
    ['would change its length', first(() => ({ physicalRows: 5 }))],
    ['would get deleted rows back', first(() => ({ deletions: undefined }))],
    ["does not have the table's kind of row ids", first(() => ({ rowIds: undefined }))],
    ['has a field in two files', first(({ files }) => ({ files: [...files, ...files] }))],
    ['has a file with a field that the schema lacks', file({ fieldIds: [99], columnIndices: [0] })],
    ['has a file of format 2.0', file({ minorVersion: 0 })],
    ['has a file under an unknown base path', file({ baseId: 0 })],
    ['two segments of index', (base) => base.with({ segments: [base.segments[0], { ...base.segments[0] }] })],
  ])('when %s', async (fault, change) => {
    const base = latestOf(await sample());
    expect(() => assertSound(base, change(base))).toThrow(fault);
  });
});

it('never lowers the highest fragment id, and keeps the flags that are sticky', async () => {
  const latest = latestOf(await sample());
  const sticky = (1n << 1n) | (1n << 8n) | (1n << 10n);
  const base = latest.with({ manifest: { maxFragmentId: 77, readerFlags: sticky, writerFlags: sticky } });
  const emptied = base.with({ fragments: [], segments: [], manifest: { maxFragmentId: undefined } });
  const { manifest } = decodeManifestFile(
    encodeManifestFile(seal(base, emptied, { transactionFile: '', tableMetadata: {} })),
    '',
  );
  expect(manifest).toMatchObject({ maxFragmentId: 77, readerFlags: sticky, writerFlags: sticky });
  expect([manifest.indexOffset, manifest.transactionOffset]).toEqual([undefined, undefined]);
});

it('carries row ids beyond 2^53, and a highest fragment id of zero', async () => {
  const uri = env.newUri();
  await makeTable(uri, { fragments: 1, size: 1, stable: true });
  const nextRowId = 2n ** 60n + 1n;
  rewriteLatest(uri, (snapshot) => snapshot.with({ manifest: { nextRowId } }));
  await env.lance.overwriteWhere({ table: { uri }, predicate: 'true' });
  expect(latestOf(uri).manifest.maxFragmentId).toBe(0);
  await env.lance.write({ table: { uri }, mode: 'append', sources: [{ rows: rows(1, 1) }] });
  const [{ _rowid }] = await (await open(uri)).query().withRowId().toArray();
  expect([_rowid, latestOf(uri).fragments[0].id]).toEqual([nextRowId, 1]);
});

it('gives staged files a new date when it brings them in, so that no cleanup takes them for old garbage', async () => {
  const { uri, start } = await prepare(env, SCENARIOS.overwrite);
  const staging = join(uri, '_staging');
  env.before('lance.commit', () => filesOf(staging).forEach((path) => utimesSync(join(staging, path), 1, 1)));
  await (await start()).result();
  for (const { files } of latestOf(uri).fragments) {
    expect(statSync(join(uri, 'data', files[0].path)).mtimeMs).toBeGreaterThan(Date.now() - 3_600_000);
  }
});

it('does not commit segments that were built before a compaction with a reuse index', async () => {
  const uri = env.newUri();
  const native = await makeTable(uri);
  await native.createIndex('day', { config: lancedb.Index.bitmap() });
  env.before('lance.commit', async () => {
    env.beforeActivity = undefined;
    await env.lance.compact({ table: { uri }, deferIndexRemap: true });
  });
  await env.lance.createIndex({ table: { uri }, column: 'id', type: 'btree', segmentRows: 50 });
  const table = await open(uri);
  expect([await table.countRows('id < 70'), (await table.indexStats('id_idx')).numUnindexedRows]).toEqual([70, 0]);
});

it('replans when the segment that it follows is replaced and cleaned up under it', async () => {
  const uri = env.newUri();
  const native = await makeTable(uri, { fragments: 1 });
  await native.createIndex('id');
  for (const from of [50, 100, 150]) await native.add(rows(from, 50));
  const [old] = filesOf(join(uri, '_indices'))[0].split('/');
  env.before('lance.task', () =>
    native.createIndex('id').then(() => rmSync(join(uri, '_indices', old), { recursive: true })),
  );
  const { indices } = await env.lance.optimizeIndices({ table: { uri }, segmentRows: 50 });
  expect(indices).toMatchObject([{ name: 'id_idx', fragmentsAfter: 4 }]);
});

it('refuses a table whose commits go through DynamoDB', async () => {
  const failure = await failureOf(env.lance.compact({ table: { uri: 's3+ddb://lake/t.lance' } }));
  expect(failure).toMatchObject({ type: 'UnsupportedTable', message: expect.stringContaining('DynamoDB') });
});

it('finds each test that docs/guarantees.md cites', () => {
  const page = readFileSync(new URL('../../docs/guarantees.md', import.meta.url), 'utf8');
  const cited = [...page.matchAll(/`([\w/-]+)` "([^"]+)"/g)];
  const sourceOf = (name: string) => readFileSync(new URL(`../${name}.test.ts`, import.meta.url), 'utf8');
  expect(cited.length).toBeGreaterThan(52);
  expect(cited.filter(([, name, title]) => !sourceOf(name).includes(title)).map(([text]) => text)).toEqual([]);
});
