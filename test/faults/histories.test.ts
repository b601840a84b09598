import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { expect, it, onTestFinished } from 'vitest';
import { usePylance } from '../interop/support/pylance.js';
import { startMinio } from '../stores/support/minio.js';
import { HEARTBEAT_TIMEOUT_MS, startCluster } from './support/cluster.js';
import { History } from './support/history.js';
import { play } from './support/play.js';
import { LONG, Random, SEED } from './support/random.js';
import { MOVES } from './support/writers.js';

const TABLES = LONG ? 200 : 4;
const MOVES_A_TABLE = 50;
const WRITERS_A_TABLE = 3;
/** Moves between two faults. */
const EVERY = { SIGKILL: 19, SIGSTOP: 47, restart: LONG ? 1000 : 120 };
/** No table is begun after this. */
const DEADLINE = Date.now() + Number(process.env.FAULTS_MINUTES ?? Infinity) * 60_000;

const DECK = Object.entries(MOVES).flatMap(([name, [weight]]) => Array<string>(weight).fill(name));
const pylance = usePylance();

it('every version is a serial replay of what its writers were told, through kills, freezes and restarts', async () => {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'temporal-lance-faults-')));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  const minio = await startMinio();
  onTestFinished(() => minio.stop());
  const cluster = await startCluster(folder, { storage: { [minio.root]: minio.options() } }, 3);
  onTestFinished(() => cluster.stop());
  const writers = { lance: cluster.lance, pylance, jobOptions: { heartbeatTimeout: HEARTBEAT_TIMEOUT_MS } };
  const totals = { tables: 0, moves: 0, jobs: 0, succeeded: 0, unknown: 0, versions: 0, indexedQueries: 0 };
  const problems: string[] = [];

  async function disturb() {
    const nth = ++totals.moves;
    for (const signal of ['SIGKILL', 'SIGSTOP'] as const) if (nth % EVERY[signal] === 0) cluster.doom(signal);
    if (nth % EVERY.restart === 0) await cluster.restartServer();
  }

  async function playTable(nth: number) {
    const random = new Random(`table ${nth}`);
    const [stable, deferred] = [nth % 2 === 1, nth % 4 === 2];
    const nativeUpkeep = !stable && nth % 8 < 4;
    const place = nth % 5 === 3 ? ([minio.root, `t${nth}`, minio.options()] as const) : ([folder, `t${nth}`] as const);
    const history = await new History(...place).create(stable);
    const natives: Promise<unknown>[] = [];
    const jobs: Promise<unknown>[] = [];
    let mayBeUndone: Promise<unknown>[] = [];
    let cleaning: Promise<unknown> | undefined;

    await pLimit(WRITERS_A_TABLE).map(Array(MOVES_A_TABLE).keys(), async (turn) => {
      const own = new Random(`table ${nth} move ${turn}`);
      const name = random.pick(DECK);
      const move = MOVES[name][1]({ history, random: own, deferred, nativeUpkeep });
      const cancelAfterMs = own.below(12) === 0 ? own.below(300) : undefined;
      const run = async () => {
        const succeeded = await play(history, writers, name, move, cancelAfterMs);
        totals.succeeded += Number(succeeded);
        if (move.restores) mayBeUndone = [...jobs];
      };
      const runAmong = (started: Promise<unknown>[]) => {
        const running = run();
        started.push(running);
        return running;
      };
      await disturb();
      totals.jobs += Number(Boolean(move.job));
      if (move.job && !move.cleans) return runAmong(jobs);
      // Lance's own writers do not notice versions that a cleanup removed under them, and then lose commits or bring
      // rows back, with or without us. So they wait for a cleanup. Our jobs do not.
      while (cleaning) await cleaning;
      if (!move.cleans) return runAmong(natives);
      // Lance's cleanup would erase the last trace of a commit that a restore undid, and its retry would write anew.
      cleaning = Promise.all(natives)
        .then(() => Promise.all(move.job ? [] : mayBeUndone))
        .then(() => history.observe().then(run));
      await cleaning.finally(() => (cleaning = undefined));
    });

    await cluster.thawed();
    const found = await history.check();
    totals.tables++;
    totals.versions += history.observed.size;
    totals.indexedQueries += history.indexedQueries;
    totals.unknown += history.claims.filter(({ version }) => version === undefined).length;
    problems.push(...found.map((problem) => `table ${nth}: ${problem}`));
    if (found.length > 0)
      console.log([`Table ${nth} ${JSON.stringify({ stable, deferred })}`, ...found, ...history.log].join('\n  '));
    if (LONG) console.log(JSON.stringify({ ...totals, ...cluster.counts, problems: problems.length }));
  }

  await pLimit(4).map(Array(TABLES).keys(), (nth) => (Date.now() < DEADLINE ? playTable(nth) : undefined));
  console.log(`Seed ${SEED}: ${JSON.stringify({ ...totals, ...cluster.counts })}`);
  expect(problems).toEqual([]);
  expect(totals.succeeded).toBeGreaterThan(totals.moves / 2);
  expect(Math.min(totals.indexedQueries, ...Object.values(cluster.counts))).toBeGreaterThan(0);
}, 86_400_000);
