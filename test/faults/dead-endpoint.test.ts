// Jobs on a store that refuses every connection.
import { CancelledFailure } from '@temporalio/client';
import { expect, it, vi } from 'vitest';
import { LanceError } from '../../dist/contract/failures.js';
import { LocalStore } from '../../dist/storage/local.js';
import { aroundManifestPut, failureOf, useLance } from '../support/harness.js';
import { freePort } from '../support/ports.js';
import { idsOf, makeTable } from '../support/tables.js';

const options = {
  aws_endpoint: `http://127.0.0.1:${await freePort()}`,
  aws_region: 'us-east-1',
  aws_access_key_id: 'dummy',
  aws_secret_access_key: 'dummy',
  allow_http: 'true',
};
const env = useLance({ storage: { 's3://lake': options } });
const table = { uri: 's3://lake/events.lance' };
const down = () => Promise.reject(new LanceError('Unavailable', 'connection refused'));

it.concurrent.each(['compact', 'maintain'])('%s shows the cause meanwhile, and can be cancelled', async (name) => {
  const job = await env.lance.start[name]({ table });
  const retrying = async () => (await job.status()).retrying?.[0] ?? 'nothing';
  await vi.waitFor(async () => expect(await retrying()).toMatch(/ECONNREFUSED/), { timeout: 25_000, interval: 200 });
  await job.cancel();
  expect(await failureOf(job.result())).toBeInstanceOf(CancelledFailure);
});

it('a job goes on once its store answers, and cannot tell its outcome if the store fails after a put', async () => {
  const uri = env.newUri();
  await makeTable(uri, { fragments: 1 });
  const get = vi.spyOn(LocalStore.prototype, 'get').mockImplementationOnce(down);
  aroundManifestPut(uri, (put) => put().then(() => (get.mockImplementation(down), down())));
  const job = await env.lance.start.overwriteWhere({ table: { uri }, predicate: 'id < 10' });
  env.beforeActivity = ({ attempt }) => attempt > 1 && job.cancel();
  expect(await failureOf(job.result())).toMatchObject({ type: 'OutcomeUnknown' });
  expect(await idsOf(uri)).toHaveLength(40);
});

it('cannot tell its outcome after a reset, since an attempt of the earlier run may have committed', async () => {
  const uri = env.newUri();
  await makeTable(uri, { fragments: 1 });
  const started = env.lance.start.overwriteWhere({ table: { uri }, predicate: 'id < 10' });
  let onReset;
  const reset = new Promise<string>((resolve) => (onReset = resolve));
  aroundManifestPut(uri, async (put) => {
    await put();
    const { handle } = await started;
    // A signal gives a workflow task to reset to, in which the plan is already scheduled.
    await handle.signal('nothing');
    const tasks = async () =>
      (await handle.fetchHistory()).events.filter((each) => each.workflowTaskCompletedEventAttributes);
    await vi.waitFor(async () => expect(await tasks()).toHaveLength(2), { timeout: 20_000 });
    vi.spyOn(LocalStore.prototype, 'get').mockImplementation(down);
    env.beforeActivity = ({ workflowExecution }) =>
      env.client.workflow.getHandle(workflowExecution.workflowId).cancel();
    await env.client.workflowService.resetWorkflowExecution({
      namespace: 'default',
      workflowExecution: { workflowId: handle.workflowId },
      workflowTaskFinishEventId: (await tasks())[1].eventId,
      requestId: crypto.randomUUID(),
    });
    onReset(handle.workflowId);
    return true;
  });
  const job = await env.lance.job(await reset);
  expect(await failureOf(job.result())).toMatchObject({ type: 'OutcomeUnknown' });
});
