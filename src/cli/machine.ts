import { availableParallelism, totalmem } from 'node:os';
import { GB } from '../contract/values.js';

/** One task a core, as far as each can have half a gigabyte. */
export function tasksForMachine(): number {
  const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  return Math.max(1, Math.min(availableParallelism(), Math.floor(memory / (GB / 2))));
}

/** Lance keeps two cores for I/O and gives full-text indexing half, which leaves a small machine one thread. */
export function sizeLanceThreads(): void {
  const cores = availableParallelism();
  process.env.LANCE_CPU_THREADS ??= String(cores);
  process.env.LANCE_FTS_NUM_SHARDS ??= String(Math.max(Math.min(cores, 2), Math.floor(cores / 2)));
}
