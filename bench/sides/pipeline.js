// A user's workflow, on a worker of its own, that runs one operation as a child.
import { executeChild } from '@temporalio/workflow';

export function pipeline(operation, input) {
  const type = `lance${operation[0].toUpperCase()}${operation.slice(1)}`;
  return executeChild(type, { taskQueue: 'lance', args: [input] });
}
