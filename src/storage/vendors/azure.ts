import { unescape } from 'node:querystring';
import { buffer } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import type * as Blob from '@azure/storage-blob';
import { LanceError } from '../../contract/failures.js';
import { inParallel, sdk, type Bucket } from '../bucket.js';
import type { CloudLocation } from '../location.js';
import { checkedEndpoint, isOn, unsupportedOption, type StorageOptions } from '../options.js';
import type { ObjectInfo } from '../store.js';

type Credential = Blob.ContainerClient['credential'];

const COPY_POLL_MS = 250;
/** The options that each value of `azure_credential_type` needs, in the order in which Lance tries them. */
const CREDENTIAL_TYPES: Partial<Record<string, string[]>> = {
  bearer_token: ['azure_storage_token'],
  access_key: ['azure_storage_account_key'],
  workload_identity: ['azure_storage_client_id', 'azure_storage_tenant_id', 'azure_federated_token_file'],
  client_secret: ['azure_storage_client_id', 'azure_storage_tenant_id', 'azure_storage_client_secret'],
  sas_token: ['azure_storage_sas_key'],
  azure_cli: [],
  managed_identity: [],
};

export async function connect(location: CloudLocation, options: StorageOptions): Promise<Bucket> {
  if (options.azure_storage_encryption_key) {
    throw unsupportedOption('azure_storage_encryption_key', 'Azure cannot copy such blobs. Use an encryption scope.');
  }
  const blob = await sdk(import('@azure/storage-blob'), '@azure/storage-blob');
  const { account, endpoint } = address(location, options);
  const signer = await identity(blob, account, options);
  const sas = typeof signer === 'string' ? sasQuery(signer) : '';
  const container = new blob.ContainerClient(
    `${endpoint}/${location.bucket}${sas}`,
    typeof signer === 'string' ? undefined : signer,
    { retryOptions: { maxTries: 1 } },
  );
  const at = (key: string): Blob.BlockBlobClient => container.getBlockBlobClient(key);

  return {
    endpoint,
    // Batches need wider rights than a SAS for one folder gives, so blobs are deleted one by one.
    deleteLimit: 64,
    delete: (keys, gone) =>
      inParallel(keys, async (key) => {
        await at(key).deleteIfExists();
        gone(key);
      }),

    async removeFolder(key) {
      if (isFolder(await at(key).getProperties())) await at(key).delete();
    },

    get: async (key, range) => buffer((await at(key).download(range?.offset, range?.length)).readableStreamBody!),

    async head(key) {
      const properties = await at(key).getProperties();
      if (isFolder(properties)) throw new blob.RestError(`${key} is a folder`, { statusCode: 404 });
      return infoOf(key, properties);
    },

    async list({ prefix, delimiter, token }) {
      const query = { prefix, includeMetadata: true };
      const listing = delimiter ? container.listBlobsByHierarchy(delimiter, query) : container.listBlobsFlat(query);
      const page = (await listing.byPage({ continuationToken: token, maxPageSize: 1000 }).next())
        .value as Blob.ContainerListBlobHierarchySegmentResponse;
      const { blobItems, blobPrefixes = [] } = page.segment;
      return {
        objects: blobItems.filter((item) => !isFolder(item)).map((item) => infoOf(item.name, item.properties)),
        folders: blobPrefixes.map(({ name }) => name),
        realFolders: blobItems.filter(isFolder).map(({ name }) => name),
        next: page.continuationToken,
      };
    },

    put: (key, bytes, condition) =>
      at(key).upload(bytes, bytes.length, { conditions: { ifNoneMatch: condition && '*' } }),

    /** The SDK's poller never ends for a copy that was aborted. */
    async copy(from, to) {
      if ((await at(to).beginCopyFromURL(at(from).url)).isDone()) return;
      for (;;) {
        await setTimeout(COPY_POLL_MS);
        const { copyStatus, copyStatusDescription = '' } = await at(to).getProperties();
        if (copyStatus === 'success') return;
        if (copyStatus !== 'pending') throw new Error(`the copy ended as ${copyStatus} ${copyStatusDescription}`);
      }
    },

    refusal(error) {
      const { name, statusCode, code, response } = error as Blob.RestError;
      if (/^(CredentialUnavailable|Authentication(Required)?)Error$/.test(name)) return { status: 401, code: name };
      const header = (key: string): string | undefined => response?.headers.get(key);
      return { status: statusCode, code: header('x-ms-error-code') ?? code, retryAfter: header('retry-after') };
    },
  };
}

