import type * as lancedb from '@lancedb/lancedb';
import { LanceError, messageOf, type FailureType } from '../contract/failures.js';
import type { Store } from '../storage/store.js';

let loading: Promise<typeof lancedb> | undefined;

/** LanceDB, loaded on first use so that thread settings in the environment can be made first. */
export function engine(): Promise<typeof lancedb> {
  // Lance would warn about the placeholder index in each view that builds a segment.
  process.env.LANCEDB_LOG ??= 'error';
  return (loading ??= import('@lancedb/lancedb'));
}

/** Appends an Arrow IPC file as it is. The public `Table.add` would first rebuild it in JavaScript. */
export async function addArrowFile(table: lancedb.Table, file: Uint8Array): Promise<void> {
  const { inner } = table as unknown as { inner: { add(file: Buffer, mode: string): Promise<unknown> } };
  await inner.add(Buffer.from(file.buffer, file.byteOffset, file.length), 'append');
}

/** A query's batches as Arrow IPC files. The public calls decode them with apache-arrow 18, which fails on large lists. */
export async function* arrowFilesOf(query: lancedb.Query | lancedb.TakeQuery): AsyncIterable<Buffer> {
  type Native = { nativeExecute(options: object): Promise<{ next(): Promise<Buffer | null> }> };
  const batches = await (query as unknown as Native).nativeExecute({ maxBatchLength: 32_768 });
  for (let batch; (batch = await batches.next());) yield batch;
}

const REJECTED_CREDENTIALS = /\b40[13] (Unauthorized|Forbidden)|ExpiredToken|InvalidAccessKeyId|[Pp]ermission denied/;

/** LanceDB's errors carry no code. The first match decides; store errors come first, as LanceDB wraps some as input. */
const FAILURE_PATTERNS: [RegExp, FailureType][] = [
  [/No space left|quota exceeded|XMinioStorageFull/i, 'StorageFull'],
  [REJECTED_CREDENTIALS, 'PermissionDenied'],
  [/\b(429|50[0234]) [A-Z]|SlowDown|error sending request|timed out|body error|Resources exhausted/, 'Unavailable'],
  [/lance error: Not supported: |Arrays of type Null cannot contain/, 'UnsupportedTable'],
  [/Not found: |Object at location .* not found/, 'DamagedTable'],
  [
    /Invalid (user )?input|Schema error|LanceError\(Schema\)|Cast error|Divide by zero|Arithmetic overflow|Error during planning/,
    'InvalidInput',
  ],
  [/record batch from IPC file/, 'InvalidInput'],
];

/** Classifies an error of a LanceDB call on `store`. It may come from vended credentials that ran out meanwhile. */
export async function engineFailureOn(store: Store, error: unknown): Promise<unknown> {
  const failure = engineFailure(error);
  const suspect = isEngineError(error) && (failure as LanceError).type !== 'InvalidInput';
  if (!suspect || !(await store.renewLapsedCredentials())) return failure;
  return new LanceError('Unavailable', messageOf(failure), { cause: error });
}

export function engineFailure(error: unknown): unknown {
  if (!isEngineError(error)) return error;
  const message = engineMessage(error);
  const type = FAILURE_PATTERNS.find(([pattern]) => pattern.test(message))?.[1];
  return new LanceError(type ?? 'Internal', message, { cause: error });
}

function isEngineError(error: unknown): boolean {
  return error instanceof Error && 'code' in error && error.code === 'GenericFailure';
}

/** The message without positions in Lance's source, and without the causes that repeat it. */
function engineMessage(error: unknown): string {
  const [first = '', ...causes] = messageOf(error)
    .replace(/,? (location: )?\S+\.rs:\d+:\d+/g, '')
    .split(/\s*Caused by: /);
  return causes.reduce((text, cause) => (text.includes(cause) ? text : `${text}: ${cause}`), first);
}
