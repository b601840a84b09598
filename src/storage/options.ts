import { LanceError } from '../contract/failures.js';
import type { Provider } from './location.js';

/** Lance's storage options. */
export type StorageOptions = Record<string, string>;

/** Options by the name that Lance gives them, each with its aliases. */
type Aliases = Record<string, string[]>;

/** `prefix_name` and `name` are one option. */
const prefixed = (prefix: string, ...names: string[]): Aliases =>
  Object.fromEntries(names.map((name) => [`${prefix}_${name}`, [name]]));

/** `identity` options say who we are. They are replaced as a group: a key of one identity is no use with another's. */
const OPTIONS: Record<Provider, { identity: Aliases; other: Aliases }> = {
  s3: {
    identity: {
      ...prefixed('aws', 'access_key_id', 'secret_access_key', 'skip_signature'),
      aws_session_token: ['aws_token', 'aws_security_token', 'session_token', 'token'],
      aws_provider_scheme: [],
    },
    other: {
      ...prefixed('aws', 'region', 'default_region', 'virtual_hosted_style_request', 's3_express', 'request_payer'),
      ...prefixed('aws', 'server_side_encryption', 'sse_kms_key_id', 'sse_bucket_key_enabled'),
      ...prefixed('aws', 'sse_customer_key_base64', 'disable_bulk_delete'),
      aws_endpoint: ['aws_endpoint_url_s3', 'aws_endpoint_url', 'endpoint_url', 'endpoint'],
    },
  },
  gcs: {
    identity: {
      ...prefixed('google', 'service_account_key', 'application_credentials', 'skip_signature'),
      google_service_account: ['google_service_account_path', 'service_account', 'service_account_path'],
      google_storage_token: ['google_bearer_token', 'bearer_token'],
    },
    other: prefixed('google', 'base_url'),
  },
  azure: {
    identity: {
      ...prefixed('azure', 'object_id', 'msi_resource_id', 'federated_token_file', 'use_azure_cli', 'skip_signature'),
      ...prefixed('azure', 'fabric_token_service_url', 'credential_type'),
      azure_storage_account_key: [
        'azure_storage_access_key',
        'azure_storage_master_key',
        'account_key',
        'access_key',
        'master_key',
      ],
      azure_storage_sas_key: ['azure_storage_sas_token', 'sas_key', 'sas_token'],
      azure_storage_token: ['bearer_token', 'token'],
      azure_storage_client_id: ['azure_client_id', 'client_id'],
      azure_storage_client_secret: ['azure_client_secret', 'client_secret'],
      azure_storage_tenant_id: [
        'azure_storage_authority_id',
        'azure_tenant_id',
        'azure_authority_id',
        'tenant_id',
        'authority_id',
      ],
    },
    other: {
      ...prefixed('azure_storage', 'account_name', 'use_emulator', 'encryption_key'),
      ...prefixed('azure', 'use_fabric_endpoint'),
      azure_storage_endpoint: ['azure_endpoint', 'endpoint'],
      azure_storage_authority_host: ['azure_authority_host', 'authority_host'],
    },
  },
};

const ALLOW_HTTP: Aliases = {
  allow_http: [
    'aws_allow_http',
    'azure_allow_http',
    'google_allow_http',
    'azure_storage_allow_http',
    'azure_storage_use_http',
  ],
};

/**
 * The options that both LanceDB and our client use. Vended ones win over configured ones, and both over the
 * environment. Names are canonical, because in Lance an alias loses to the environment.
 */
export function resolveOptions(provider: Provider, configured: StorageOptions, vended: StorageOptions): StorageOptions {
  const { identity, other } = OPTIONS[provider];
  const aliases = { ...identity, ...other, ...ALLOW_HTTP };
  const hasIdentity = (options: StorageOptions): boolean => Object.keys(identity).some((name) => name in options);
  const override = (lower: StorageOptions, upper: StorageOptions): StorageOptions => ({
    ...(hasIdentity(upper) ? pick(lower, (name) => !(name in identity)) : lower),
    ...upper,
  });

  const { expires_at_millis, ...given } = override(canonical(configured, aliases), canonical(vended, aliases));
  const environment = pick(canonical(process.env, aliases), (name) => name in aliases);
  // Lance fills in every missing option from the environment. Only on S3 can an empty value stop that.
  if (provider !== 's3') return { ...environment, ...given };
  const options = override(environment, given);
  if (environment.aws_session_token && options.aws_access_key_id) options.aws_session_token ??= '';
  if (options.aws_endpoint) {
    options.aws_region ??= options.aws_default_region ?? 'us-east-1';
    if (process.env.AWS_ENDPOINT_URL_S3) options.aws_endpoint_url_s3 = options.aws_endpoint;
  }
  return options;
}

export function isOn(value: string | undefined): boolean {
  return /^(1|true|on|yes|y)$/i.test(value ?? '');
}

/** Returns `endpoint` if Lance would talk to it. */
export function checkedEndpoint(endpoint: string, options: StorageOptions): URL {
  const url = URL.parse(endpoint);
  if (url?.protocol === 'https:' || (url?.protocol === 'http:' && isOn(options.allow_http))) return url;
  throw new LanceError(
    'InvalidInput',
    `The storage endpoint ${endpoint} must be an https:// URL, or an http:// URL with the option allow_http: 'true'.`,
  );
}

/** For an option that would send LanceDB elsewhere than our client, or as someone else. */
export function unsupportedOption(name: string, remedy: string): LanceError {
  return new LanceError('InvalidInput', `The storage option ${name} is not supported. ${remedy}`);
}

/** Of several spellings of an option, the first in `aliases` wins. Names in camel case count, as in LanceDB. */
function canonical(options: Record<string, string | undefined>, aliases: Aliases): StorageOptions {
  const rest = new Map<string, string>();
  for (const [name, value] of Object.entries(options)) {
    const snake = name.startsWith('headers.') ? name : name.replace(/(?<=[a-z\d])[A-Z]/g, '_$&').toLowerCase();
    if (value) rest.set(snake, value);
  }
  const known: StorageOptions = {};
  for (const [name, others] of Object.entries(aliases)) {
    for (const spelling of [name, ...others]) {
      const value = rest.get(spelling);
      if (value !== undefined) known[name] ??= value;
      rest.delete(spelling);
    }
  }
  return { ...Object.fromEntries(rest), ...known };
}

function pick(options: StorageOptions, wanted: (name: string) => boolean): StorageOptions {
  return Object.fromEntries(Object.entries(options).filter(([name]) => wanted(name)));
}
