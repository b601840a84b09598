// pylance as an independent reader and writer: one long-lived Python process for each release.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { afterAll } from 'vitest';
import { ensurePylance, SAME } from './releases.js';

export { NEWEST, OLDER, SAME } from './releases.js';

/** A pylance for the tests of one file or `describe`. */
export function usePylance(release = SAME) {
  const pylance = new Pylance(release);
  afterAll(() => pylance.stop());
  return pylance;
}

/** The process starts with the first call. Calls run one after another; two instances run side by side. */
export class Pylance {
  #started;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(readonly release = SAME) {}

  /**
   * Runs `code` as the body of a Python function whose parameters are `variables`, and gives what it returns as JSON.
   * It can use the names in driver.py. Bytes come back in hex, long ones hashed.
   */
  run(code: string, variables: Record<string, unknown> = {}) {
    const reply = this.#queue.then(async () => {
      const { child, replies } = await (this.#started ??= this.#start());
      child.stdin.write(`${JSON.stringify({ code, variables })}\n`);
      const { value, error } = JSON.parse((await replies.next()).value ?? '{"error":"The process ended."}');
      if (error) throw new Error(`pylance ${this.release}: ${error}`);
      return value;
    });
    this.#queue = reply.catch(() => undefined);
    return reply;
  }

  /** Like `run`, with `uri`, and `ds` as the table's latest version. */
  on(uri: string, code: string, variables: Record<string, unknown> = {}) {
    const indent = /^[ ]*(?=\S)/m.exec(code)[0];
    return this.run(`${indent}ds = lance.dataset(uri)\n${code}`, { uri, ...variables });
  }

  /** The rows by `id`, once Lance's own validation has passed. `scan` holds arguments of `to_table`. */
  rows(uri: string, { version = null, ...scan }: Record<string, unknown> = {}) {
    const code = `
      ds = lance.dataset(uri, version=version)
      ds.validate()
      return sorted(ds.to_table(**scan).to_pylist(), key=lambda row: row["id"])`;
    return this.run(code, { uri, version, scan });
  }

  async stop() {
    const child = (await this.#started)?.child;
    if (child?.kill('SIGKILL')) await once(child, 'exit');
  }

  async #start() {
    const child = spawn(await ensurePylance(this.release), [fileURLToPath(new URL('driver.py', import.meta.url))], {
      stdio: ['pipe', 'inherit', 'inherit', 'pipe'],
      env: { LANCE_LOG: 'error', PYTHONWARNINGS: 'ignore', PYTHONDONTWRITEBYTECODE: '1', ...process.env },
    });
    // A process that has ended shows as a missing reply.
    child.stdin.on('error', () => undefined);
    return { child, replies: createInterface({ input: child.stdio[3] as Readable })[Symbol.asyncIterator]() };
  }
}
