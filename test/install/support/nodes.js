// The Node releases that the package supports. Running this file installs those that are missing into `.tools`.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { run, TOOLS } from '../../../scripts/tools.js';

export const NODE_RELEASES = [20, 24];

/** The path of the `node` program of a major release. */
export function ensureNode(major) {
  if (process.versions.node.startsWith(`${major}.`)) return process.execPath;
  const prefix = join(TOOLS, `node-${major}`);
  const program = join(prefix, 'node_modules/node/bin/node');
  if (!existsSync(program)) run('npm', ['install', '--prefix', prefix, '--no-audit', '--no-fund', `node@${major}`]);
  return program;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) NODE_RELEASES.forEach(ensureNode);
