import { realpathSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { unescape } from 'node:querystring';
import { LanceError } from '../contract/failures.js';

const PROVIDERS = { s3: 's3', gs: 'gcs', az: 'azure', abfss: 'azure' } as const;
export type Provider = (typeof PROVIDERS)[keyof typeof PROVIDERS];

export interface CloudLocation {
  provider: Provider;
  uri: string;
  /** Scheme and authority, such as `s3://lake`. */
  origin: string;
  /** The bucket or container. */
  bucket: string;
  /** The host of `container@account.dfs.core.windows.net`. */
  accountHost?: string;
  /** Decoded, without a `/` at either end. */
  key: string;
}

/** `uri` is the one spelling of the place: a real path, or a URL with encoded segments. */
export type Location = CloudLocation | { provider: 'local'; uri: string };

/** A URI is percent-decoded once; a bare path is taken as it is. */
export function parseLocation(text: string): Location {
  const [, written, rest = ''] = /^([a-z][a-z\d+.-]+):(\/.*)$/is.exec(text) ?? [];
  const scheme = written?.toLowerCase();
  if (!scheme) return { provider: 'local', uri: realPath(resolve(text.replace(/^~(?=\/|$)/, homedir))) };
  if (scheme !== 'file' && !Object.hasOwn(PROVIDERS, scheme)) throw unsupportedScheme(scheme);

  const invalid = (rule: string): LanceError => new LanceError('InvalidInput', `The URI ${text} ${rule}.`);
  if (/[?#]/.test(rest)) throw invalid('has a query or a fragment. In a name, write ? as %3F and # as %23');
  const [, authority = '', encoded = ''] = /^(?:\/\/([^/]*))?(.*)$/s.exec(rest) ?? [];
  const path = percentDecode(encoded);
  if (path.includes('\0')) throw invalid('contains a NUL character');
  if (scheme === 'file') {
    if (authority && authority !== 'localhost') throw invalid('names a host. Write file:///path, or a bare path');
    return { provider: 'local', uri: realPath(resolve('/', path)) };
  }

  const provider = PROVIDERS[scheme as keyof typeof PROVIDERS];
  const [, bucket, accountHost] = /^([\w.-]+)(?:@(\w+\.(?:dfs|blob)\.[a-z.]+))?$/.exec(authority) ?? [];
  if (!bucket || (accountHost && provider !== 'azure')) throw invalid(`names no bucket. Write ${scheme}://bucket/path`);
  if (accountHost && !/^\w+\.\w+\.(core\.windows\.net|fabric\.microsoft\.com)$/.test(accountHost)) {
    throw invalid('names a host that Lance does not know. Write az://container/path, and set azure_storage_endpoint');
  }
  const segments = path.split('/').slice(1);
  while (segments.at(-1) === '') segments.pop();
  if (segments.some((part) => ['', '.', '..'].includes(part))) throw invalid('has an empty, "." or ".." segment');
  const origin = accountHost ? `abfss://${authority}` : `${provider === 'azure' ? 'az' : scheme}://${bucket}`;
  return below({ provider, uri: origin, origin, bucket, accountHost, key: '' }, segments.join('/'));
}

export function below(parent: CloudLocation, folder: string): CloudLocation {
  const key = joinKey(parent.key, folder);
  const encoded = encodeURI(key).replace(/[?#]/g, encodeURIComponent);
  return { ...parent, key, uri: joinKey(parent.origin, encoded) };
}

export function joinKey(folder: string, path: string): string {
  return folder && path ? `${folder}/${path}` : folder + path;
}

/** The canonical form of a prefix in the config, which may also be a whole scheme, such as `s3://`. */
export function parsePrefix(text: string): string {
  return /^[a-z\d]+:\/\/$/.test(text) ? text : parseLocation(text).uri;
}

/** Compares whole segments of canonical spellings, so `s3://lake` does not hold `s3://lake-2`. */
export function isUnder(uri: string, prefix: string): boolean {
  return `${uri}/`.startsWith(prefix.endsWith('/') ? prefix : `${prefix}/`);
}

/** Resolves the links in as much of an absolute path as exists. */
export function realPath(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return dirname(path) === path ? path : join(realPath(dirname(path)), basename(path));
  }
}

/** A `%` that starts no escape stays, as it does in Lance. */
function percentDecode(text: string): string {
  return text.replace(/(%[\da-f]{2})+/gi, (escapes) => unescape(escapes));
}

function unsupportedScheme(scheme: string): LanceError {
  const reasons: Record<string, string> = {
    's3+ddb': 'their commits go through DynamoDB, and a commit past it could be lost',
    db: 'LanceDB Cloud and Enterprise maintain their tables themselves',
  };
  const reason = reasons[scheme] ?? 'use a local path, file://, s3://, gs://, az:// or abfss://';
  return new LanceError('UnsupportedTable', `${scheme}:// locations are not supported: ${reason}.`);
}
