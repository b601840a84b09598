import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { SimplePlugin } from '@temporalio/plugin';
import type { BundleOptions, ReplayWorkerOptions, Worker, WorkerOptions } from '@temporalio/worker';
import { createActivities } from './activities/index.js';
import { checkBundle, checkingBundle } from './bundle-check.js';
import { lanceConfig, type LanceConfig, type ResolvedConfig } from './contract/config.js';
import { NO_LOCAL_ACTIVITIES } from './contract/names.js';
import { parseInput } from './contract/values.js';
import { VERSION } from './version.js';

const WORKFLOWS_PATH = fileURLToPath(new URL('workflows/index.js', import.meta.url));

export interface LancePluginOptions {
  /**
   * Set to `false` for a worker that runs only the package's activities, beside any workflows of its own.
   * Otherwise a worker without workflows gets the package's, and one with its own must re-export them.
   */
  workflows?: boolean;
}

/** Adds the package's activities and workflows to a worker, whose own workflows and activities run as before. */
export class LancePlugin extends SimplePlugin {
  private readonly config: ResolvedConfig;
  private readonly workflows: boolean;
  /** By activity function, which is all that links a running worker to its `configureWorker` call. */
  private readonly closers = new WeakMap<object, () => Promise<void>>();

  constructor(config: LanceConfig = {}, { workflows = true }: LancePluginOptions = {}) {
    super({ name: 'temporal-lance.LancePlugin', version: VERSION });
    this.config = parseInput(lanceConfig, config, 'config');
    this.workflows = workflows;
  }

  override configureWorker(options: WorkerOptions): WorkerOptions {
    const bundle = options.workflowBundle;
    if (bundle && this.workflows) checkBundle('code' in bundle ? bundle.code : readFileSync(bundle.codePath, 'utf8'));
    const created = createActivities(this.config);
    const close = () => created.close();
    for (const activity of Object.values({ ...created.activities })) this.closers.set(activity, close);
    const activity = [...(options.interceptors?.activity ?? []), created.interceptor];
    return {
      ...this.withWorkflows(options),
      activities: { ...options.activities, ...created.activities },
      interceptors: { ...options.interceptors, activity },
      // Without a cache, the SDK drops a local activity when another workflow has a task, and its own task times out.
      patchActivationCallback: (patch) =>
        patch.patchId === NO_LOCAL_ACTIVITIES
          ? options.maxCachedWorkflows === 0
          : (options.patchActivationCallback?.(patch) ?? true),
    };
  }

  override configureReplayWorker(options: ReplayWorkerOptions): ReplayWorkerOptions {
    return this.withWorkflows(options);
  }

  override configureBundler(options: BundleOptions): BundleOptions {
    return this.workflows && options.workflowsPath !== WORKFLOWS_PATH ? checkingBundle(options) : options;
  }

  override async runWorker(worker: Worker, next: (worker: Worker) => Promise<void>): Promise<void> {
    try {
      await next(worker);
    } finally {
      const closers = [...worker.options.activities.values()].map((activity) => this.closers.get(activity));
      await closers.find(Boolean)?.();
    }
  }

  private withWorkflows<Options extends ReplayWorkerOptions>(options: Options): Options {
    const hasOwn = options.workflowsPath ?? options.workflowBundle;
    return hasOwn || !this.workflows ? options : { ...options, workflowsPath: WORKFLOWS_PATH };
  }
}
