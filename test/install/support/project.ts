// An empty project outside the checkout, with the package installed as a user installs it.
import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll } from 'vitest';
import { ROOT, TOOLS } from '../../../scripts/tools.js';
import { codeBlocks } from './markdown.js';
import { ensureNode } from './nodes.js';

export function emptyProject() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'temporal-lance-user-')));
  afterAll(() => rmSync(folder, { recursive: true, force: true }));

  const write = (path: string, content: string | Uint8Array) => {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  };

  /** Runs a program with `temporal`, the project's commands and this release of Node on PATH. */
  const run = async (program: string, args: string[], node?: number) => {
    const inherited = Object.entries(process.env).filter(([name]) => !/^(TEMPORAL_|NODE_PATH$|NODE_ENV$)/.test(name));
    const nodeFolder = dirname(node ? ensureNode(node) : process.execPath);
    const env = {
      ...Object.fromEntries(inherited),
      PATH: [nodeFolder, join(folder, 'node_modules/.bin'), join(TOOLS, 'bin'), process.env.PATH].join(delimiter),
      TEMPORAL_CONFIG_FILE: join(folder, 'temporal.toml'),
      XDG_CACHE_HOME: join(folder, '.cache'),
    };
    const { stdout } = await promisify(execFile)(program, args, { cwd: folder, env }).catch((error) => {
      throw new Error(`${error.message}\n${error.stdout}`);
    });
    return stdout;
  };

  return {
    folder,
    write,
    run,

    /** As the manual's smaller installation, which spares a large download and install scripts that make more. */
    async install(spec: string) {
      write('package.json', codeBlocks('docs/workers.md', 'json')[0].code);
      write('empty/package.json', '{}');
      await run('npm', ['install', '--prefer-offline', '--no-audit', '--no-fund', spec, '@lancedb/lancedb@0.40']);
    },

    /** Compiles `test/install/app` into a folder with this name, against the installed types. */
    async compileApp(type: 'module' | 'commonjs') {
      cpSync(join(ROOT, 'test/install/app'), join(folder, type), { recursive: true });
      write(`${type}/package.json`, JSON.stringify({ type }));
      const compilerOptions = { module: 'nodenext', strict: true, skipLibCheck: true, types: ['node'] };
      write(`${type}/tsconfig.json`, JSON.stringify({ compilerOptions }));
      await run('node', [join(ROOT, 'node_modules/typescript/bin/tsc'), '--project', type]);
    },
  };
}
