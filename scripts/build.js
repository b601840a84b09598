// Compiles to dist/, then bundles the workflows so that the command need not run webpack when it starts.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { ROOT } from './tools.js';

const require = createRequire(import.meta.url);
const dist = (path) => join(ROOT, 'dist', path);
const BUNDLE = dist('workflow-bundle.js');

const { status } = spawnSync(process.execPath, [require.resolve('typescript/bin/tsc'), '--build'], {
  cwd: ROOT,
  stdio: [0, 2, 2],
});
if (status !== 0) {
  fs.rmSync(BUNDLE, { force: true });
  process.exit(1);
}
fs.chmodSync(dist('cli/main.js'), 0o755);
removeOrphans();
if (bundleIsStale()) await bundle();

/** The compiler leaves the output of a deleted source, which would be packed. */
function removeOrphans() {
  for (const file of fs.readdirSync(dist(''), { recursive: true })) {
    const source = join(ROOT, 'src', file.replace(/\.(js|d\.ts)$/, '.ts'));
    const kept = /^(\.tsbuildinfo|workflow-bundle\.js)/.test(file) || fs.existsSync(source);
    if (!kept) fs.rmSync(dist(file), { recursive: true, force: true });
  }
}

function bundleIsStale() {
  const inputs = ['workflows', 'contract'].flatMap((folder) =>
    fs.readdirSync(dist(folder), { recursive: true }).map((file) => join(dist(folder), file)),
  );
  const built = fs.statSync(BUNDLE, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  return [...inputs, join(ROOT, 'package-lock.json')].some((file) => fs.statSync(file).mtimeMs > built);
}

async function bundle() {
  const { bundleWorkflowCode, DefaultLogger } = await import('@temporalio/worker');
  const { code } = await bundleWorkflowCode({
    workflowsPath: dist('workflows/index.js'),
    logger: new DefaultLogger('ERROR'),
    // The bundle is published: it holds no path of this machine, and a source map that is quick to load.
    webpackConfigHook: (config) => ({
      ...config,
      context: ROOT,
      devtool: 'inline-nosources-cheap-module-source-map',
      output: { ...config.output, pathinfo: false, devtoolModuleFilenameTemplate: '[resource-path]' },
    }),
  });
  fs.writeFileSync(`${BUNDLE}.${process.pid}`, code);
  fs.renameSync(`${BUNDLE}.${process.pid}`, BUNDLE);
}
