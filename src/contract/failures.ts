/** The `type` of each `ApplicationFailure` that this package raises, and whether trying again can help. */
const RETRYABLE = {
  /** An option, predicate, source or config value is wrong. Nothing was committed. */
  InvalidInput: false,
  TableNotFound: false,
  TableExists: false,
  /** The table or its store uses a feature that this package cannot write safely. */
  UnsupportedTable: false,
  /** Metadata or a file of the table is unreadable or inconsistent. */
  DamagedTable: false,
  PermissionDenied: false,
  StorageFull: false,
  /** Another writer changed what the job depends on. */
  Conflict: false,
  /** The job's staging, its pinned files or its table disappeared while it ran. */
  JobLost: false,
  /** It cannot be told whether the commit landed. Nothing was deleted. */
  OutcomeUnknown: false,
  /** Some parts of the job were committed and the named ones failed. */
  PartlyFailed: false,
  /** No worker polls the task queue. */
  NoWorker: false,
  /** A store or catalog is throttling, unreachable or contended. */
  Unavailable: true,
  /** Anything unclassified. It is tried a few times. */
  Internal: true,
} as const;

export type FailureType = keyof typeof RETRYABLE;

export interface LanceErrorOptions {
  cause?: unknown;
  /** How long the other side asked us to wait, in milliseconds. */
  retryAfterMs?: number;
}

/**
 * The error that every layer throws. Its message names the value, the rule and the remedy, and holds no secret:
 * it ends up in workflow history. The cause does not.
 */
export class LanceError extends Error {
  override readonly name = 'LanceError';
  readonly retryAfterMs: number | undefined;

  constructor(
    readonly type: FailureType,
    message: string,
    options: LanceErrorOptions = {},
  ) {
    super(message, { cause: options.cause });
    this.retryAfterMs = options.retryAfterMs;
  }

  get retryable(): boolean {
    return RETRYABLE[this.type];
  }
}

export function isFull(error: unknown): error is LanceError {
  return error instanceof LanceError && error.type === 'StorageFull';
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The first few items for a message, with a count of the rest. */
export function listSome(items: readonly (string | number)[], most = 10): string {
  const shown = items.slice(0, most).join(', ');
  return items.length > most ? `${shown} and ${items.length - most} more` : shown;
}

/** Whatever hides a commit's outcome is worth a retry, even a refusal that otherwise is not. */
export function unknownOutcome(cause: unknown): never {
  throw new LanceError('Unavailable', `The commit could not be confirmed: ${messageOf(cause)}`, { cause });
}
