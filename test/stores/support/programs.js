// The servers that the store tests need. Running this file installs them all into `.tools`.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { ensureMinio, ensurePython, ROOT, run } from '../../../scripts/tools.js';

const AZURITE = 'azurite@3.35.0';

export const ensurePylance = () => ensurePython('pylance', ['pylance==13.0.0']);
export const ensureGcsEmulator = () => ensurePython('gcs', ['gcp-storage-emulator==2026.7.19']);

/** Azurite is no dev dependency, because it would add some 370 packages to every install. */
export function ensureAzurite() {
  const prefix = join(ROOT, '.tools', AZURITE);
  const script = join(prefix, 'node_modules/.bin/azurite-blob');
  if (!existsSync(script)) run('npm', ['install', '--prefix', prefix, '--ignore-scripts', '--no-audit', AZURITE]);
  return script;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  for (const ensure of [ensureMinio, ensureAzurite, ensurePylance, ensureGcsEmulator]) await ensure();
}
