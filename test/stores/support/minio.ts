import { S3 } from '@aws-sdk/client-s3';
import { ensureMinio } from '../../../scripts/tools.js';
import { startService, type ObjectStoreService } from './service.js';

const BUCKET = 'lake';
const credentials = { accessKeyId: 'minio-test-user', secretAccessKey: 'minio-test-password' };

export interface Minio extends ObjectStoreService {
  /** A new temporary identity from MinIO's STS, as storage options. */
  assumeRole(): Promise<{ aws_access_key_id: string; aws_secret_access_key: string; aws_session_token: string }>;
}

export async function startMinio(): Promise<Minio> {
  const program = await ensureMinio();
  const service = await startService({
    command: (port, folder) => [program, 'server', '--quiet', '--address', `127.0.0.1:${port}`, folder],
    env: {
      MINIO_ROOT_USER: credentials.accessKeyId,
      MINIO_ROOT_PASSWORD: credentials.secretAccessKey,
      MINIO_UPDATE: 'off',
      MINIO_BROWSER: 'off',
      MINIO_CALLHOME_ENABLE: 'off',
    },
    readyPath: '/minio/health/cluster',
  });
  const s3 = new S3({ endpoint: service.url, region: 'us-east-1', forcePathStyle: true, credentials, maxAttempts: 10 });
  await s3.createBucket({ Bucket: BUCKET });
  s3.destroy();

  return {
    ...service,
    root: `s3://${BUCKET}`,
    options: (url = service.url) => ({
      aws_endpoint: url,
      aws_region: 'us-east-1',
      aws_access_key_id: credentials.accessKeyId,
      aws_secret_access_key: credentials.secretAccessKey,
      allow_http: 'true',
    }),

    async assumeRole() {
      const { host, hostname, protocol } = new URL(service.url);
      const body = 'Action=AssumeRole&Version=2011-06-15&DurationSeconds=900';
      const headers = { host, 'content-type': 'application/x-www-form-urlencoded' };
      const request = { method: 'POST', protocol, hostname, path: '/', headers, body };
      const signed = await (await s3.config.signer()).sign(request, { signingService: 'sts' });
      const xml = await (await fetch(service.url, signed)).text();
      const field = (name: string) => new RegExp(`<${name}>(.+)</${name}>`).exec(xml)![1]!;
      return {
        aws_access_key_id: field('AccessKeyId'),
        aws_secret_access_key: field('SecretAccessKey'),
        aws_session_token: field('SessionToken'),
      };
    },
  };
}
