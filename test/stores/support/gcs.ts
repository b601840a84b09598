import pLimit from 'p-limit';
import { ensureGcsEmulator } from './programs.js';
import { startProxy, type Fault, type Reply, type Request } from './proxy.js';
import { startService, type ObjectStoreService } from './service.js';

const OBJECTS = '/storage/v1/b/lake/o';

export interface Gcs extends ObjectStoreService {
  /** The emulator itself, which ignores preconditions. */
  bareUrl: string;
}

/** PyPI's gcp-storage-emulator, behind a front that adds preconditions and the part of the XML API that Lance uses. */
export async function startGcs(): Promise<Gcs> {
  const python = await ensureGcsEmulator();
  const flags = ['--host', '127.0.0.1', '--default-bucket', 'lake', '--in-memory', '--quiet'];
  const emulator = await startService({
    command: (port) => [python, '-m', 'gcp_storage_emulator', 'start', '--port', `${port}`, ...flags],
  });
  const front = await startProxy(emulator.url);
  const oneAtATime = pLimit(1);
  front.inject(/./, (request, forward) => oneAtATime(complete, request, forward));
  return {
    url: front.url,
    bareUrl: emulator.url,
    root: 'gs://lake',
    options: (url = front.url) => ({
      google_base_url: url,
      google_storage_token: 'gcs-test-token',
      allow_http: 'true',
    }),
    stop: () => front.stop().then(emulator.stop),
  };
}

interface GcsObject {
  name: string;
  size: string;
  updated: string;
  generation: string;
}

async function complete(request: Request, forward: Parameters<Fault>[1]): Promise<Reply> {
  const { pathname, searchParams: query } = new URL(request.url, 'http://front');
  const call = (method: string, url: string) => forward({ method, url, headers: {} });
  const json = async (url: string) => {
    const { status, body } = await call('GET', url);
    return status === 200 ? JSON.parse(String(body)) : undefined;
  };
  const isXml = /^\/lake(\/|$)/.test(pathname);
  const name = isXml ? decodeURIComponent(pathname.slice('/lake/'.length)) : (query.get('name') ?? '');
  const object = `${OBJECTS}/${encodeURIComponent(name)}`;

  const ifAbsent = (query.get('ifGenerationMatch') ?? request.headers['x-goog-if-generation-match']) === '0';
  if (ifAbsent && (await json(object))) return { status: 412 };
  if (request.method === 'GET' && (pathname === OBJECTS || (isXml && !name))) {
    const { items, prefixes } = await json(`${OBJECTS}?${query}`);
    const listing = {
      items: items.sort((a: GcsObject, b: GcsObject) => (a.name < b.name ? -1 : 1)),
      prefixes: prefixes.sort(),
    };
    return { status: 200, body: isXml ? listingXml(listing) : JSON.stringify(listing) };
  }
  if (!isXml) return forward(request);
  if (request.method === 'DELETE') return call('DELETE', object);

  const headers = { ...request.headers, 'content-type': 'application/octet-stream' };
  const reply = await forward({ ...request, headers, method: request.method.replace('HEAD', 'GET') });
  const stored: GcsObject | undefined = await json(object);
  const metadata = stored && { etag: stored.generation, 'last-modified': new Date(stored.updated).toUTCString() };
  return { ...reply, headers: { ...reply.headers, ...metadata } };
}

function listingXml({ items, prefixes }: { items: GcsObject[]; prefixes: string[] }): string {
  const contents = items.map(
    ({ name, size, updated }) =>
      `<Contents><Key>${name}</Key><Size>${size}</Size><LastModified>${updated}</LastModified></Contents>`,
  );
  const folders = prefixes.map((prefix) => `<CommonPrefixes><Prefix>${prefix}</Prefix></CommonPrefixes>`);
  return `<ListBucketResult>${contents.join('')}${folders.join('')}</ListBucketResult>`;
}
