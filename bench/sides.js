// Starts the process of one side. Only one side runs at a time.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { ensurePython } from '../scripts/tools.js';
import { startMeter } from './meter.js';

/** pylance is the release on LanceDB 0.40's Lance, so that every side runs the same kernels. */
const REQUIREMENTS = ['pylance==13.0.0', 'daft==0.7.26', 'daft-lance==0.6.0', 'lance-ray==0.5.0', 'ray[data]==2.61.0'];

export const OURS = 'temporal-lance';
/** Ours again, called in other ways than by the client. */
export const INTERFACES = ['as a child workflow', 'as a command'];

const file = (name) => fileURLToPath(new URL(`sides/${name}`, import.meta.url));
const node =
  (name, ...args) =>
  async () => [process.execPath, file(`${name}.js`), ...args];
const python =
  (...args) =>
  async () => [await ensurePython('bench', REQUIREMENTS), file('peers.py'), ...args];

export const SIDES = {
  [OURS]: node(OURS),
  [INTERFACES[0]]: node(OURS, '--through', 'child'),
  [INTERFACES[1]]: node(OURS, '--through', 'command'),
  'one worker, one core': async () => ['taskset', '-c', '0', ...(await node(OURS, '0')())],
  'two workers, two cores': node(OURS, '0', '1'),
  LanceDB: node('lancedb'),
  copy: node('copy'),
  ...Object.fromEntries(
    ['pylance', 'daft-lance', 'lance-ray'].flatMap((peer) => [
      [peer, python(peer)],
      [`${peer} best`, python(peer, 'best')],
    ]),
  ),
};

export async function startSide(name, storageOptions) {
  const command = await SIDES[name]();
  let current = launch(name, command, storageOptions);
  await current.ready;
  return {
    run: (request) => current.run(request),
    /** Kills the process, and runs the request in a new one. The new one's start counts. */
    async runAfterRestart(request) {
      await current.end('SIGKILL');
      const started = performance.now();
      current = launch(name, command, storageOptions);
      return { ...(await current.run(request)), wallMs: performance.now() - started };
    },
    stop: () => current.end(),
  };
}

function launch(name, [program, ...args], storageOptions) {
  const threads = String(availableParallelism());
  const env = {
    ...process.env,
    BENCH_STORAGE: JSON.stringify(storageOptions),
    LANCE_CPU_THREADS: threads,
    LANCE_FTS_NUM_SHARDS: threads,
    DAFT_ANALYTICS_ENABLED: '0',
    DAFT_PROGRESS_BAR: '0',
    DO_NOT_TRACK: '1',
    SCARF_NO_ANALYTICS: 'true',
    RAY_USAGE_STATS_ENABLED: '0',
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER: '0',
  };
  const output = process.env.BENCH_VERBOSE ? 2 : 'ignore';
  const child = spawn(program, args, { env, stdio: ['pipe', output, output, 'pipe'] });
  const ended = once(child, 'exit');
  const replies = createInterface({ input: child.stdio[3] })[Symbol.asyncIterator]();
  const reply = async () => {
    const line = await Promise.race([replies.next(), ended]);
    if (!line.value) throw new Error(`${name} ended. BENCH_VERBOSE=1 shows its output.`);
    return JSON.parse(line.value);
  };
  const ready = reply();
  return {
    ready,
    async run(request) {
      const stopMeter = startMeter(child.pid);
      child.stdin.write(`${JSON.stringify(request)}\n`);
      let used;
      const { error, ...timed } = await ready.then(reply).finally(() => (used = stopMeter()));
      if (error) throw new Error(error);
      return { ...timed, ...used };
    },
    async end(signal) {
      if (signal) child.kill(signal);
      else child.stdin.end();
      await ended;
    },
  };
}
