import type { Minio } from './minio.js';
import { ensurePylance } from './programs.js';
import { editJson, s3Error, type Proxy } from './proxy.js';
import { startService, type Service } from './service.js';

const SERVE = `
import json, sys
from lance.namespace import RestAdapter
with RestAdapter("dir", json.loads(sys.argv[1]), host="127.0.0.1", port=int(sys.argv[2])):
    sys.stdin.read()
`;

/** pylance's Lance Namespace REST server, over a directory catalog with these properties. */
export async function startRestCatalog(properties: Record<string, string>): Promise<Service> {
  const python = await ensurePylance();
  return startService({ command: (port) => [python, '-c', SERVE, JSON.stringify(properties), `${port}`] });
}

/** The properties of a directory catalog in an object store. */
export function dirProperties(root: string, options: Record<string, string>): Record<string, string> {
  const storage = Object.entries(options).map(([name, value]) => [`storage.${name}`, value]);
  return { root, ...Object.fromEntries(storage), vend_input_storage_options: 'true' };
}

export interface Vending {
  /** Every key id, secret key and session token that was vended. */
  secrets: string[];
  /** Requests that the store refused for expired credentials. */
  refusals: { hits: number };
  /** Makes the store refuse all that was vended so far, whatever expiry was announced. */
  revoke(): void;
}

/**
 * Makes the catalog behind `catalog` vend, only on request, new STS credentials for the MinIO behind `store`. Without
 * `lifetimeMs` no expiry is announced. MinIO's shortest lifetime is 15 minutes, so the proxy does the refusing.
 */
export function vendCredentials(catalog: Proxy, store: Proxy, minio: Minio, lifetimeMs = Infinity): Vending {
  const expiries = new Map<string, number>();
  const secrets: string[] = [];
  const vend = editJson(async ({ storage_options, ...reply }, request) => {
    if (!JSON.parse(String(request.body)).vend_credentials) return reply;
    const identity = await minio.assumeRole();
    const expiry = Date.now() + lifetimeMs;
    expiries.set(identity.aws_access_key_id, expiry);
    secrets.push(...Object.values(identity));
    const announced = expiry < Infinity && { expires_at_millis: `${expiry}` };
    return { ...reply, storage_options: { ...minio.options(store.url), ...identity, ...announced } };
  });
  catalog.inject(/^POST \/v1\/table\/[^/]+\/(describe|declare)/, vend);
  const refusals = store.inject(
    ({ headers }) => {
      const keyId = /Credential=([^/]+)/.exec(headers.authorization ?? '')?.[1] ?? '';
      return (expiries.get(keyId) ?? Infinity) <= Date.now();
    },
    s3Error(400, 'ExpiredToken'),
  );
  return { secrets, refusals, revoke: () => expiries.forEach((_, keyId) => expiries.set(keyId, 0)) };
}
