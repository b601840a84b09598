// What the checkout needs beyond its own files. Plain Node: this runs before anything is installed.
// Each function returns at once when its work is done, and may run in several processes at a time.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { delimiter, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('..', import.meta.url));
export const TOOLS = join(ROOT, '.tools');

/** Installs the npm packages of the lock file. A linked `node_modules` belongs to another checkout and is left alone. */
export function ensurePackages() {
  const linked = fs.lstatSync(join(ROOT, 'node_modules'), { throwIfNoEntry: false })?.isSymbolicLink();
  return ensure(
    'npm packages',
    () => linked || matchesLockFile(),
    () => run('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error']),
  );
}

/** The path of the Temporal CLI in `.tools/bin`: from PATH, else conda-forge, else the SDK's download. */
export function ensureTemporal() {
  return ensureProgram('temporal', 'temporalio-cli=1.7', async () => {
    await ensurePackages();
    const { createJiti } = await import('jiti');
    const { downloadTemporal } = await createJiti(import.meta.url).import('../src/cli/download.ts');
    return downloadTemporal(join(TOOLS, 'download'));
  });
}

/** The path of the MinIO server in `.tools/bin`: from PATH, else conda-forge. */
export function ensureMinio() {
  return ensureProgram('minio', 'minio-server=2025.01', () => {
    throw new Error('MinIO is missing. Put `minio` on PATH, or `micromamba`, which gets it from conda-forge.');
  });
}

/** The path of the Python of the environment `.tools/python/<name>`, which is rebuilt when `requirements` change. */
export async function ensurePython(name, requirements) {
  const home = join(TOOLS, 'python', name);
  const python = join(home, 'bin', 'python');
  const stamp = join(home, 'requirements.txt');
  const wanted = requirements.join('\n');
  await ensure(
    `Python environment ${name}`,
    () => fs.existsSync(python) && readText(stamp) === wanted,
    () => {
      run('python3', ['-m', 'venv', '--clear', home]);
      run(python, ['-m', 'pip', 'install', '--quiet', '--disable-pip-version-check', ...requirements]);
      fs.writeFileSync(stamp, wanted);
    },
  );
  return python;
}

/** Runs a program in the checkout. Its output goes to stderr, which leaves stdout to the caller. */
export function run(program, args) {
  execFileSync(program, args, { cwd: ROOT, stdio: ['ignore', 2, 2] });
}

async function ensureProgram(name, condaPackage, lastResort) {
  const link = join(TOOLS, 'bin', name);
  await ensure(
    name,
    () => fs.existsSync(link),
    async () => {
      const program = onPath(name) ?? fromCondaForge(name, condaPackage) ?? (await lastResort());
      fs.mkdirSync(join(TOOLS, 'bin'), { recursive: true });
      fs.rmSync(link, { force: true });
      fs.symlinkSync(program, link);
    },
  );
  return link;
}

function fromCondaForge(name, condaPackage) {
  if (!onPath('micromamba')) return undefined;
  const prefix = join(TOOLS, condaPackage.split('=')[0]);
  fs.rmSync(prefix, { recursive: true, force: true });
  try {
    run('micromamba', ['create', '-qy', '-p', prefix, '--override-channels', '-c', 'conda-forge', condaPackage]);
    return join(prefix, 'bin', name);
  } catch {
    console.error(`conda-forge did not supply ${condaPackage}.`);
    return undefined;
  }
}

function onPath(name) {
  const folders = (process.env.PATH ?? '').split(delimiter).filter(Boolean);
  const found = folders.map((folder) => join(folder, name)).find((path) => fs.existsSync(path));
  return found && fs.realpathSync(found);
}

/** npm writes its own record of the tree last, so an interrupted install does not match. */
function matchesLockFile() {
  const packagesOf = (file) => JSON.parse(readText(join(ROOT, file)) ?? '{}').packages ?? {};
  const installed = packagesOf('node_modules/.package-lock.json');
  return Object.entries(packagesOf('package-lock.json')).every(
    ([path, { version, optional }]) =>
      !path.startsWith('node_modules/') || (installed[path] ? installed[path].version === version : optional),
  );
}

async function ensure(what, isDone, install) {
  if (isDone()) return;
  const lock = join(TOOLS, `${what.replaceAll(/\W/g, '-')}.lock`);
  fs.mkdirSync(TOOLS, { recursive: true });
  while (!tryLock(lock)) await sleep(200);
  try {
    if (isDone()) return;
    console.error(`Setting up ${what}...`);
    await install();
  } finally {
    fs.rmSync(lock, { force: true });
  }
}

/** The lock is a symbolic link to its owner's process id, so that it appears together with its content. */
function tryLock(lock) {
  try {
    fs.symlinkSync(String(process.pid), lock);
    return true;
  } catch (error) {
    if (error.code !== 'EEXIST') throw error;
  }
  try {
    process.kill(Number(fs.readlinkSync(lock)), 0);
  } catch (error) {
    if (error.code === 'ESRCH') fs.rmSync(lock, { force: true });
  }
  return false;
}

function readText(path) {
  return fs.existsSync(path) ? fs.readFileSync(path, 'utf8') : undefined;
}
