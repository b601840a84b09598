// The same random history is cleaned up by pylance and by this package.
import { cpSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { encodeManifestFile } from '../../dist/lance/format/manifest-file.js';
import { useLance } from '../support/harness.js';
import { filesOf, versionsOf } from '../support/tables.js';
import { usePylance } from './support/pylance.js';

const env = useLance();
const pylance = usePylance();

const MAKE_HISTORY = `
  import random, time, uuid
  rng = random.Random(seed)
  ids = iter(range(10**6))
  blobs = seed % 3 == 0
  def rows():
    new = [next(ids) for _ in range(rng.randint(2, 4) if blobs else rng.randint(5, 40))]
    columns = {"id": pa.array(new, pa.int32()), "day": pa.array([id % 5 for id in new], pa.int32())}
    if not blobs: return pa.table(columns)
    schema = pa.schema([("id", pa.int32()), ("day", pa.int32()), lance.blob_field("blob")])
    return pa.table({**columns, "blob": lance.blob_array([bytes([id % 256]) * 70_000 for id in new])}, schema)
  def orphan():
    path = rng.choice(["data/%s.lance", "_deletions/0-1-%s.arrow", "_indices/%s/part", "_transactions/1-%s.txn"])
    path = os.path.join(uri, path % uuid.uuid4())
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open(path, "w").write("x")
    os.utime(path, (time.time(), time.time() - rng.choice([0, 6, 8]) * 86400))
  def branch():
    fork = ds.create_branch(f"b/{step}", ds.version)
    if rng.random() < 0.5: lance.write_dataset(rows(), fork, mode="append")
  lance.write_dataset(rows(), uri, data_storage_version="2.2", enable_stable_row_ids=seed % 2 == 1)
  for step in range(24):
    ds = lance.dataset(uri)
    earlier = rng.choice(ds.versions())["version"]
    rng.choices(*zip(
      (lambda: ds.insert(rows()), 6),
      (lambda: ds.delete(f"id % 7 = {rng.randrange(7)}"), 3),
      (lambda: blobs or ds.update({"day": "day + 1"}, f"id % 5 = {rng.randrange(5)}"), 1),
      (lambda: ds.insert(rows(), mode="overwrite"), 1),
      (lambda: ds.optimize.compact_files(), 2),
      (lambda: ds.create_scalar_index("id", "BTREE", replace=True), 2),
      (lambda: ds.optimize.optimize_indices(), 1),
      (lambda: ds.tags.create(f"t{step}", earlier), 0.7),
      (lambda: ds.checkout_version(earlier).restore(), 1),
      (branch, 0.5),
      (orphan, 3),
    ))[0]()`;

/** A digest of every version and branch, through the index and with the blobs' bytes. */
const READ_ALL = `
  def digest(each):
    each.validate()
    found = sorted(each.to_table(columns=["id", "day"], filter="id >= 0").to_pylist(), key=lambda row: row["id"])
    if "blob" in each.schema.names and found:
      found.append([blob.read() for blob in each.take_blobs("blob", indices=list(range(len(found))))])
    return hashlib.sha256(repr(found).encode()).hexdigest()
  names = [version["version"] for version in ds.versions()]
  return {
    **{name: digest(ds.checkout_version(name)) for name in names},
    **{name: digest(ds.checkout_version((name, None))) for name in ds.branches.list()},
  }`;

const CLEAN_UP = `
  from datetime import timedelta
  ds.cleanup_old_versions(older_than=timedelta(days), retain_versions=keep, error_if_tagged_old_versions=False)
  return [branch["parent_version"] for branch in ds.branches.list().values()]`;

/** Spreads the versions and their files over the past, a day apart. Tags and branches record their manifest's size. */
function backdate(uri: string) {
  const sizes = new Map<number, number>();
  const written = filesOf(uri).map((path) => [join(uri, path), statSync(join(uri, path)).mtimeMs] as const);
  for (const [age, snapshot] of versionsOf(uri).reverse().entries()) {
    const timestamp = {
      ...snapshot.manifest.timestamp,
      seconds: BigInt(Math.floor(Date.now() / 1000 - (age + 0.5) * 86_400)),
    };
    const bytes = encodeManifestFile(snapshot.with({ manifest: { timestamp } }));
    writeFileSync(join(uri, '_versions', snapshot.name), bytes);
    const { seconds, nanos } = snapshot.manifest.timestamp;
    const [madeMs, moved] = [Number(seconds) * 1000 + nanos / 1e6, Number(timestamp.seconds) - 1];
    // Planted orphans keep the age that they were given.
    for (const [path, ms] of written) if (ms <= madeMs + 1 && ms > madeMs - 3_600_000) utimesSync(path, moved, moved);
    sizes.set(snapshot.version, bytes.length);
  }
  for (const path of filesOf(uri).filter((each) => each.startsWith('_refs/'))) {
    const ref = JSON.parse(readFileSync(join(uri, path), 'utf8'));
    writeFileSync(
      join(uri, path),
      JSON.stringify({ ...ref, manifestSize: sizes.get(ref.version ?? ref.parentVersion) }),
    );
  }
}

test.each(Array.from({ length: 30 }, (_, seed) => seed))(
  'history %i loses the files that it loses to pylance, and what is kept reads in full',
  async (seed) => {
    const [uri, keep, days] = [env.newUri(), 1 + (seed % 4) * 2, [0, 0, 3, 7, 12][seed % 5]];
    await pylance.run(MAKE_HISTORY, { uri, seed });
    if (days > 0) backdate(uri);
    const contents = await pylance.on(uri, READ_ALL);
    const sizes = new Map(filesOf(uri).map((path) => [path, statSync(join(uri, path)).size]));

    // A branch names its table's path, so both have to clean up in the same place.
    const copy = { recursive: true, preserveTimestamps: true };
    cpSync(uri, `${uri}.saved`, copy);
    const branchPoints = await pylance.on(uri, CLEAN_UP, { keep, days });
    const keptByPylance = filesOf(uri);
    rmSync(uri, { recursive: true });
    cpSync(`${uri}.saved`, uri, copy);

    const { bytesFreed } = await env.lance.cleanup({ table: { uri }, olderThan: `${days}d`, keepVersions: keep });
    const kept = filesOf(uri);
    expect(keptByPylance.filter((path) => !kept.includes(path))).toEqual([]);
    // pylance keeps the version that a branch starts from, but not its transaction record.
    const records = versionsOf(uri).flatMap(({ version, manifest }) =>
      branchPoints.includes(version) ? `_transactions/${manifest.transactionFile}` : [],
    );
    expect(kept.filter((path) => !keptByPylance.includes(path) && !records.includes(path))).toEqual([]);
    expect(bytesFreed).toBe([...sizes].reduce((total, [path, size]) => total + (kept.includes(path) ? 0 : size), 0));
    expect(contents).toMatchObject(await pylance.on(uri, READ_ALL));
  },
);

test('a clone of a table with blob sidecars reads them after it is detached and its source is gone', async () => {
  const [table, target] = [{ uri: env.newUri() }, { uri: env.newUri() }];
  await pylance.run(MAKE_HISTORY, { uri: table.uri, seed: 3 });
  const { sourceVersion } = await env.lance.clone({ table, target });
  const original = (await pylance.on(table.uri, READ_ALL))[sourceVersion];
  expect(await pylance.on(target.uri, READ_ALL)).toEqual({ 1: original });
  await env.lance.detachClone({ table: target });
  rmSync(table.uri, { recursive: true });
  await env.lance.cleanup({ table: target, olderThan: 0 });
  expect(Object.values(await pylance.on(target.uri, READ_ALL))).toEqual([original]);
  expect(filesOf(target.uri).filter((path) => path.endsWith('.blob'))).not.toEqual([]);
});

test('a detached clone keeps its hold while it reads a base path that lies in its source', async () => {
  const [table, target] = [{ uri: env.newUri() }, { uri: env.newUri() }];
  const code = `
    bases = [lance.DatasetBasePath(uri + "/data", "inner", False)]
    lance.write_dataset(shaped("plain", 0, 5), uri, initial_bases=bases, target_bases=["inner"])`;
  await pylance.run(code, table);
  await env.lance.clone({ table, target });
  const { holdKeptFor } = await env.lance.detachClone({ table: target });
  await pylance.on(table.uri, 'ds.insert(shaped("plain", 5, 1), mode="overwrite")');
  await env.lance.cleanup({ table, olderThan: 0 });
  expect(await pylance.rows(target.uri)).toHaveLength(5);
  expect(holdKeptFor).toEqual(['its latest version']);
});
