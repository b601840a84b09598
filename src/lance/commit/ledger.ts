// The ledger lies in the table's own metadata, so it changes in the same put as the data. It answers whether a commit
// has landed, whatever became of the reply, the worker or the version since.
import * as z from 'zod';
import { LanceError } from '../../contract/failures.js';
import type { Snapshot } from '../snapshot.js';

export const LEDGER_KEY = 'temporal-lance.ledger';

/** Commits and idempotency keys are bounded apart, so that frequent upkeep does not push users' keys out. */
const MOST_COMMITS = 200;
const MOST_KEYS = 1000;

/** `[name, detail, version]`, oldest first, and the version of the newest entry that was dropped. */
const book = z.object({ entries: z.array(z.tuple([z.string(), z.string(), z.int()])), forgottenThrough: z.int() });
type Book = z.infer<typeof book>;

const ledgerSchema = z.object({ format: z.literal(1), commits: book, keys: book });
export type Ledger = z.infer<typeof ledgerSchema>;

/** Digests of an idempotency key and of the input that it was used with. */
export interface KeyDigest {
  key: string;
  input: string;
}

const EMPTY: Book = { entries: [], forgottenThrough: 0 };

export function readLedger(snapshot: Snapshot): Ledger {
  const text = snapshot.manifest.tableMetadata[LEDGER_KEY];
  if (text === undefined) return { format: 1, commits: EMPTY, keys: EMPTY };
  try {
    return ledgerSchema.parse(JSON.parse(text));
  } catch (cause) {
    throw new LanceError(
      'UnsupportedTable',
      `The table metadata "${LEDGER_KEY}" was edited, or written by a newer release. Upgrade temporal-lance.`,
      { cause },
    );
  }
}

/** Which attempt landed this commit, and as which version. */
export function findCommit(ledger: Ledger, commitId: string): { attempt: string; version: number } | undefined {
  const entry = ledger.commits.entries.find(([name]) => name === commitId);
  return entry && { attempt: entry[1], version: entry[2] };
}

/** The version that a run with this key made. */
export function findKey(ledger: Ledger, digest: KeyDigest): number | undefined {
  const entry = ledger.keys.entries.find(([name]) => name === digest.key);
  if (entry && entry[1] !== digest.input) {
    throw new LanceError(
      'InvalidInput',
      `This idempotencyKey made version ${entry[2]} from a different input. Use a new key for new work.`,
    );
  }
  return entry?.[2];
}

/** The table metadata of the version after `base`. */
export function recordCommit(
  base: Snapshot,
  commitId: string,
  attempt: string,
  key?: KeyDigest,
): Record<string, string> {
  const ledger = readLedger(base);
  const version = base.version + 1;
  const next: Ledger = {
    format: 1,
    commits: enter(ledger.commits, [commitId, attempt, version], MOST_COMMITS),
    keys: key ? enter(ledger.keys, [key.key, key.input, version], MOST_KEYS) : ledger.keys,
  };
  return { ...base.manifest.tableMetadata, [LEDGER_KEY]: JSON.stringify(next) };
}

export function outOfReach(what: string): LanceError {
  return new LanceError(
    'OutcomeUnknown',
    `The table's ledger no longer reaches back far enough to tell whether ${what} committed this work. Check the table before you run it again.`,
  );
}

function enter({ entries, forgottenThrough }: Book, entry: Book['entries'][number], most: number): Book {
  const all = [...entries.filter(([name]) => name !== entry[0]), entry];
  return { entries: all.slice(-most), forgottenThrough: all.at(-most - 1)?.[2] ?? forgottenThrough };
}
