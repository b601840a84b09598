import { join } from 'node:path';
import { afterAll, describe } from 'vitest';
import { behavesAsEverywhere } from './support/behaviour.js';
import * as support from './support/index.js';
import { bucketPlace, catalogPlace } from './support/places.js';

const services: support.Service[] = [];
async function kept<Started extends support.Service>(starting: Promise<Started>): Promise<Started> {
  services.push(await starting);
  return starting;
}
afterAll(() => Promise.all(services.map((service) => service.stop())));

const minio = await kept(support.startMinio());
const inBucket = { files: `${minio.root}/files`, storage: { [`${minio.root}/files`]: minio.options() } };
const onMinio = (folder: string) => support.dirProperties(`${minio.root}/${folder}`, minio.options());

describe('S3', () => behavesAsEverywhere(() => bucketPlace(minio)));
describe('Azure', () => behavesAsEverywhere(async () => bucketPlace(await kept(support.startAzurite()))));
describe('GCS', () => behavesAsEverywhere(async () => bucketPlace(await kept(support.startGcs()))));

describe('a dir catalog on a disk', () =>
  behavesAsEverywhere((files) =>
    catalogPlace({ impl: 'dir', properties: { root: join(files, 'a b 100% ü') } }, ['sales'], { files }),
  ));

describe('a dir catalog on S3', () =>
  behavesAsEverywhere(() => catalogPlace({ impl: 'dir', properties: onMinio('dir ü') }, [], inBucket)));

describe('a REST catalog that vends credentials', () =>
  behavesAsEverywhere(async () => {
    const server = await kept(support.startRestCatalog(onMinio('rest')));
    const [catalog, store] = [await kept(support.startProxy(server.url)), await kept(support.startProxy(minio.url))];
    support.vendCredentials(catalog, store, minio);
    const native = { uri: server.url };
    return catalogPlace({ impl: 'rest', properties: { uri: catalog.url } }, ['sales'], { ...inBucket, native });
  }));

describe('a REST catalog that manages versions', () =>
  behavesAsEverywhere(async (files) => {
    const properties = { root: join(files, 'a b ü'), table_version_tracking_enabled: 'true' };
    const { url } = await kept(support.startRestCatalog(properties));
    return catalogPlace({ impl: 'rest', properties: { uri: url } }, ['sales'], { files });
  }));

const { GRAVITINO_LANCE_URI: uri, GRAVITINO_NAMESPACE: namespace = 'lance_catalog.tests' } = process.env;
if (uri) {
  describe('Gravitino', () =>
    behavesAsEverywhere((files) =>
      catalogPlace({ impl: 'rest', properties: { uri } }, namespace.split('.'), { files }),
    ));
}
