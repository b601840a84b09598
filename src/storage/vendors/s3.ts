import type { S3ClientConfig, S3ServiceException, ServerSideEncryption } from '@aws-sdk/client-s3';
import { LanceError } from '../../contract/failures.js';
import { GB, MB } from '../../contract/values.js';
import { inParallel, md5, sdk, type Bucket } from '../bucket.js';
import type { CloudLocation } from '../location.js';
import { checkedEndpoint, isOn, unsupportedOption, type StorageOptions } from '../options.js';

const LARGEST_COPY = 5 * GB;
const SMALLEST_PART = 5 * MB;
const PARTS_WANTED = 16;

export async function connect({ bucket, origin }: CloudLocation, options: StorageOptions): Promise<Bucket> {
  if (isOn(options.aws_s3_express) || bucket.endsWith('--x-s3')) {
    throw new LanceError(
      'UnsupportedTable',
      `${origin} is an S3 Express directory bucket, which lists in no order. Use a general purpose bucket.`,
    );
  }
  const { S3 } = await sdk(import('@aws-sdk/client-s3'), '@aws-sdk/client-s3');
  const s3 = new S3({
    ...address(bucket, options),
    ...identity(options),
    maxAttempts: 1,
    requestHandler: { connectionTimeout: 10_000, socketTimeout: 120_000 },
    // Many compatible stores know none of the SDK's newer checksums.
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
  });
  s3.middlewareStack.add(
    (next, { commandName }) =>
      (call) => {
        const { headers, body } = call.request as { headers: Record<string, string>; body: string };
        if (commandName === 'DeleteObjectsCommand') headers['content-md5'] = md5(body);
        return next(call);
      },
    { step: 'build' },
  );
  const { inBucket, reading, writing, copying } = requestFields(bucket, options);
  const oneByOne = isOn(options.aws_disable_bulk_delete);

  const head: Bucket['head'] = async (Key) => {
    const { ContentLength, LastModified, ETag } = await s3.headObject({ ...reading, Key });
    return { path: Key, size: ContentLength!, modifiedMs: Number(LastModified), etag: ETag ?? '' };
  };

  async function copyInParts(CopySource: string, Key: string, size: number): Promise<void> {
    const partSize = Math.min(LARGEST_COPY, Math.max(SMALLEST_PART, Math.ceil(size / PARTS_WANTED)));
    const starts = Array.from({ length: Math.ceil(size / partSize) }, (_, index) => index * partSize);
    const { UploadId } = await s3.createMultipartUpload({ ...writing, Key });
    const upload = { ...reading, Key, UploadId };
    try {
      const Parts = await inParallel(starts, async (start, index) => {
        const CopySourceRange = `bytes=${start}-${Math.min(start + partSize, size) - 1}`;
        const part = { ...upload, ...copying, CopySource, CopySourceRange, PartNumber: index + 1 };
        return { PartNumber: part.PartNumber, ETag: (await s3.uploadPartCopy(part)).CopyPartResult?.ETag };
      });
      await s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts } });
    } catch (error) {
      await s3.abortMultipartUpload(upload).catch(() => undefined);
      throw error;
    }
  }

  return {
    endpoint: options.aws_endpoint ?? '',
    deleteLimit: oneByOne ? 64 : 1000,
    head,

    async get(Key, range) {
      const Range = range && `bytes=${range.offset}-${range.offset + range.length - 1}`;
      return (await s3.getObject({ ...reading, Key, Range })).Body!.transformToByteArray();
    },

    async list({ prefix, delimiter, token }) {
      const page = await s3.listObjectsV2({
        ...inBucket,
        Prefix: prefix,
        Delimiter: delimiter,
        ContinuationToken: token,
      });
      return {
        objects: (page.Contents ?? []).map(({ Key, Size, LastModified, ETag }) => ({
          path: Key!,
          size: Size!,
          modifiedMs: Number(LastModified),
          etag: ETag ?? '',
        })),
        folders: (page.CommonPrefixes ?? []).map(({ Prefix }) => Prefix!),
        next: page.NextContinuationToken,
      };
    },

    put: (Key, Body, condition) =>
      s3.putObject({ ...writing, Key, Body, ContentMD5: md5(Body), IfNoneMatch: condition && '*' }),

    /** Only a refusal costs the request for the size. */
    async copy(from, Key) {
      const CopySource = `${bucket}/${from.split('/').map(encodeURIComponent).join('/')}`;
      try {
        await s3.copyObject({ ...writing, ...copying, CopySource, Key });
      } catch (error) {
        if (!['InvalidRequest', 'EntityTooLarge'].includes((error as Error).name)) throw error;
        const { size } = await head(from);
        if (size <= SMALLEST_PART) throw error;
        await copyInParts(CopySource, Key, size);
      }
    },

    /** A batch answers 200 even when some of its keys failed. */
    async delete(keys, gone) {
      if (oneByOne) return inParallel(keys, (Key) => s3.deleteObject({ ...inBucket, Key }).then(() => gone(Key)));
      const Delete = { Objects: keys.map((Key) => ({ Key })), Quiet: true };
      const { Errors = [] } = await s3.deleteObjects({ ...inBucket, Delete });
      const failures = Errors.filter(({ Code }) => Code !== 'NoSuchKey');
      const kept = new Set(failures.map(({ Key }) => Key));
      // A failure under a name that was not sent could be that of any key.
      if (keys.filter((key) => kept.has(key)).length === kept.size) keys.filter((key) => !kept.has(key)).forEach(gone);
      const denied = failures.find(({ Code }) => Code === 'AccessDenied');
      const failure = denied ?? failures[0];
      if (!failure) return;
      throw Object.assign(new Error(`${failure.Key} was not deleted: ${failure.Message}`), {
        name: failure.Code,
        $metadata: { httpStatusCode: denied ? 403 : 503 },
      });
    },

    refusal(error) {
      const { name, code, $metadata, $response } = error as Partial<S3ServiceException & NodeJS.ErrnoException>;
      if (name === 'CredentialsProviderError') return { status: 401, code: name };
      // A HEAD has no body to say `ExpiredToken` in.
      const expired = name === 'Unknown' && $metadata?.httpStatusCode === 400;
      return {
        status: expired ? 401 : $metadata?.httpStatusCode,
        code: $metadata?.httpStatusCode ? name : (code ?? name),
        retryAfter: $response?.headers['retry-after'],
      };
    },
  };
}

