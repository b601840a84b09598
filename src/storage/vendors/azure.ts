import { buffer } from 'node:stream/consumers';
import type * as Blob from '@azure/storage-blob';
import { LanceError } from '../../contract/failures.js';
import { inParallel, sdk, type Bucket } from '../bucket.js';
import type { CloudLocation } from '../location.js';
import { checkedEndpoint, isOn, unsupportedOption, type StorageOptions } from '../options.js';
import type { ObjectInfo } from '../store.js';

type Credential = Blob.ContainerClient['credential'];

export async function connect(location: CloudLocation, options: StorageOptions): Promise<Bucket> {
  const blob = await sdk(import('@azure/storage-blob'), '@azure/storage-blob');
  const { account, endpoint } = address(location, options);
  const signer = await identity(blob, account, options);
  const sas = typeof signer === 'string' ? `?${signer.replace(/^\?/, '')}` : '';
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
    delete: (keys) => inParallel(keys, (key) => at(key).deleteIfExists()),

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
        next: page.continuationToken,
      };
    },

    put: (key, bytes, condition) =>
      at(key).upload(bytes, bytes.length, { conditions: { ifNoneMatch: condition && '*' } }),

    copy: async (from, to) => (await at(to).beginCopyFromURL(at(from).url, { intervalInMs: 250 })).pollUntilDone(),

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

/** The credential that Lance would choose, in its order. A string is a SAS. */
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
  const entra = () => sdk(import('@azure/identity'), '@azure/identity');

  if (isOn(options.azure_skip_signature)) return new blob.AnonymousCredential();
  if (options.azure_fabric_token_service_url) {
    throw unsupportedOption('azure_fabric_token_service_url', 'Use a token, a key, a SAS or a service principal.');
  }
  if (token) return { getToken: () => Promise.resolve({ token, expiresOnTimestamp: Infinity }) };
  if (key) return new blob.StorageSharedKeyCredential(account, key);
  if (isOn(options.azure_storage_use_emulator)) {
    return sas ?? blob.BlobServiceClient.fromConnectionString('UseDevelopmentStorage=true').credential;
  }
  if (clientId && tenantId && tokenFilePath) {
    return new (await entra()).WorkloadIdentityCredential({ clientId, tenantId, tokenFilePath, authorityHost });
  }
  if (clientId && tenantId && secret) {
    return new (await entra()).ClientSecretCredential(tenantId, clientId, secret, { authorityHost });
  }
  if (sas) return sas;
  const { AzureCliCredential, ManagedIdentityCredential } = await entra();
  if (isOn(options.azure_use_azure_cli)) return new AzureCliCredential();
  const { azure_msi_resource_id: resourceId, azure_object_id: objectId } = options;
  if (resourceId) return new ManagedIdentityCredential({ resourceId });
  return objectId ? new ManagedIdentityCredential({ objectId }) : new ManagedIdentityCredential({ clientId });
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
