import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import { describe, expect, it, vi } from 'vitest';
import { LEDGER_KEY } from '../dist/lance/commit/ledger.js';
import { decodeManifestFile, encodeManifestFile } from '../dist/lance/format/manifest-file.js';
import { LocalStore } from '../dist/storage/local.js';
import { aroundManifestPut, failureOf, raceCommit, useLance } from './support/harness.js';
import {
  expectNoStrays,
  filesOf,
  idsOf,
  latestOf,
  makeTable,
  operationsSince,
  optimizeAndPrune,
  rewriteLatest,
  rows,
  versionsOf,
} from './support/tables.js';

const env = useLance();
const append = (uri, options = {}) =>
  env.lance.write({ table: { uri }, mode: 'append', sources: [{ rows: rows(1000, 2) }], ...options });
const appended = (uri) => idsOf(uri, 'id >= 1000');

/** The put lands, and then the attempt learns nothing more, as when its worker dies. */
function dieAfterPut(uri, meanwhile = async () => {}) {
  aroundManifestPut(uri, async (put, nth) => {
    const created = await put();
    if (nth > 0) return created;
    await meanwhile();
    vi.spyOn(LocalStore.prototype, 'get').mockRejectedValueOnce(new Error('connection lost'));
    throw new Error('connection lost');
  });
}

/** As if that many other jobs had committed since. */
function floodLedger(uri, book) {
  rewriteLatest(uri, (snapshot) => {
    const ledger = JSON.parse(snapshot.manifest.tableMetadata[LEDGER_KEY]);
    ledger[book] = { entries: [], forgottenThrough: snapshot.version };
    return snapshot.with({ manifest: { tableMetadata: { [LEDGER_KEY]: JSON.stringify(ledger) } } });
  });
}

describe('exactly once', () => {
  it.each([
    ['an error', () => Promise.reject(new Error('500'))],
    ['a lost race', async () => false],
  ])('sees that a put has landed when its reply is %s', async (_, reply) => {
    const uri = env.newUri();
    await makeTable(uri);
    aroundManifestPut(uri, (put) => put().then(reply));
    expect(await append(uri)).toMatchObject({ changed: true, versionAfter: 6, rowsWritten: 2 });
    expect((await env.lance.overwriteWhere({ table: { uri }, predicate: 'day = 3' })).rowsDeleted).toBe(40);
    expect((await env.lance.compact({ table: { uri } })).fragmentsAdded).toBe(1);
    expect(operationsSince(uri, 5)).toEqual(['append', 'delete', 'rewrite']);
    expect(await appended(uri)).toEqual([1000, 1001]);
    expectNoStrays(uri);
  });

  it('finds its commit on a retry, after 150 other commits, a native compaction and a cleanup', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    dieAfterPut(uri, async () => {
      for (let id = 200; id < 350; id++) await native.add(rows(id, 1));
      await optimizeAndPrune(native);
    });
    expect(await append(uri)).toMatchObject({ changed: true, versionAfter: 6, rowsWritten: 2 });
    expect(await appended(uri)).toEqual([1000, 1001]);
  });

  it('does not commit again after a restore has undone it', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    dieAfterPut(uri, () => native.checkout(5).then(() => native.restore()));
    expect(await append(uri)).toMatchObject({ versionAfter: 6 });
    expect(operationsSince(uri, 5)).toEqual(['append', 'restore']);
  });

  it('does not commit again after a restore and our cleanup, which keeps the evidence', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    dieAfterPut(uri, async () => {
      await native.add(rows(200, 1));
      await native.checkout(5).then(() => native.restore());
      await env.lance.cleanup({ table: { uri }, olderThan: 0, keepVersions: 1 });
    });
    expect(await append(uri)).toMatchObject({ versionAfter: 6 });
    expect(await appended(uri)).toEqual([]);
  });

  it("writes anew, once, when a restore and Lance's cleanup have left no trace", async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    dieAfterPut(uri, async () => {
      await native.checkout(5).then(() => native.restore());
      await optimizeAndPrune(native);
    });
    const { versionAfter } = await append(uri);
    expect([versionAfter, await appended(uri)]).toEqual([latestOf(uri).version, [1000, 1001]]);
    expectNoStrays(uri);
  });

  it('asks the version itself when the ledger has forgotten, and fails when that is gone too', async () => {
    for (const gone of [false, true]) {
      const uri = env.newUri();
      const native = await makeTable(uri);
      dieAfterPut(uri, async () => {
        await native.optimize();
        floodLedger(uri, 'commits');
        for (const { name } of gone ? versionsOf(uri).slice(0, -1) : []) rmSync(join(uri, '_versions', name));
      });
      if (gone) expect((await failureOf(append(uri))).type).toBe('OutcomeUnknown');
      else expect(await append(uri)).toMatchObject({ versionAfter: 6 });
      expect(await appended(uri)).toEqual([1000, 1001]);
      expect(filesOf(uri).some((path) => path.startsWith('_staging'))).toBe(gone);
    }
  });

  it.each([false, true])('notices a put into a version name that cleanup had freed (worker dies: %s)', async (dies) => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    let nameWasFree;
    aroundManifestPut(uri, async (put, nth) => {
      if (nth > 0) return put();
      await native.add(rows(300, 1));
      await optimizeAndPrune(native);
      nameWasFree = await put();
      if (dies) vi.spyOn(LocalStore.prototype, 'get').mockRejectedValueOnce(new Error('connection lost'));
      return !dies;
    });
    const { versionAfter } = await append(uri);
    expect([nameWasFree, versionAfter]).toEqual([true, 9]);
    expect(await appended(uri)).toEqual([1000, 1001]);
    expect(versionsOf(uri).map(({ version }) => version)).toEqual([7, 8, 9]);
    expectNoStrays(uri);
  });

  it('keeps its files when the next writer drops the ledger', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    aroundManifestPut(uri, async (put) => {
      const created = await put();
      await native.add(rows(300, 1));
      rewriteLatest(uri, (snapshot) => snapshot.with({ manifest: { tableMetadata: {} } }));
      return created;
    });
    expect(await append(uri)).toMatchObject({ versionAfter: 6 });
    expect(await appended(uri)).toEqual([1000, 1001]);
  });

  it('brings its files in again when a cleanup of unverified files took them between two tries', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    raceCommit(uri, () => optimizeAndPrune(native, { deleteUnverified: true }));
    await append(uri);
    expect(await appended(uri)).toEqual([1000, 1001]);
  });
});

