// An activity worker that sends itself a signal at the store call that its parent names.
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { LancePlugin } from 'temporal-lance';
import { aroundStoreCalls, isManifestPut } from './store-calls.js';

const { address, taskQueue, config } = JSON.parse(process.argv[2]);
Runtime.install({ logger: new DefaultLogger('ERROR') });
process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));

let doom;
process.on('message', (message) => (doom = message));
aroundStoreCalls(async (described, call) => {
  if (!doom || (doom.atCommit ? !isManifestPut(described) : doom.calls-- > 0)) return call();
  const { signal, after } = doom;
  doom = undefined;
  const result = after && (await call());
  await new Promise((sent) => process.send(signal, sent));
  process.kill(process.pid, signal);
  return after ? result : call();
});

const worker = await Worker.create({
  connection: await NativeConnection.connect({ address }),
  taskQueue,
  maxHeartbeatThrottleInterval: 500,
  plugins: [new LancePlugin(config, { workflows: false })],
});
process.send('polling');
await worker.run();
