import { ApplicationFailure, isGrpcServiceError, WorkflowFailedError } from '@temporalio/client';
import { NamespaceNotFoundError } from '@temporalio/common';
import { LanceError, type FailureType } from '../contract/failures.js';

const GRPC_FAILURES: Record<number, FailureType> = {
  3: 'InvalidInput', // INVALID_ARGUMENT
  4: 'Unavailable', // DEADLINE_EXCEEDED
  7: 'PermissionDenied',
  8: 'Unavailable', // RESOURCE_EXHAUSTED
  14: 'Unavailable',
  16: 'PermissionDenied', // UNAUTHENTICATED
};

/** Gives what `call` throws the shape of the workflows' own failures, so that callers handle one kind. */
export async function withFailures<Result>(call: () => Promise<Result>): Promise<Result> {
  try {
    return await call();
  } catch (error) {
    if (error instanceof WorkflowFailedError) throw error.cause ?? error;
    const known = classify(error);
    if (!known) throw error;
    throw ApplicationFailure.create({ type: known.type, message: known.message, nonRetryable: !known.retryable });
  }
}

/** The Temporal server's own reason for refusing a call, if `error` is such a refusal. */
export function refusalOf(error: unknown): { type: FailureType; reason: string } | undefined {
  if (!isGrpcServiceError(error)) return error instanceof Error ? refusalOf(error.cause) : undefined;
  return { type: GRPC_FAILURES[error.code] ?? 'Internal', reason: error.details };
}

function classify(error: unknown): LanceError | undefined {
  if (error instanceof LanceError) return error;
  if (error instanceof NamespaceNotFoundError) {
    return new LanceError('InvalidInput', `The Temporal server has no namespace "${error.namespace}".`);
  }
  const refusal = refusalOf(error);
  if (!refusal) return undefined;
  if (/size exceeds limit|larger than max/i.test(refusal.reason)) {
    const remedy = 'Put many rows in a file and pass its { uri }.';
    return new LanceError('InvalidInput', `The input is too large for Temporal (${refusal.reason}). ${remedy}`);
  }
  return new LanceError(refusal.type, `A call to the Temporal server failed: ${refusal.reason}`);
}
