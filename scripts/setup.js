// Installs the npm packages and the Temporal CLI, and on request what other suites need:
//   node scripts/setup.js [--minio] [--python NAME=REQUIREMENT]...
import { parseArgs } from 'node:util';
import { ensureMinio, ensurePackages, ensurePython, ensureTemporal } from './tools.js';

const { values } = parseArgs({
  options: { minio: { type: 'boolean' }, python: { type: 'string', multiple: true, default: [] } },
});

const environments = new Map();
for (const argument of values.python) {
  const [, name, requirement] = /^([\w.-]+)=(?!=)(.+)$/.exec(argument) ?? [];
  if (!name) throw new Error(`--python takes NAME=REQUIREMENT, such as judge=pylance==13.0.0, but got ${argument}`);
  environments.set(name, [...(environments.get(name) ?? []), requirement]);
}

await ensurePackages();
await ensureTemporal();
if (values.minio) await ensureMinio();
for (const [name, requirements] of environments) await ensurePython(name, requirements);