function address(bucket: string, options: StorageOptions): S3ClientConfig {
  const virtualHosted = isOn(options.aws_virtual_hosted_style_request);
  const url = options.aws_endpoint ? checkedEndpoint(options.aws_endpoint, options) : undefined;
  // Lance wants the bucket in a virtual-hosted endpoint; the SDK adds it.
  if (url && virtualHosted) {
    if (!url.hostname.startsWith(`${bucket}.`)) {
      throw new LanceError(
        'InvalidInput',
        `With virtual_hosted_style_request, the endpoint's host must start with "${bucket}.", and ${url.host} does not.`,
      );
    }
    url.hostname = url.hostname.slice(bucket.length + 1);
  }
  return {
    endpoint: url?.href,
    region: options.aws_region ?? options.aws_default_region ?? 'us-east-1',
    followRegionRedirects: !options.aws_region,
    forcePathStyle: url && !virtualHosted,
    ignoreConfiguredEndpointUrls: true,
  };
}

/** Without keys, the SDK's default chain applies, as Lance's does. */
function identity(options: StorageOptions): S3ClientConfig {
  const { aws_access_key_id: accessKeyId, aws_secret_access_key: secretAccessKey, aws_provider_scheme } = options;
  if (aws_provider_scheme && aws_provider_scheme !== 'token') {
    throw unsupportedOption('aws_provider_scheme', 'Remove it: the default chain finds ECS and IRSA credentials.');
  }
  if (isOn(options.aws_skip_signature)) {
    return { credentials: { accessKeyId: '', secretAccessKey: '' }, signer: { sign: (it) => Promise.resolve(it) } };
  }
  if (!accessKeyId && !secretAccessKey) return {};
  if (!accessKeyId || !secretAccessKey) {
    throw new LanceError('InvalidInput', 'Set both aws_access_key_id and aws_secret_access_key, or neither.');
  }
  return { credentials: { accessKeyId, secretAccessKey, sessionToken: options.aws_session_token || undefined } };
}

/** What each kind of request carries, so that our objects are encrypted and billed as Lance's are. */
function requestFields(bucket: string, options: StorageOptions) {
  const { aws_server_side_encryption: encryption, aws_sse_bucket_key_enabled: bucketKey } = options;
  const key = encryption === 'sse-c' ? Buffer.from(options.aws_sse_customer_key_base64 ?? '', 'base64') : undefined;
  const [algorithm, customerKey] = key ? ['AES256', key.toString('base64')] : [];
  const pays = isOn(options.aws_request_payer) || options.aws_request_payer?.toLowerCase() === 'requester';
  const inBucket = {
    Bucket: bucket,
    RequestPayer: pays ? ('requester' as const) : undefined,
  };
  const reading = { ...inBucket, SSECustomerAlgorithm: algorithm, SSECustomerKey: customerKey };
  const managed = encryption && {
    ServerSideEncryption: encryption as ServerSideEncryption,
    SSEKMSKeyId: options.aws_sse_kms_key_id,
    BucketKeyEnabled: bucketKey === undefined ? undefined : isOn(bucketKey),
  };
  return {
    inBucket,
    reading,
    writing: { ...reading, ...(!key && managed) },
    copying: { CopySourceSSECustomerAlgorithm: algorithm, CopySourceSSECustomerKey: customerKey },
  };
}
