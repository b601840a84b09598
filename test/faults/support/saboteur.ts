// Makes one store call of one job go wrong, in the worker of the test's own process.
import { Context } from '@temporalio/activity';
import { ApplicationFailure } from '@temporalio/common';
import { LanceError } from '../../../dist/contract/failures.js';
import { aroundCatalogCalls, aroundStoreCalls } from './store-calls.js';

export interface Call {
  method: string;
  path: string;
}

/**
 * - `fail`: the call has no effect and throws. `lose reply`: it has its effect and throws.
 * - `crash`: it has its effect, and no later call of the attempt has any. `crash before` is the same without the effect.
 * - `freeze`: the attempt times out before the call, and carries on from there when it is woken.
 * - `fill disk`: this and every later call that needs space fails.
 */
export type Fault = 'fail' | 'lose reply' | 'crash' | 'crash before' | 'freeze' | 'fill disk';

interface Attempt {
  work?: Promise<unknown>;
  silence(): void;
  /** Set once it has gone silent. Each later call has to pass it. */
  gate?: () => Promise<void>;
}

const NEED_SPACE = ['put', 'putIfAbsent', 'copy'];
const plots = new Map<string, Plot>();
const attempts = new WeakMap<Context, Attempt>();

/** The fault that is planned for the calls under one folder. */
export class Plot {
  readonly calls: Call[] = [];
  struck = false;
  /** Runs once the attempt has gone silent, and before Temporal hears of that. */
  meanwhile: () => unknown = () => {};
  beforeCall: (call: Call) => unknown = () => {};
  readonly #woken = resolvers();
  readonly #attempts = new Set<Attempt>();
  #zombie: Promise<unknown> | undefined;

  constructor(
    readonly folder: string,
    readonly fault?: Fault,
    readonly isTarget: (call: Call) => boolean = () => false,
  ) {
    plots.set(folder, this);
  }

  /** Lets a frozen attempt run to its end, and ends the plot. */
  async wake() {
    this.#woken.resolve();
    await this.#zombie?.catch(() => undefined);
    plots.delete(this.folder);
  }

  /** Waits for every attempt that has made a call. A termination or a reset leaves a job's other tasks running. */
  async drain() {
    await Promise.allSettled([...this.#attempts].map(({ work }) => work));
  }

  async around(described: Call, call: () => Promise<unknown>) {
    const attempt = attempts.get(Context.current());
    this.#attempts.add(attempt);
    await attempt.gate?.();
    await this.beforeCall(described);
    this.calls.push(described);
    const strikes = !this.struck && this.isTarget(described);
    this.struck ||= strikes;
    if (this.fault === 'fill disk' && this.struck && NEED_SPACE.includes(described.method)) {
      throw new LanceError('StorageFull', 'ENOSPC: no space left on device');
    }
    if (!strikes || this.fault === 'fill disk') return call();

    if (this.fault === 'lose reply' || this.fault === 'crash') await call();
    const broken = () => Promise.reject(new LanceError('Unavailable', 'connection reset', { retryAfterMs: 1 }));
    if (this.fault === 'fail' || this.fault === 'lose reply') return broken();
    attempt.gate = this.fault === 'freeze' ? () => this.#woken.promise : broken;
    this.#zombie = attempt.work;
    await this.meanwhile();
    if (this.fault !== 'freeze') void attempt.work.catch(() => undefined).then(attempt.silence);
    else attempt.silence();
    return attempt.gate().then(call);
  }
}

/** Worker options that plots need. An attempt that goes silent is reported at once, in place of its timeout. */
export const SABOTAGED = {
  interceptors: {
    activity: [
      (context: Context) => ({
        inbound: {
          execute: (input, next) =>
            new Promise((resolve, reject) => {
              const silence = () => reject(ApplicationFailure.create({ message: 'timed out', nextRetryDelay: 1 }));
              const attempt: Attempt = { silence };
              attempts.set(context, attempt);
              attempt.work = next(input);
              attempt.work.then(
                (result) => attempt.gate || resolve(result),
                (error) => attempt.gate || reject(error),
              );
            }),
        },
      }),
    ],
  },
};

aroundStoreCalls((described, call) => {
  const plot = [...plots.values()].find(({ folder }) => described.path.startsWith(`${folder}/`));
  return plot ? plot.around(described, call) : call();
});

aroundCatalogCalls(({ method, path: id }, call) => {
  const plot = [...plots.values()].find(({ folder }) => folder.endsWith(`/${id}.lance`));
  return plot ? plot.around({ method, path: `${plot.folder}/` }, call) : call();
});

function resolvers() {
  let resolve: () => void;
  return { promise: new Promise<void>((given) => (resolve = given)), resolve };
}
