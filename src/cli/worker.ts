// The command's own worker. Importing this loads the SDK's native core.
import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import {
  DefaultLogger,
  NativeConnection,
  Runtime,
  Worker,
  type LogEntry,
  type LogLevel,
  type WorkerOptions,
} from '@temporalio/worker';
import { LanceError, messageOf } from '../contract/failures.js';
import { LancePlugin } from '../plugin.js';
import { addressOf, unreachable } from './connect.js';
import { tasksForMachine } from './machine.js';
import { note } from './output.js';
import type { Settings } from './settings.js';

export interface WorkerFlags {
  tasks?: number;
  /** The `host:port` that serves metrics to Prometheus. */
  metrics?: string;
  logLevel?: LogLevel;
}

/** Call once in a process. The caller handles signals. */
export async function createWorker(settings: Settings, flags: WorkerFlags = {}): Promise<Worker> {
  const { metrics, logLevel = 'WARN' } = flags;
  const tasks = tasksAtOnce(settings, flags);
  Runtime.install({
    logger: new DefaultLogger(logLevel, logLevel === 'DEBUG' ? undefined : logBriefly),
    shutdownSignals: [],
    telemetryOptions: {
      // Forwarded, because the core itself writes to stdout.
      logging: { filter: { core: logLevel === 'ERROR' ? 'ERROR' : 'WARN', other: 'ERROR' }, forward: {} },
      metrics: metrics ? { prometheus: { bindAddress: metrics } } : undefined,
    },
  });
  const address = addressOf(settings);
  const connection = await NativeConnection.connect({ ...settings.connection, address }).catch((error: unknown) => {
    throw unreachable(address, error);
  });
  return Worker.create({
    connection,
    namespace: settings.namespace,
    taskQueue: settings.taskQueue,
    plugins: [new LancePlugin({ ...settings.config, maxConcurrentTasks: tasks })],
    ...(await prebuiltWorkflows()),
    // A worker takes only the tasks that it can run now, and leaves the others to other workers.
    maxConcurrentActivityTaskExecutions: tasks,
    // Cancellation reaches a task only with a heartbeat.
    maxHeartbeatThrottleInterval: '1s',
    defaultHeartbeatThrottleInterval: '1s',
    // How long a job waits for this worker, should it die, before another takes over its workflow.
    stickyQueueScheduleToStartTimeout: '2s',
    shutdownGraceTime: '10s',
  }).catch((error: unknown) => {
    if (!/^Namespace .*code: NotFound/.test(messageOf(error))) throw error;
    throw new LanceError('InvalidInput', `The Temporal server has no namespace "${settings.namespace}".`);
  });
}

export function tasksAtOnce(settings: Settings, flags: WorkerFlags): number {
  return flags.tasks ?? settings.config.maxConcurrentTasks ?? tasksForMachine();
}

/** The SDK's own format takes some thirty lines for each failed attempt. */
function logBriefly({ level, message, meta }: LogEntry): void {
  const { workflowId, activityType, attempt, error } = (meta ?? {}) as Record<string, string | undefined>;
  const where = [workflowId, activityType, attempt && `attempt ${attempt}`].filter(Boolean).join(', ');
  note(
    `${new Date().toISOString()} [${level}] ${message}${where && ` (${where})`}${error ? `: ${messageOf(error)}` : ''}`,
  );
}

/** The bundle that the build made, if it fits the installed SDK. Without it, the plugin has the worker bundle anew. */
async function prebuiltWorkflows(): Promise<Pick<WorkerOptions, 'workflowBundle'>> {
  const { version } = createRequire(import.meta.url)('@temporalio/worker/package.json') as { version: string };
  const code = await readFile(new URL('../workflow-bundle.js', import.meta.url), 'utf8').catch(() => '');
  return code.slice(0, 200).includes(JSON.stringify(version)) ? { workflowBundle: { code } } : {};
}
