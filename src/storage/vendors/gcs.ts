import { readFile } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import type { ApiError, FileMetadata, StorageOptions as ClientOptions } from '@google-cloud/storage';
import { LanceError } from '../../contract/failures.js';
import { inParallel, md5, sdk, type Bucket } from '../bucket.js';
import type { CloudLocation } from '../location.js';
import { checkedEndpoint, isOn, type StorageOptions } from '../options.js';
import type { ObjectInfo } from '../store.js';

/** A service account's key file, with the two fields that Lance adds for emulators. */
type ServiceAccount = ClientOptions['credentials'] & { gcs_base_url?: string; disable_oauth?: boolean };

/** The SDK neither ends nor fails a download whose connection closes early, so only its silence shows that. */
const STALL_MS = 20_000;

export async function connect(location: CloudLocation, options: StorageOptions): Promise<Bucket> {
  const { Storage } = await sdk(import('@google-cloud/storage'), '@google-cloud/storage@7');
  const account = await serviceAccount(options);
  const endpoint = options.google_base_url ?? account?.gcs_base_url ?? 'https://storage.googleapis.com';
  const storage = new Storage({
    ...identity(account, options),
    apiEndpoint: checkedEndpoint(endpoint, options).href,
    useAuthWithCustomEndpoint: true,
    // Object calls use no project. Naming one spares the SDK's search for it.
    projectId: 'unused',
    retryOptions: { autoRetry: false },
  });
  // STORAGE_EMULATOR_HOST would take the reads elsewhere than the uploads and Lance.
  storage.baseUrl = `${storage.apiEndpoint}/storage/v1`;
  const bucket = storage.bucket(location.bucket);

  return {
    endpoint,
    deleteLimit: 64,
    delete: (keys, gone) =>
      inParallel(keys, async (key) => {
        await bucket.file(key).delete({ ignoreNotFound: true });
        gone(key);
      }),

    async get(key, range) {
      const span = range && { start: range.offset, end: range.offset + range.length - 1 };
      return download(bucket.file(key).createReadStream(span));
    },

    head: async (key) => infoOf((await bucket.file(key).getMetadata())[0]),

    async list({ prefix, delimiter, token }) {
      const [files, , answer] = await bucket.getFiles({ prefix, delimiter, pageToken: token, autoPaginate: false });
      const { prefixes = [], nextPageToken } = answer as { prefixes?: string[]; nextPageToken?: string };
      return { objects: files.map(({ metadata }) => infoOf(metadata)), folders: prefixes, next: nextPageToken };
    },

    // The SDK's own validation deletes an object that it doubts, which must never happen to a published manifest.
    put: (key, bytes, condition) =>
      bucket.file(key).save(Buffer.from(bytes), {
        resumable: false,
        validation: false,
        metadata: { md5Hash: md5(bytes) },
        preconditionOpts: condition && { ifGenerationMatch: 0 },
      }),

    copy: (from, to) => bucket.file(from).copy(bucket.file(to)),

    refusal(error) {
      const { code, message, response } = error as ApiError;
      if (/default credentials|invalid_grant/.test(message)) return { status: 401 };
      if (typeof code !== 'number') return { code };
      return {
        status: code,
        code: /bucket does not exist/i.test(message) ? 'NoSuchBucket' : undefined,
        retryAfter: response?.headers?.['retry-after'] as string | undefined,
      };
    },
  };
}

async function download(stream: Readable): Promise<Uint8Array> {
  const chunks: Buffer[] = [];
  let timer: NodeJS.Timeout | undefined;
  const expectMore = (): void => {
    clearTimeout(timer);
    timer = setTimeout(() => stream.destroy(new Error(`the download stalled for ${STALL_MS / 1000} s`)), STALL_MS);
  };
  try {
    for await (const chunk of stream.once('response', expectMore)) {
      chunks.push(chunk as Buffer);
      expectMore();
    }
    return Buffer.concat(chunks);
  } finally {
    clearTimeout(timer);
  }
}

async function serviceAccount(options: StorageOptions): Promise<ServiceAccount | undefined> {
  const { google_service_account: path, google_service_account_key: key } = options;
  try {
    const json = path ? await readFile(path, 'utf8') : key;
    return json ? (JSON.parse(json) as ServiceAccount) : undefined;
  } catch {
    // The parser's message would quote the key.
    const source = path ? `The file ${path}` : 'The option google_service_account_key';
    throw new LanceError('InvalidInput', `${source} cannot be read as a service account key in JSON.`);
  }
}

/** The credential that Lance would choose, in its order. With none, Application Default Credentials apply. */
function identity(account: ServiceAccount | undefined, options: StorageOptions): ClientOptions {
  const sending = (headers: Record<string, string>): ClientOptions =>
    ({ authClient: { getRequestHeaders: () => Promise.resolve(headers) } }) as unknown as ClientOptions;
  if (isOn(options.google_skip_signature)) return sending({});
  if (options.google_storage_token) return sending({ Authorization: `Bearer ${options.google_storage_token}` });
  if (account) return account.disable_oauth ? sending({}) : { credentials: account };
  return { keyFilename: options.google_application_credentials };
}

function infoOf({ name, size, updated, generation }: FileMetadata): ObjectInfo {
  return { path: name!, size: Number(size), modifiedMs: Date.parse(updated!), etag: String(generation) };
}
