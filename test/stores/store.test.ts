import dns from 'node:dns';
import { ContainerClient } from '@azure/storage-blob';
import pLimit from 'p-limit';
import { afterAll, afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { collect, type Store } from '../../src/storage/store.js';
import { freePort } from '../support/ports.js';
import * as support from './support/index.js';
import { failure, resolverFor, scratchFolder, uniqueName } from './support/resolver.js';

const { answer, loseReply, s3Error } = support;
const [minio, azurite, gcs] = await Promise.all([support.startMinio(), support.startAzurite(), support.startGcs()]);
const clouds = await Promise.all(
  Object.entries({ S3: minio, Azure: azurite, GCS: gcs }).map(async ([name, service]) => {
    const proxy = await support.startProxy(service.url);
    const open = (options = service.options(proxy.url), root = service.root) =>
      resolverFor({ storage: { [root]: options } }).store(`${root}/${uniqueName()}/a b%25ü`);
    return { name, service, proxy, open };
  }),
);
const [s3, azure, google] = clouds as [(typeof clouds)[0], (typeof clouds)[0], (typeof clouds)[0]];

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
  vi.useRealTimers();
  for (const { proxy } of clouds) proxy.reset();
});
afterAll(() => Promise.all(clouds.flatMap(({ proxy, service }) => [proxy.stop(), service.stop()])));

const bytes = (text: string) => Buffer.from(text);
const read = async (store: Store, ...call: Parameters<Store['get']>) => {
  const found = await store.get(...call);
  return found && Buffer.from(found).toString();
};
const paths = async (store: Store) => (await collect(store.walk(''))).map(({ path }) => path).sort();

describe.each([...clouds, { name: 'a disk', open: () => resolverFor().store(scratchFolder()) }])(
  'on $name',
  ({ open }) => {
    test('objects are read whole, in ranges, or found missing', async () => {
      const store = await open();
      const path = 'x=1/a+b %41$é.bin';
      await store.put(path, bytes('0123456789'));
      expect(await read(store, path)).toBe('0123456789');
      expect(await read(store, path, { offset: 2, length: 3 })).toBe('234');
      expect(await read(store, path, { offset: 8, length: 5 })).toBe('89');
      expect(await read(store, path, { offset: 3, length: 0 })).toBe('');
      expect(await read(store, path, { offset: 20, length: 5 })).toBe('');
      expect(await collect(store.walk(''))).toEqual([
        { ...(await store.head(path)), modifiedMs: expect.closeTo(Date.now(), -5) },
      ]);
      for (const missing of ['other', 'x=1', '']) {
        expect([await store.get(missing), await store.head(missing)]).toEqual([undefined, undefined]);
      }
    });

    test('listings and deletes keep to their folder', async () => {
      const store = await open();
      for (const path of ['a/1', 'a/2', 'a/b/3', 'a-b/4', 'ab']) await store.put(path, bytes(path));
      expect((await collect(store.names('a'))).sort()).toEqual(['1', '2']);
      expect((await collect(store.folders(''))).sort()).toEqual(['a', 'a-b']);
      expect(await paths(store.child('a'))).toEqual(['1', '2', 'b/3']);
      expect(await collect(store.names('none'))).toEqual([]);
      await store.deleteFolder('a');
      await store.delete(['a-b/4', 'never-there']);
      expect(await paths(store)).toEqual(['ab']);
    });

    test('names that XML has to escape or could trim are listed and deleted as they are', async () => {
      const store = await open();
      const names = [' a ', '007', `<&amp;'">`];
      for (const name of names) await store.put(name, bytes(name));
      expect(await paths(store)).toEqual(names);
      await store.deleteFolder('');
      expect(await paths(store)).toEqual([]);
    });

    test('a copy has the same bytes, and says when its source is missing', async () => {
      const store = await open();
      await store.put('from/a b+%', bytes('rows'));
      expect(await store.copy('from/a b+%', 'to/c d')).toBe(true);
      expect(await read(store, 'to/c d')).toBe('rows');
      expect(await store.copy('none', 'to/none')).toBe(false);
    });

    test('of 16 racing puts of one name, exactly one wins', async () => {
      const store = await open();
      await store.proveConditionalPut('scratch');
      const won = await Promise.all(Array.from({ length: 16 }, (_, n) => store.putIfAbsent('v', bytes(`${n}`))));
      expect(won.filter(Boolean)).toHaveLength(1);
      expect(await read(store, 'v')).toBe(`${won.indexOf(true)}`);
      expect(await paths(store)).toEqual(['v']);
    });
  },
);