describe('idempotencyKey', () => {
  it("reports the first run's version, also after native compaction and cleanup", async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await append(uri, { idempotencyKey: 'load-1' });
    await optimizeAndPrune(native);
    const files = filesOf(uri);
    expect(await append(uri, { idempotencyKey: 'load-1', concurrency: 3 })).toMatchObject({
      changed: false,
      repeated: true,
      versionAfter: 6,
    });
    expect(filesOf(uri)).toEqual(files);
  });

  it('leaves one commit of runs that race, and lets a create be repeated', async () => {
    const uri = env.newUri();
    const results = await Promise.all([1, 2, 3, 4].map(() => append(uri, { mode: 'create', idempotencyKey: 'k' })));
    expect(results.map(({ versionAfter }) => versionAfter)).toEqual([1, 1, 1, 1]);
    expect(results.filter(({ changed }) => changed)).toHaveLength(1);
    expectNoStrays(uri);
  });

  it('refuses the same key with another input', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    await append(uri, { idempotencyKey: 'k' });
    const failure = await failureOf(append(uri, { idempotencyKey: 'k', sources: [{ rows: rows(2000, 1) }] }));
    expect(failure).toMatchObject({
      type: 'InvalidInput',
      message: expect.stringMatching(/version 6 from a different input/),
    });
  });

  it('fails a job that is older than the ledger reaches', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    await append(uri);
    raceCommit(uri, () => native.add(rows(300, 1)).then(() => floodLedger(uri, 'keys')));
    expect((await failureOf(append(uri, { idempotencyKey: 'k' }))).type).toBe('OutcomeUnknown');
  });

  it('keeps the ledger to 200 commits and 1,000 keys', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    const book = (count) => ({
      entries: Array.from({ length: count }, (_, at) => [`e${at}`, 'x', 2]),
      forgottenThrough: 0,
    });
    const full = JSON.stringify({ format: 1, commits: book(200), keys: book(1000) });
    rewriteLatest(uri, (snapshot) =>
      snapshot.with({ manifest: { tableMetadata: { [LEDGER_KEY]: full, own: 'kept' } } }),
    );
    await append(uri, { idempotencyKey: 'k' });
    const { tableMetadata } = latestOf(uri).manifest;
    const { commits, keys } = JSON.parse(tableMetadata[LEDGER_KEY]);
    expect([commits.entries.length, commits.forgottenThrough, keys.entries.length, tableMetadata.own]).toEqual([
      200,
      2,
      1000,
      'kept',
    ]);
  });
});

