export * from './azurite.js';
export * from './gcs.js';
export * from './minio.js';
export * from './proxy.js';
export * from './rest.js';
export * from './service.js';
