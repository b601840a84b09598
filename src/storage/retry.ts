import { setTimeout as sleep } from 'node:timers/promises';
import { LanceError } from '../contract/failures.js';

const ATTEMPTS = 5;
const FIRST_DELAY_MS = 100;
/** A longer wait is left to the activity's retry, which can be cancelled and holds no task slot. */
const LONGEST_DELAY_MS = 5000;

/** Repeats a call that is `Unavailable` a few times, with backoff and jitter, and no sooner than it asks. */
export async function retrying<T>(call: () => Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await call();
    } catch (error) {
      if (!(error instanceof LanceError) || error.type !== 'Unavailable') throw error;
      const askedMs = error.retryAfterMs ?? 0;
      if (attempt === ATTEMPTS || askedMs > LONGEST_DELAY_MS) throw error;
      await sleep(askedMs + FIRST_DELAY_MS * 2 ** (attempt - 1) * (0.5 + Math.random()));
    }
  }
}

/** Stops waiting for a request. As after a lost reply, it may still take effect. */
export function within<T>(ms: number, request: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error(`no answer in ${ms / 1000} s`)), ms);
    void request.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Reads a `Retry-After` header, which holds seconds or a date. */
export function retryAfterMs(header: string | undefined): number | undefined {
  const ms = /^\d+$/.test(header ?? '') ? Number(header) * 1000 : Date.parse(header ?? '') - Date.now();
  return ms > 0 ? ms : undefined;
}

/** Whether an HTTP status says that the same request may succeed later. */
export function isTransient(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501);
}
