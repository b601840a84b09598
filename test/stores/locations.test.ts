import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { describe, expect, test, vi } from 'vitest';
import { ROOT } from '../../scripts/tools.js';
import { collect } from '../../src/storage/store.js';
import './support/service.js';
import { failure, resolverFor, scratchFolder } from './support/resolver.js';

function touch(path: string): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, '');
}

describe('a place has one spelling', () => {
  test.each([
    ['S3://lake/a/', 's3://lake/a'],
    ['s3://lake/', 's3://lake'],
    ['s3://lake/sp ace/%61', 's3://lake/sp%20ace/a'],
    ['s3://lake/100%/ü%C3%BC', 's3://lake/100%25/%C3%BC%C3%BC'],
    ['s3://lake/a%2520b/%3F%23', 's3://lake/a%2520b/%3F%23'],
    ['gs://lake/a%24t', 'gs://lake/a$t'],
    ['az://lake@acct.dfs.core.windows.net/t', 'abfss://lake@acct.dfs.core.windows.net/t'],
  ])('%s is %s', async (written, canonical) => {
    expect((await resolverFor().store(written)).uri).toBe(canonical);
    expect((await resolverFor().store(canonical)).uri).toBe(canonical);
  });

  test.each(['sp ace', 'ünï日本', '100%', 'a%20b', 'q?x', 'h#x'])(
    'the folder %s by path, URL and link',
    async (name) => {
      const root = scratchFolder();
      const path = join(root, name);
      symlinkSync(root, join(root, 'link'));
      const { href } = pathToFileURL(path);
      for (const written of [path, `${path}/`, href, href.replace('///', '/'), join(root, 'link', name)]) {
        expect((await resolverFor().store(written)).uri).toBe(path);
      }
    },
  );
});

test.each([
  ['s3+ddb://lake/t?ddbTableName=x', 'UnsupportedTable', /DynamoDB/],
  ['db://cloud/t', 'UnsupportedTable', /LanceDB Cloud/],
  ['memory://t', 'UnsupportedTable', /use a local path/],
  ['s3:/lake/t', 'InvalidInput', /names no bucket/],
  ['s3://lake/a/%2E%2E/b', 'InvalidInput', /segment/],
  ['abfss://lake@acct.dfs.core.chinacloudapi.cn/t', 'InvalidInput', /azure_storage_endpoint/],
  ['s3://lake/a#b', 'InvalidInput', /%23/],
  ['file://relative/path', 'InvalidInput', /names a host/],
])('%s is refused', async (uri, type, message) => {
  await expect(resolverFor().table({ uri })).rejects.toMatchObject(failure(type, message));
});

test('the longest prefix of whole segments gives the storage options', async () => {
  const region = (name: string) => ({ region: name });
  const storage = { 's3://': region('any'), 's3://lake/': region('lake'), 's3://lake/a b': region('deep') };
  const regionOf = async (uri: string) => (await (await resolverFor({ storage }).store(uri)).lanceOptions()).aws_region;
  const uris = ['s3://lake/a%20b/t', 's3://lake/a%20bc', 's3://lake-2/t'];
  vi.stubEnv('AWS_ALLOW_HTTP', 'true');
  expect(await Promise.all(uris.map(regionOf)).finally(vi.unstubAllEnvs)).toEqual(['deep', 'lake', 'any']);
});

