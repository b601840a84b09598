// Every choice in this suite comes from one seed. FAULTS_SEED repeats a run's choices; FAULTS_LONG=1 is the long mode.
import { createHash, randomInt } from 'node:crypto';

export const LONG = Boolean(process.env.FAULTS_LONG);
export const SEED = process.env.FAULTS_SEED ?? String(randomInt(1e9));

process.stdout.write(`To repeat this file's choices, set FAULTS_SEED=${SEED}\n`);

/** Streams of different names are independent, so that one test makes the same choices when it runs alone. */
export class Random {
  #drawn = 0;

  constructor(readonly name: string) {}

  below(limit: number): number {
    return createHash('sha256').update(`${SEED} ${this.name} ${this.#drawn++}`).digest().readUInt32LE() % limit;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.below(items.length)];
  }

  sample<T>(items: readonly T[], count: number): T[] {
    const left = [...items];
    return Array.from({ length: Math.min(count, items.length) }, () => left.splice(this.below(left.length), 1)[0]);
  }
}
