import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const built = (file: string) => fileURLToPath(new URL(`dist/${file}`, import.meta.url));

/** Suites that need more than Node and Temporal, or take long. Each has a folder in test/ and a script. */
const SUITES = ['stores', 'interop', 'faults', 'install', 'ui'];

const project = (name: string, include: string) => ({ extends: true as const, test: { name, include: [include] } });

export default defineConfig({
  resolve: {
    alias: [
      { find: /^temporal-lance$/, replacement: built('index.js') },
      { find: /^temporal-lance\/(client|workflows)$/, replacement: built('$1/index.js') },
    ],
  },
  test: {
    projects: [project('main', 'test/*.test.ts'), ...SUITES.map((name) => project(name, `test/${name}/**/*.test.ts`))],
    globalSetup: 'test/support/server.ts',
    // Tests run the built package, as Node loads it.
    server: { deps: { external: [/\/dist\//] } },
    maxWorkers: 2,
    testTimeout: 120_000,
    hookTimeout: 120_000,
    // Options that go missing must not send Lance or a cloud SDK to a real endpoint.
    env: {
      AWS_ACCESS_KEY_ID: 'test',
      AWS_SECRET_ACCESS_KEY: 'test-secret',
      AWS_REGION: 'us-east-1',
      AWS_ENDPOINT: 'http://127.0.0.1:9',
      AWS_EC2_METADATA_DISABLED: 'true',
      LANCEDB_LOG: 'error',
    },
  },
});
