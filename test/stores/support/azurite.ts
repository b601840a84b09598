import { ContainerClient, ContainerSASPermissions, StorageSharedKeyCredential } from '@azure/storage-blob';
import { ensureAzurite } from './programs.js';
import { startService, type ObjectStoreService } from './service.js';

const ACCOUNT = 'tester';
const KEY = Buffer.from('azurite-test-account-key').toString('base64');

export interface Azurite extends ObjectStoreService {
  /** A shared access signature for the container. */
  sas(): Promise<string>;
}

export async function startAzurite(): Promise<Azurite> {
  const flags = ['--silent', '--inMemoryPersistence', '--disableTelemetry', '--skipApiVersionCheck'];
  const service = await startService({
    command: (port) => [
      process.execPath,
      ensureAzurite(),
      '--blobHost',
      '127.0.0.1',
      '--blobPort',
      `${port}`,
      ...flags,
    ],
    env: { AZURITE_ACCOUNTS: `${ACCOUNT}:${KEY}` },
  });
  const container = new ContainerClient(`${service.url}/${ACCOUNT}/lake`, new StorageSharedKeyCredential(ACCOUNT, KEY));
  await container.create();
  return {
    ...service,
    root: 'az://lake',
    options: (url = service.url) => ({
      azure_storage_endpoint: `${url}/${ACCOUNT}`,
      azure_storage_account_name: ACCOUNT,
      azure_storage_account_key: KEY,
      allow_http: 'true',
    }),
    async sas() {
      const permissions = ContainerSASPermissions.parse('racwdl');
      return new URL(await container.generateSasUrl({ permissions, expiresOn: new Date(Date.now() + 3_600_000) }))
        .search;
    },
  };
}