describe.each(clouds)('on a troubled $name', ({ open, proxy, service }) => {
  test('a request that is never answered is given up and made again', async () => {
    const store = await open();
    await store.put('a', bytes('a'));
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    proxy.inject(/./, () => new Promise(() => void vi.advanceTimersByTime(300_000)), 1);
    expect(await read(store, 'a')).toBe('a');
  }, 10_000);

  test.each([
    ['read', (store: Store) => store.get('a', { offset: 0, length: 1e6 })],
    ['put', (store: Store) => store.put('a', new Uint8Array(1e6))],
    ['put-if-absent', (store: Store) => store.putIfAbsent('b', new Uint8Array(1e6))],
  ])('a %s has two more seconds for each MB', async (_, transfer) => {
    const store = await open();
    await store.put('a', new Uint8Array(1e6));
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    for (const [waitMs, requests] of [
      [301_999, 1],
      [302_000, 2],
    ]) {
      proxy.reset();
      proxy.inject(/./, (request, forward) => (vi.advanceTimersByTime(waitMs), forward(request)), 1);
      await transfer(store);
      expect(proxy.requests).toHaveLength(requests);
    }
  });

  test('a download that breaks off is made again within a minute', async () => {
    const store = await open();
    await store.put('a', bytes('whole'));
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    const cut = async (request, forward) => {
      const reply = await forward(request);
      return { ...reply, headers: { ...reply.headers, connection: 'close' }, body: 'wh' };
    };
    proxy.inject(/./, cut, 1);
    let seconds = 0;
    const clock = setInterval(() => seconds++ < 60 && vi.advanceTimersByTime(1000), 50);
    onTestFinished(() => clearInterval(clock));
    expect(await read(store, 'a')).toBe('whole');
  }, 10_000);

  test.each([
    ['ENOTFOUND', [Object.assign(new Error('getaddrinfo ENOTFOUND'), { code: 'ENOTFOUND' })]],
    ['ECONNREFUSED', [null, ['127.0.0.1', '127.0.0.2'].map((address) => ({ address, family: 4 }))]],
  ])('a wrong endpoint is named, with the cause %s', async (cause, found) => {
    const endpoint = `http://store.invalid:${await freePort()}`;
    vi.spyOn(dns, 'lookup').mockImplementation((...call) => process.nextTick(call.at(-1), ...found));
    const error = await (await open(service.options(endpoint))).get('a').catch((error) => error);
    expect(error).toMatchObject(failure('Unavailable', new RegExp(cause)));
    expect(error.message).toContain(endpoint);
  });

  test('throttling and broken connections are retried', async () => {
    const store = await open();
    const faults = [
      proxy.inject(/./, answer(503), 1),
      proxy.inject(/./, answer(429), 1),
      proxy.inject(/./, loseReply, 1),
    ];
    await store.put('a', bytes('a'));
    expect(faults.map(({ hits }) => hits)).toEqual([1, 1, 1]);
    expect(await read(store, 'a')).toBe('a');
  });

  test('a long Retry-After is passed on at once', async () => {
    proxy.inject(/./, answer(503, '', { 'retry-after': '30' }));
    await expect((await open()).head('a')).rejects.toMatchObject({ type: 'Unavailable', retryAfterMs: 30_000 });
    expect(proxy.requests).toHaveLength(1);
  });

  test('a denied request is not retried, and is not taken for a missing object', async () => {
    proxy.inject(/./, answer(403));
    await expect((await open()).get('a')).rejects.toMatchObject(failure('PermissionDenied'));
    expect(proxy.requests).toHaveLength(1);
  });

  test('a conditional put whose reply is lost leaves its bytes for the caller to read back', async () => {
    const store = await open();
    proxy.inject(/./, loseReply, 1);
    expect(await store.putIfAbsent('v', bytes('mine'))).toBe(false);
    expect(await read(store, 'v')).toBe('mine');
  });
});

