import pLimit from 'p-limit';
import { afterAll, expect, test } from 'vitest';
import { encodeManifestFile } from '../../dist/lance/format/manifest-file.js';
import { manifestPath } from '../../dist/lance/format/paths.js';
import { requireLatest } from '../../dist/lance/versions.js';
import { collect } from '../../src/storage/store.js';
import { useLance } from '../support/harness.js';
import { rows } from '../support/tables.js';
import { idsIn } from './support/behaviour.js';
import * as support from './support/index.js';
import { bucketPlace } from './support/places.js';
import { resolverFor } from './support/resolver.js';

const minio = await support.startMinio();
const proxy = await support.startProxy(minio.url);
afterAll(() => Promise.all([proxy.stop(), minio.stop()]));
const place = bucketPlace(minio, proxy.url);
const env = useLance(place.config, false);

const DELETES_PER_SECOND = 200;

test('a cleanup of 1,200 versions outlasts a limit on deletes a second and the death of its worker', async () => {
  const table = await place.make('long');
  await (await place.open('long')).add(rows(7, 1), { mode: 'overwrite' });
  const { store } = await resolverFor(bucketPlace(minio).config).table(table);
  const { snapshot } = await requireLatest({ store });
  await pLimit(8).map(
    Array.from({ length: 1195 }, (_, at) => at + 6),
    (version) =>
      store.put(
        manifestPath(version, 'v2'),
        encodeManifestFile(snapshot.with({ manifest: { version: BigInt(version) } })),
      ),
  );

  const first = await env.spawnWorker('first');
  const readings: string[] = [];
  let [second, deletes, successor] = [0, 0, undefined];
  proxy.inject(/^POST .*\?delete/, async (request, forward) => {
    const [now, keys] = [Math.floor(performance.now() / 1000), String(request.body).split('<Key>').length - 1];
    if (now > second) [second, deletes] = [now, 0];
    if (deletes + keys > DELETES_PER_SECOND) return support.s3Error(503, 'SlowDown')(request, forward);
    deletes += keys;
    const reply = await forward(request);
    if (first.kill('SIGKILL')) successor ??= env.spawnWorker('second');
    readings.push(await idsIn(place.open('long')).then(String, String));
    return reply;
  });
  const result = await env.lance.cleanup({ table, olderThan: 0, heartbeatTimeout: '3s' });
  expect([result.versionsRemoved, successor !== undefined]).toEqual([1199, true]);
  expect(new Set(readings)).toEqual(new Set(['7']));
  const left = (await collect(store.walk(''))).map(({ path }) => path.split('/')[0]);
  expect(left).toEqual(['_transactions', '_versions', 'data']);
});