describe('allowedRoots', () => {
  function fenced() {
    const root = scratchFolder();
    for (const file of ['in/own', 'in-2/other']) touch(join(root, file));
    symlinkSync(join(root, 'in-2'), join(root, 'in/folder-link'));
    symlinkSync(join(root, 'in-2/other'), join(root, 'in/file-link'));
    const catalogs = {
      inside: { impl: 'dir', properties: { root: join(root, 'in') } },
      outside: { impl: 'dir', properties: { root: join(root, 'in-2') } },
    } as const;
    return { root, resolver: resolverFor({ allowedRoots: [join(root, 'in'), 's3://lake/in'], catalogs }) };
  }
  const outside = failure('PermissionDenied', /outside this worker's allowedRoots/);

  test('admit what lies under them', async () => {
    const { root, resolver } = fenced();
    expect(await (await resolver.store(join(root, 'in'))).head('own')).toMatchObject({ size: 0 });
    for (const uri of [join(root, 'in/new/t.lance'), 's3://lake/in/t'])
      expect((await resolver.store(uri)).uri).toBe(uri);
  });

  test('refuse neighbours, parents and links that lead out', async () => {
    const { root, resolver } = fenced();
    const paths = ['in-2', 'in/../in-2', 'in/folder-link/new'].map((path) => `${root}/${path}`);
    for (const uri of [...paths, `file://${root}/in/%2E%2E/in-2`, 's3://lake/in-2', 's3://lake', 'gs://lake/in']) {
      await expect(resolver.table({ uri }), uri).rejects.toMatchObject(outside);
    }
    const store = await resolver.store(join(root, 'in'));
    await expect(async () => store.get('file-link')).rejects.toMatchObject(outside);
    await expect(resolver.sibling({ store }, join(root, 'in-2'))).rejects.toMatchObject(outside);
  });

  test('hold for catalogs, before anything is declared', async () => {
    const { root, resolver } = fenced();
    await expect(resolver.table({ catalog: 'outside', id: ['t'] }, { declareFor: 'job' })).rejects.toMatchObject(
      outside,
    );
    for (const id of [['..'], ['../in-2/t'], ['a$b']]) {
      await expect(resolver.table({ catalog: 'inside', id }, { declareFor: 'job' })).rejects.toMatchObject(
        failure('InvalidInput', /cannot be part of an id/),
      );
    }
    expect(readdirSync(join(root, 'in-2'))).toEqual(['other']);
    expect(existsSync(join(root, 'in/__manifest'))).toBe(false);
  });
});

test('a worker that cannot see the pinned folder says so', async () => {
  const uri = join(scratchFolder(), 'elsewhere.lance');
  await expect(resolverFor().table({ uri }, { pinnedUri: uri })).rejects.toMatchObject(
    failure('JobLost', new RegExp(`${hostname()} cannot see .* another host`)),
  );
});

test('a folder lists its tables at any depth, and nothing inside them', async () => {
  const root = scratchFolder();
  const folders = [
    'b.lance',
    'a/plain',
    'b.lance/tree/branch',
    'new.lance/_staging/view.lance',
    '__manifest',
    'gone.lance',
  ];
  for (const folder of folders) touch(join(root, folder, '_versions/1.manifest'));
  touch(join(root, 'gone.lance/.lance-deregistered'));
  expect(await collect(resolverFor().tables({ folder: root }))).toEqual([
    { uri: join(root, 'a/plain') },
    { uri: join(root, 'b.lance') },
  ]);
});

test('an unknown catalog is refused with the names of the known ones', async () => {
  const resolver = resolverFor({ catalogs: { local: { impl: 'dir', properties: { root: '.' } } } });
  await expect(resolver.table({ catalog: 'constructor', id: ['t'] })).rejects.toMatchObject(
    failure('InvalidInput', /which has: local/),
  );
});

test('configured and echoed secrets are removed from text', () => {
  const resolver = resolverFor({
    storage: { 's3://lake': { secretAccessKey: 'top/secret+1', aws_region: 'eu-west-1' } },
    catalogs: {
      c: { impl: 'rest', properties: { uri: 'http://127.0.0.1:1', 'headers.Authorization': 'Bearer abcdef' } },
    },
  });
  expect(resolver.redact('top/secret+1 top%2Fsecret%2B1 abcdef eu-west-1 ?sig=xyz&se=1 http://me:pw@host/a')).toBe(
    '[redacted] [redacted] [redacted] eu-west-1 ?sig=[redacted]&se=1 http://me:[redacted]@host/a',
  );
});

test.each([
  ['s3', '@aws-sdk/client-s3'],
  ['gs', '@google-cloud/storage'],
  ['az', '@azure/storage-blob'],
])('without its SDK, %s:// says what to install', (scheme, sdk) => {
  const install = scratchFolder();
  for (const part of ['package.json', 'dist/storage', 'dist/contract']) {
    cpSync(join(ROOT, part), join(install, part), { recursive: true });
  }
  mkdirSync(join(install, 'node_modules'));
  for (const name of ['zod', 'p-limit', 'lru-cache']) {
    symlinkSync(join(ROOT, 'node_modules', name), join(install, 'node_modules', name));
  }
  const script = `
    import { Secrets } from './dist/storage/secrets.js';
    import { Stores } from './dist/storage/stores.js';
    await new Stores({ storage: {} }, new Secrets()).open('${scheme}://lake').get('a').catch((e) => console.log(e.message));`;
  const printed = execFileSync(process.execPath, ['--input-type=module', '-e', script], { cwd: install });
  expect(String(printed)).toContain(`npm install ${sdk}`);
});
