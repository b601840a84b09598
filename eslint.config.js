import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import tseslint from 'typescript-eslint';

/** Imports point down this list only. */
const LAYERS = ['cli', 'plugin', 'client', 'workflows', 'activities', 'catalog', 'lance', 'storage', 'contract'];

const from = (layers) => `^(\\.\\./)+(${layers.join('|')})(/|\\.js$)`;
const NO_TEMPORAL = { regex: '^@temporalio/', message: 'Only activities and the layers above them know Temporal.' };
const typesOnly = (regex, message) => ({ regex, message, allowTypeImports: true });

const EXTRA_RULES = {
  client: [
    typesOnly(
      `${from(['workflows', 'activities', 'catalog', 'lance', 'storage'])}|^@lancedb/|^@temporalio/worker`,
      'The client loads no native code.',
    ),
  ],
  workflows: [
    typesOnly(
      `${from(['activities', 'catalog', 'lance', 'storage'])}|^node:|^zod|/contract/(?!failures|names|markdown)`,
      'Workflows run in the sandbox: import types only.',
    ),
  ],
  catalog: [NO_TEMPORAL],
  lance: [NO_TEMPORAL],
  storage: [NO_TEMPORAL],
  contract: [{ regex: '^node:', message: 'The contract does no I/O.' }],
};

const importRules = LAYERS.slice(2).map((layer) => ({
  files: [`src/${layer}/**/*.ts`],
  rules: {
    '@typescript-eslint/no-restricted-imports': [
      'error',
      {
        patterns: [
          { regex: from(LAYERS.slice(0, LAYERS.indexOf(layer))), message: `${layer} may import only lower layers.` },
          ...(EXTRA_RULES[layer] ?? []),
        ],
      },
    ],
  },
}));

export default defineConfig(
  { ignores: ['dist', '.tools', 'src/lance/format/lance_pb.ts'] },
  js.configs.recommended,
  tseslint.configs.recommended,
  {
    rules: {
      // Node's globals are not declared to ESLint; the type checker and the tests find undefined names.
      'no-undef': 'off',
      '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true, argsIgnorePattern: '^_' }],
    },
  },
  {
    files: ['src/**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/consistent-type-imports': 'error',
      '@typescript-eslint/explicit-module-boundary-types': 'error',
      '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true, argsIgnorePattern: '^_' }],
    },
  },
  // Tests hand the package wrong input on purpose, and are not type-checked.
  { files: ['test/**'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
  importRules,
);
