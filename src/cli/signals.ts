import { note } from './output.js';

/** npm passes on a signal that the terminal has also sent, so one Ctrl-C can arrive twice. */
const ECHO_MS = 1000;

/** Aborts on the first Ctrl-C or SIGTERM, after printing `message`. A later one ends the process at once. */
export function interruption(message: string): AbortSignal {
  const controller = new AbortController();
  let firstAt: number | undefined;
  const onSignal = () => {
    if (firstAt !== undefined && performance.now() - firstAt > ECHO_MS) process.exit(1);
    if (firstAt !== undefined) return;
    firstAt = performance.now();
    note(`${message} Press Ctrl-C again to quit at once.`);
    controller.abort();
  };
  process.on('SIGINT', onSignal).on('SIGTERM', onSignal);
  return controller.signal;
}

export function whenAborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => (signal.aborted ? resolve() : signal.addEventListener('abort', () => resolve())));
}