describe('the proof of put-if-absent', () => {
  async function behindNewProxy(fault: support.Fault) {
    const proxy = await support.startProxy(minio.url);
    proxy.inject(({ headers }) => 'if-none-match' in headers, fault);
    const store = await s3.open(minio.options(proxy.url));
    return store.proveConditionalPut('scratch').finally(proxy.stop);
  }

  test('refuses a store that ignores the condition', async () => {
    const store = await google.open(gcs.options(gcs.bareUrl));
    await expect(store.proveConditionalPut('')).rejects.toMatchObject(failure('UnsupportedTable', /ignores/));
    expect(await paths(store)).toEqual([]);
  });

  test('refuses a store that rejects the condition', async () => {
    await expect(behindNewProxy(s3Error(501, 'NotImplemented'))).rejects.toMatchObject(
      failure('UnsupportedTable', /conditional writes/),
    );
  });

  test('is made once for a bucket', async () => {
    await (await s3.open()).proveConditionalPut('scratch');
    s3.proxy.reset();
    await (await s3.open()).proveConditionalPut('scratch');
    expect(s3.proxy.requests).toEqual([]);
  });
});

describe('on S3', () => {
  const { proxy, open } = s3;

  test('a 409 during a race is retried, not taken for a loss', async () => {
    proxy.inject(/^PUT/, s3Error(409, 'ConditionalRequestConflict'), 1);
    expect(await (await open()).putIfAbsent('v', bytes('v'))).toBe(true);
  });

  test('a 304 for a conditional put means that the object exists', async () => {
    proxy.inject(/^PUT/, answer(304));
    expect(await (await open()).putIfAbsent('v', bytes('v'))).toBe(false);
  });

  test('a delete gets through a store that takes only a few keys of each batch', async () => {
    const taken = new Set<string>();
    proxy.inject(/\?delete/, async ({ body }) => {
      const keys = String(body).match(/<Key>.*?<\/Key>/g)!;
      for (const key of keys.splice(0, 3)) taken.add(key);
      const errors = keys.map((key) => `<Error>${key}<Code>SlowDown</Code></Error>`);
      return { status: 200, body: `<DeleteResult>${errors.join('')}</DeleteResult>` };
    });
    await (await open()).delete(Array.from({ length: 20 }, (_, n) => `${n}`));
    expect(taken.size).toBe(20);
  });

  test('with disable_bulk_delete, objects are deleted one by one', async () => {
    proxy.inject(/\?delete/, s3Error(501, 'NotImplemented'));
    const store = await open({ ...minio.options(proxy.url), disable_bulk_delete: 'true' });
    await store.put('a', bytes('a'));
    await store.delete(['a', 'never-there']);
    expect(await paths(store)).toEqual([]);
  });

  test.each([
    [{ request_payer: 'requester' }, 'x-amz-request-payer', 'requester'],
    [{ aws_security_token: 'a-token' }, 'x-amz-security-token', 'a-token'],
  ])('the option %o is sent', async (option, header, value) => {
    const sent = proxy.inject(({ headers }) => headers[header] === value, answer(404));
    await (await open({ ...minio.options(proxy.url), ...option })).head('a');
    expect(sent.hits).toBe(1);
  });

  test('a HEAD that is refused with 400 and no body counts as lapsed credentials', async () => {
    proxy.inject(/^HEAD/, answer(400));
    await expect((await open()).head('a')).rejects.toMatchObject(failure('PermissionDenied'));
  });

  test('an object too large for one copy is copied in parts', async () => {
    const store = await open();
    const content = Buffer.alloc(12 * 1024 * 1024 + 1, 'not a power of two');
    await store.put('big', content);
    proxy.inject(/x-id=CopyObject/, s3Error(400, 'InvalidRequest'));
    expect(await store.copy('big', 'copy')).toBe(true);
    expect(proxy.requests.filter((line) => line.includes('partNumber'))).toHaveLength(3);
    expect(content.equals((await store.get('copy'))!)).toBe(true);
  });

  test('a copy that fails inside a 200 is retried', async () => {
    const store = await open();
    await store.put('a', bytes('a'));
    proxy.inject(/x-id=CopyObject/, s3Error(200, 'InternalError'), 1);
    await store.copy('a', 'b');
    expect(await read(store, 'b')).toBe('a');
  });

  test('a batch delete that partly fails is repeated, unless a key was denied', async () => {
    const store = await open();
    const partly = (code: string) =>
      answer(200, `<DeleteResult><Error><Key>a</Key><Code>${code}</Code></Error></DeleteResult>`);
    await store.put('a', bytes('a'));
    proxy.inject(/\?delete/, partly('AccessDenied'), 1);
    await expect(store.delete(['a'])).rejects.toMatchObject(failure('PermissionDenied', /a was not deleted/));
    proxy.inject(/\?delete/, partly('InternalError'), 1);
    await store.delete(['a']);
    expect(await paths(store)).toEqual([]);
  });

  test('a missing bucket is not taken for a missing object', async () => {
    const store = await open(undefined, 's3://no-such-bucket');
    await expect(store.get('a')).rejects.toMatchObject(failure('InvalidInput', /NoSuchBucket/));
  });

  test('aliases win over the environment, for LanceDB and for us', async () => {
    vi.stubEnv('AWS_SESSION_TOKEN', 'a-token-of-another-identity');
    vi.stubEnv('AWS_ENDPOINT_URL_S3', support.OFFLINE_ENV.AWS_ENDPOINT);
    const { aws_access_key_id, aws_secret_access_key } = minio.options();
    const aliases = { endpoint: minio.url, access_key_id: aws_access_key_id!, secretAccessKey: aws_secret_access_key! };
    const store = await open({ ...aliases, AWS_ALLOW_HTTP: 'true' });
    const { connect } = await import('@lancedb/lancedb');
    await (await connect(store.uri, { storageOptions: await store.lanceOptions() })).createTable('t', [{ id: 1 }]);
    expect(await collect(store.folders(''))).toEqual(['t.lance']);
  });

  test('the environment alone is enough', async () => {
    for (const [name, value] of Object.entries(minio.options())) vi.stubEnv(name.toUpperCase(), value);
    expect(await (await open({})).putIfAbsent('v', bytes('v'))).toBe(true);
  });

  test('our objects are encrypted as the options say', async () => {
    const seen: object[] = [];
    proxy.inject(/^PUT/, async ({ headers }) => (seen.push(headers), { status: 200, body: '<CopyObjectResult/>' }));
    const store = await open({ ...minio.options(proxy.url), server_side_encryption: 'aws:kms', sse_kms_key_id: 'k1' });
    await store.put('a', bytes('a'));
    await store.copy('a', 'b');
    const kms = { 'x-amz-server-side-encryption': 'aws:kms', 'x-amz-server-side-encryption-aws-kms-key-id': 'k1' };
    expect(seen).toMatchObject([kms, kms]);
  });

  test.each([
    [{ allow_http: 'false' }, 'InvalidInput', /allow_http/],
    [{ use_opendal: 'true' }, 'InvalidInput', /use_opendal/],
    [{ s3_express: 'true' }, 'UnsupportedTable', /Express/],
    [{ aws_secret_access_key: '' }, 'InvalidInput', /both/],
  ])('the options %o are refused before any request', async (wrong, type, message) => {
    const store = await open({ ...minio.options(proxy.url), ...wrong });
    await expect(store.get('a')).rejects.toMatchObject(failure(type, message));
    expect(proxy.requests).toEqual([]);
  });
});