describe('what is not understood', () => {
  const flags = (bits) => (snapshot) =>
    snapshot.with({ manifest: { writerFlags: snapshot.manifest.writerFlags | bits } });
  const CASES = {
    'an unknown flag': [flags(1n << 15n), /flags 0x8000/],
    'a flag in one word only': [flags(1n << 8n), /contradict/],
    'a MemWAL': [(s) => s.with({ segments: [{ ...s.segments[0], name: '__lance_mem_wal' }] }), /MemWAL/],
    'legacy files': [
      (s) => s.with({ manifest: { dataFormat: { ...s.manifest.dataFormat, version: '0.1' } } }),
      /format 0.1/,
    ],
    'no writer': [(s) => s.with({ manifest: { writer: undefined } }), /row counts/],
    'a newer ledger': [
      (s) => s.with({ manifest: { tableMetadata: { [LEDGER_KEY]: '{"format":2}' } } }),
      /newer release/,
    ],
  };

  it.each(Object.keys(CASES))('refuses %s before any work, and again when it appears during the job', async (name) => {
    const [change, message] = CASES[name];
    for (const during of [false, true]) {
      const uri = env.newUri();
      const native = await makeTable(uri);
      const spoil = () => native.createIndex('id').then(() => rewriteLatest(uri, change));
      if (during) raceCommit(uri, spoil);
      else await spoil();
      expect(await failureOf(append(uri))).toMatchObject({
        type: 'UnsupportedTable',
        message: expect.stringMatching(message),
      });
      expect(latestOf(uri).version).toBe(6);
      expectNoStrays(uri);
    }
  });

  it('carries unknown fields through', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    const $unknown = [{ no: 99, wireType: 0, data: Uint8Array.of(7) }];
    rewriteLatest(uri, (s) =>
      s.with({ manifest: { $unknown }, fragments: s.fragments.map((each) => ({ ...each, $unknown })) }),
    );
    await env.lance.overwriteWhere({ table: { uri }, predicate: 'day = 3' });
    const { manifest, fragments } = latestOf(uri);
    for (const each of [manifest, ...fragments])
      expect(each.$unknown.map(({ no, data }) => [no, ...data])).toEqual([[99, 7]]);
  });
});

describe('the manifest', () => {
  it('loses nothing of what LanceDB wrote when it is decoded and encoded', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri, { stable: true });
    await native.createIndex('text', { config: lancedb.Index.fts() });
    await native.update({ where: 'id % 7 = 0', values: { day: 9 } });
    await native.addColumns([{ name: 'extra', valueSql: 'id' }]);
    await native.optimize();
    await native.delete('id = 5');
    const content = ({ manifest: { indexOffset, transactionOffset, ...manifest }, fragments, segments }) => ({
      manifest,
      fragments,
      segments,
    });
    for (const version of versionsOf(uri)) {
      // Copies, so that the fragments are really encoded.
      const copy = version.with({ fragments: version.fragments.map((each) => ({ ...each })) });
      expect(content(decodeManifestFile(encodeManifestFile(copy), 'copy'))).toEqual(content(version));
    }
  });

  it('is dated, signed, and has its transaction both inline and as a file', async () => {
    const uri = env.newUri();
    const native = await makeTable(uri);
    const started = Date.now();
    await append(uri);
    const { manifest, bytes } = latestOf(uri);
    expect((await native.listVersions()).at(-1).timestamp.getTime()).toBeGreaterThanOrEqual(started - 1);
    expect(manifest.writer.library).toBe('temporal-lance');
    expect(bytes.includes(readFileSync(join(uri, '_transactions', manifest.transactionFile)))).toBe(true);
  });

  it('is refused with the name of the file when it is cut short', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    const { name, bytes } = latestOf(uri);
    writeFileSync(join(uri, '_versions', name), bytes.subarray(40));
    expect(await failureOf(append(uri))).toMatchObject({
      type: 'DamagedTable',
      message: expect.stringContaining(name),
    });
  });

  it('is not published when it would be unsound', async () => {
    const uri = env.newUri();
    await makeTable(uri);
    rewriteLatest(uri, (snapshot) => snapshot.with({ fragments: snapshot.fragments.toReversed() }));
    expect((await failureOf(append(uri))).message).toMatch(/unsound: fragment \d is out of order/);
    expect(latestOf(uri).version).toBe(5);
    expectNoStrays(uri);
  });
});
