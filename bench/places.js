// Where the tables lie while they are worked on: local disk, or MinIO behind a proxy that delays each request.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { basename, dirname, join } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import { createJiti } from 'jiti';
import { Resolver } from '../dist/catalog/resolver.js';
import { lanceConfig } from '../dist/contract/config.js';
import { collect } from '../dist/storage/store.js';
import { TOOLS } from '../scripts/tools.js';
import { linkCopy } from './tables.js';

const LATENCY_MS = 20;

// Importing this also points the cloud SDKs' fallbacks at loopback.
const { startMinio, startProxy } = await createJiti(import.meta.url).import('../test/stores/support/index.ts');

const opener = (storageOptions) => async (uri) =>
  (await lancedb.connect(dirname(uri), { storageOptions, readConsistencyInterval: 0 })).openTable(
    basename(uri, '.lance'),
    [],
    { storageOptions },
  );

/** `fresh(fixture)` gives the URI of an untouched copy, or of no table yet. It ends the copy before it. */
export const PLACES = {
  async disk() {
    const folder = join(TOOLS, 'bench', `run-${process.pid}`);
    const stop = () => fs.rmSync(folder, { recursive: true, force: true });
    let copies = 0;
    const fresh = async (fixture) => {
      stop();
      const uri = join(folder, `t${copies++}.lance`);
      if (fixture) linkCopy(fixture, uri);
      // What the last run left unwritten must not be charged to the next.
      execFileSync('sync');
      return uri;
    };
    return { storageOptions: {}, open: opener({}), fresh, stop };
  },

  async minio() {
    const minio = await startMinio();
    const proxy = await startProxy(minio.url);
    proxy.latencyMs = LATENCY_MS;
    const resolver = new Resolver(lanceConfig.parse({ storage: { [minio.root]: minio.options() } }));
    const uploaded = new Map();
    // No work removes a file, so taking away what it added restores the table.
    const fresh = async (fixture) => {
      if (!uploaded.has(fixture)) uploaded.set(fixture, { uri: `${minio.root}/t${uploaded.size}.lance` });
      const copy = uploaded.get(fixture);
      const store = await resolver.store(copy.uri);
      if (!copy.files) {
        const source = fixture && (await resolver.store(fixture));
        copy.files = new Set(source ? (await collect(source.walk(''))).map(({ path }) => path) : []);
        for (const path of copy.files) await store.put(path, await source.get(path));
      }
      await store.delete(
        (await collect(store.walk(''))).map(({ path }) => path).filter((path) => !copy.files.has(path)),
      );
      proxy.requests.length = 0;
      return copy.uri;
    };
    const stop = async () => {
      await resolver.close();
      await proxy.stop();
      await minio.stop();
    };
    return { storageOptions: minio.options(proxy.url), open: opener(minio.options()), fresh, stop };
  },
};