test.each([s3, azure])('on $name, a listing is fetched page by page', async ({ open, proxy, service }) => {
  const store = await open();
  const direct = await resolverFor({ storage: { [service.root]: service.options() } }).store(store.uri);
  const names = Array.from({ length: 1010 }, (_, n) => `${10_000 + n}`);
  await pLimit(8).map(names, (name) => direct.put(`v/${name}`, bytes('')));
  for await (const name of store.names('v')) if (name) break;
  expect(proxy.requests).toHaveLength(1);
  expect(await collect(store.names('v'))).toEqual(names);
  await direct.deleteFolder('v');
  expect(await paths(store)).toEqual([]);
});

describe('on Azure', () => {
  const { proxy, open } = azure;
  const { azure_storage_account_key, ...keyless } = azurite.options(proxy.url);

  test('a shared access signature is enough', async () => {
    const store = await open({ ...keyless, sas_token: await azurite.sas() });
    await store.put('a', bytes('a'));
    await store.copy('a', 'b');
    expect(await paths(store)).toEqual(['a', 'b']);
  });

  test.each(['sv=1&sig=a+b/c=', '?sv=1&sig=a%2Bb%2Fc%3D\n'])(
    'the signature %j is read as Lance reads it',
    async (sas) => {
      proxy.inject(/./, answer(404));
      await (await open({ ...keyless, sas_token: sas })).head('a');
      expect(proxy.requests).toEqual([expect.stringMatching(/\?sv=1&sig=a%2Bb%2Fc%3D$/)]);
    },
  );

  test('credential_type chooses among credentials', async () => {
    const both = { ...keyless, account_key: 'd3Jvbmc=', sas_token: await azurite.sas() };
    expect(await (await open({ ...both, credential_type: 'sas_token' })).putIfAbsent('v', bytes('v'))).toBe(true);
  });

  test.each([
    [{ encryption_key: 'a2V5' }, /encryption_key/],
    [{ credential_type: 'sas_token' }, /credential_type/],
  ])('the options %o are refused before any request', async (wrong, message) => {
    const store = await open({ ...azurite.options(proxy.url), ...wrong });
    await expect(store.get('a')).rejects.toMatchObject(failure('InvalidInput', message));
    expect(proxy.requests).toEqual([]);
  });

  test.each(['failed', 'aborted'])(
    'a pending copy that ends as %s is made again',
    async (ending) => {
      const store = await open();
      await store.put('a', bytes('a'));
      proxy.inject(/^PUT/, answer(202, '', { 'x-ms-copy-status': 'pending' }), 1);
      proxy.inject(/^HEAD/, answer(200, '', { 'x-ms-copy-status': ending }));
      proxy.inject(/^HEAD/, answer(200, '', { 'x-ms-copy-status': 'pending' }), 1);
      expect([await store.copy('a', 'b'), await read(store, 'b')]).toEqual([true, 'a']);
    },
    10_000,
  );

  test('the folders of a hierarchical namespace go with their files, deepest first', async () => {
    const store = await open();
    const container = new ContainerClient(`${azurite.options().azure_storage_endpoint}/lake${await azurite.sas()}`);
    const root = decodeURIComponent(new URL(store.uri).pathname.slice(1));
    for (const folder of ['a', 'a/b', 'a/b/c']) {
      await container.uploadBlockBlob(`${root}/${folder}`, '', 0, { metadata: { hdi_isfolder: 'true' } });
    }
    for (const path of ['a/b/c/1', 'file']) await store.put(path, bytes(path));
    for (const folder of ['a', 'file']) await store.deleteFolder(folder);
    const deleted = proxy.requests.filter((line) => line.startsWith('DELETE')).map((line) => line.split('/').at(-1));
    expect(deleted).toEqual(['1', 'c', 'b', 'a']);
  });
});

describe('on GCS', () => {
  const { proxy, open } = google;

  test.each(['google_storage_token', 'google_bearer_token', 'bearer_token'])('%s is sent as it is', async (name) => {
    const { google_storage_token, ...options } = gcs.options(proxy.url);
    const sent = proxy.inject(({ headers }) => headers.authorization === 'Bearer a-token', answer(404));
    await (await open({ ...options, [name]: 'a-token' })).head('a');
    expect(sent.hits).toBe(1);
  });

  test('STORAGE_EMULATOR_HOST, which Lance does not read, leads no request elsewhere', async () => {
    vi.stubEnv('STORAGE_EMULATOR_HOST', `${proxy.url}/elsewhere`);
    const store = await open();
    await store.put('a', bytes('a'));
    expect(await read(store, 'a')).toBe('a');
  });
});