function address(
  { accountHost, origin }: CloudLocation,
  options: StorageOptions,
): { account: string; endpoint: string } {
  const named = accountHost?.split('.')[0] ?? options.azure_storage_account_name;
  if (isOn(options.azure_storage_use_emulator)) {
    const account = named ?? 'devstoreaccount1';
    const emulator = new URL(process.env.AZURITE_BLOB_STORAGE_URL ?? 'http://127.0.0.1:10000');
    return { account, endpoint: `${emulator.origin}/${account}` };
  }
  if (!named) throw new LanceError('InvalidInput', `${origin} needs the storage option azure_storage_account_name.`);
  const fabric = isOn(options.azure_use_fabric_endpoint) || accountHost?.endsWith('.fabric.microsoft.com');
  const standard = `https://${named}.blob.${fabric ? 'fabric.microsoft.com' : 'core.windows.net'}`;
  const { href } = checkedEndpoint(options.azure_storage_endpoint ?? standard, options);
  return { account: named, endpoint: href.replace(/\/$/, '') };
}

/** The credential that Lance would choose. A string is a SAS. */
async function identity(blob: typeof Blob, account: string, options: StorageOptions): Promise<Credential | string> {
  const {
    azure_storage_token: token,
    azure_storage_account_key: key,
    azure_storage_sas_key: sas,
    azure_storage_client_id: clientId,
    azure_storage_client_secret: secret,
    azure_storage_tenant_id: tenantId,
    azure_storage_authority_host: authorityHost,
    azure_federated_token_file: tokenFilePath,
  } = options;

  if (isOn(options.azure_skip_signature)) return new blob.AnonymousCredential();
  if (options.azure_fabric_token_service_url) {
    throw unsupportedOption('azure_fabric_token_service_url', 'Use a token, a key, a SAS or a service principal.');
  }
  const type = credentialType(options);
  if (type === 'bearer_token') {
    return { getToken: () => Promise.resolve({ token: token!, expiresOnTimestamp: Infinity }) };
  }
  if (type === 'access_key') return new blob.StorageSharedKeyCredential(account, key!);
  if (isOn(options.azure_storage_use_emulator)) {
    return sas ?? blob.BlobServiceClient.fromConnectionString('UseDevelopmentStorage=true').credential;
  }
  if (type === 'sas_token') return sas!;
  const { AzureCliCredential, ClientSecretCredential, ManagedIdentityCredential, WorkloadIdentityCredential } =
    await sdk(import('@azure/identity'), '@azure/identity');
  if (type === 'workload_identity') {
    return new WorkloadIdentityCredential({ clientId, tenantId, tokenFilePath, authorityHost });
  }
  if (type === 'client_secret') return new ClientSecretCredential(tenantId!, clientId!, secret!, { authorityHost });
  if (type === 'azure_cli') return new AzureCliCredential();
  const { azure_msi_resource_id: resourceId, azure_object_id: objectId } = options;
  if (resourceId) return new ManagedIdentityCredential({ resourceId });
  return objectId ? new ManagedIdentityCredential({ objectId }) : new ManagedIdentityCredential({ clientId });
}

function credentialType(options: StorageOptions): string {
  const { azure_credential_type: chosen = 'auto' } = options;
  const possible = Object.keys(CREDENTIAL_TYPES).filter((type) =>
    CREDENTIAL_TYPES[type]!.every((name) => options[name]),
  );
  if (chosen === 'auto') return possible.find((type) => type !== 'azure_cli' || isOn(options.azure_use_azure_cli))!;
  if (possible.includes(chosen)) return chosen;
  throw new LanceError(
    'InvalidInput',
    `The storage option azure_credential_type is "${chosen}", and the other options allow: ${possible.join(', ')}.`,
  );
}

/** Lance takes a SAS encoded or not, so a `+` in it is never a space. */
function sasQuery(sas: string): string {
  const pairs = unescape(sas).replace(/^\?/, '').split('&');
  return `?${pairs.map((pair) => encodeURIComponent(pair.trim()).replace('%3D', '=')).join('&')}`;
}

/** Accounts with a hierarchical namespace show folders as empty blobs. */
function isFolder({ metadata }: { metadata?: Record<string, string> }): boolean {
  return metadata?.hdi_isfolder === 'true';
}

/** Listings give an ETag without the quotes that the header has. */
function infoOf(
  path: string,
  {
    contentLength,
    lastModified,
    etag = '',
  }: Pick<Blob.BlobGetPropertiesHeaders, 'contentLength' | 'lastModified' | 'etag'>,
): ObjectInfo {
  return { path, size: contentLength!, modifiedMs: Number(lastModified), etag: etag.replaceAll('"', '') };
}
