// A workflow type that a bundle lacks does not fail its run: the run stays open and retries its task for ever.
// So the plugin looks into the bundle before the worker polls.
import assert from 'node:assert';
import { AsyncLocalStorage } from 'node:async_hooks';
import { runInNewContext } from 'node:vm';
import type { BundleOptions } from '@temporalio/worker';
import { LanceError } from './contract/failures.js';
import { WORKFLOW_TYPES } from './contract/names.js';

type WebpackConfig = Parameters<NonNullable<BundleOptions['webpackConfigHook']>>[0];
type WebpackPlugin = Extract<NonNullable<WebpackConfig['plugins']>[number], (...args: never[]) => unknown>;

/** Throws if the bundle exports none of the package's workflows. Exporting only some is taken as a choice. */
export function checkBundle(code: string): void {
  const names = exportsOf(code);
  if (!names || Object.values(WORKFLOW_TYPES).some((type) => names.includes(type))) return;
  throw new LanceError(
    'InvalidInput',
    "This worker's workflows do not include those of temporal-lance, so Lance jobs on its task queue would hang. " +
      "Add `export * from 'temporal-lance/workflows';` to its workflows file, " +
      'or ask for the activities alone with `new LancePlugin(config, { workflows: false })`.',
  );
}

/** `options`, with {@link checkBundle} run on what webpack emits. */
export function checkingBundle(options: BundleOptions): BundleOptions {
  const check: WebpackPlugin = (compiler) =>
    compiler.hooks.emit.tap('temporal-lance', (compilation) => {
      const [bundle] = compilation.getAssets();
      if (bundle && compilation.errors.length === 0) checkBundle(bundle.source.source().toString());
    });
  const { webpackConfigHook = (config) => config } = options;
  return {
    ...options,
    webpackConfigHook: (config) => webpackConfigHook({ ...config, plugins: [...(config.plugins ?? []), check] }),
  };
}

/** Undefined when the workflows module can be loaded only inside a running workflow. */
function exportsOf(code: string): string[] | undefined {
  const sandbox = { AsyncLocalStorage, AbortController, URL, URLSearchParams, TextEncoder, TextDecoder, assert };
  try {
    const script = `${code}\n;Object.keys(__TEMPORAL__.importWorkflows())`;
    return runInNewContext(script, { ...sandbox, __webpack_module_cache__: {} }, { timeout: 10_000 }) as string[];
  } catch {
    return undefined;
  }
}
