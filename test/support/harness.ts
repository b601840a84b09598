import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Client, Connection, type WorkflowHandle } from '@temporalio/client';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { LancePlugin } from 'temporal-lance';
import { LanceClient } from 'temporal-lance/client';
import { afterAll, afterEach, beforeAll, inject, onTestFinished, vi } from 'vitest';
import { LocalStore } from '../../dist/storage/local.js';
import { WORKFLOW_CACHE } from './workflow-cache.js';

export const BUNDLE = fileURLToPath(new URL('../../dist/workflow-bundle.js', import.meta.url));

Runtime.install({ logger: new DefaultLogger('ERROR') });

/**
 * A worker with the plugin, a client and a scratch folder, for the tests of one file or `describe`.
 *
 * @param config The plugin's config, or a function that gives it once the folder exists.
 * @param workerOptions Overrides, such as `workflowsPath` and `activities`. `false` starts no worker.
 */
export function useLance(config: any = {}, workerOptions: any = {}) {
  const taskQueue = `test-${randomUUID()}`;
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'temporal-lance-test-')));
  let [stop, tables] = [async () => {}, 0];
  const env = {
    taskQueue,
    folder,
    client: undefined as unknown as Client,
    lance: undefined as unknown as LanceClient,
    /** Runs before each activity attempt, until the end of the test. It may wait or throw. */
    beforeActivity: undefined as undefined | ((info: any, request: any) => unknown),
    /** A path where no table is yet. */
    newUri: () => join(folder, `t${tables++}.lance`),

    /** Runs `action` once, just before the next activity of this type starts. */
    before(type: string, action: () => unknown) {
      let running;
      env.beforeActivity = ({ activityType }) => activityType === type && (running ??= Promise.resolve(action()));
    },

    /** Starts a worker in a process of its own, which ends with the test. */
    async spawnWorker(identity: string) {
      const settings = JSON.stringify({ address: inject('temporalAddress'), taskQueue, identity, config });
      const child = fork(new URL('worker-process.js', import.meta.url), [settings], { execArgv: [] });
      onTestFinished(() => void child.kill('SIGKILL'));
      await once(child, 'message');
      return child;
    },

    /** The history events of one kind, such as `activityTaskStarted`, as their attributes. */
    async events(workflowId: string, kind: string) {
      const { events } = await env.client.workflow.getHandle(workflowId).fetchHistory();
      return events.flatMap((event) => event[`${kind}EventAttributes`] ?? []);
    },
  };

  beforeAll(async () => {
    const address = inject('temporalAddress');
    env.client = new Client({ connection: await Connection.connect({ address }) });
    env.lance = new LanceClient({ client: env.client, taskQueue, workerTimeout: false });
    if (workerOptions === false) return;
    const connection = await NativeConnection.connect({ address });
    const hook = (context) => ({
      inbound: {
        async execute(input, next) {
          await env.beforeActivity?.(context.info, input.args[0]);
          return next(input);
        },
      },
    });
    const worker = await Worker.create({
      connection,
      taskQueue,
      ...(workerOptions.workflowsPath ? {} : { workflowBundle: { codePath: BUNDLE } }),
      maxHeartbeatThrottleInterval: 200,
      ...WORKFLOW_CACHE,
      interceptors: { activity: [hook] },
      plugins: [new LancePlugin(typeof config === 'function' ? await config(env) : config)],
      ...workerOptions,
    });
    const running = worker.run();
    stop = async () => {
      worker.shutdown();
      await running;
      await connection.close();
    };
  });
  afterEach(() => {
    env.beforeActivity = undefined;
    vi.restoreAllMocks();
  });
  afterAll(async () => {
    await stop();
    await env.client.connection.close();
    rmSync(folder, { recursive: true, force: true });
  });
  return env;
}

const { putIfAbsent } = LocalStore.prototype;

/** Wraps each put of a manifest into the table at `uri`. `around` gets the put to call, and how many came before. */
export function aroundManifestPut(uri: string, around: (put: () => Promise<boolean>, nth: number) => Promise<boolean>) {
  let count = 0;
  vi.spyOn(LocalStore.prototype, 'putIfAbsent').mockImplementation(function (path, bytes) {
    const put = () => putIfAbsent.call(this, path, bytes);
    return this.uri === uri && path.startsWith('_versions/') ? around(put, count++) : put();
  });
}

/** Lets another writer in between a job's last look at the table and its first put. */
export function raceCommit(uri: string, rival: () => Promise<unknown>) {
  let racing;
  aroundManifestPut(uri, async (put, nth) => {
    if (nth === 0) await (racing = rival());
    return put();
  });
  // To the job, an error of the rival looks like a passing fault of the store.
  onTestFinished(async () => void (await racing));
}

/** Resolves once a cancellation has reached the workflow's activity. Until then, the server would retry it. */
export async function untilActivityCancelled(handle: WorkflowHandle) {
  const requested = async () =>
    (await handle.fetchHistory()).events.some((event) => event.activityTaskCancelRequestedEventAttributes);
  await vi.waitUntil(requested, { timeout: 60_000, interval: 10 });
}

/** The failure that a job ends with. */
export function failureOf(job: Promise<unknown>): Promise<any> {
  return job.then(
    (result) => Promise.reject(new Error(`Expected a failure, got ${JSON.stringify(result)}`)),
    (error) => error,
  );
}
