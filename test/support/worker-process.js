// A worker in a process of its own. It tells its parent when it polls, and when it starts and ends an activity.
import { fileURLToPath } from 'node:url';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { LancePlugin } from 'temporal-lance';
import { WORKFLOW_CACHE } from './workflow-cache.js';

const { address, taskQueue, identity, config } = JSON.parse(process.argv[2]);
Runtime.install({ logger: new DefaultLogger('ERROR') });
process.on('disconnect', () => process.exit());

const report = ({ info: { activityType, attempt } }) => ({
  inbound: {
    async execute(input, next) {
      process.send({ started: activityType, attempt, request: input.args[0] });
      const result = await next(input);
      process.send({ ended: activityType, attempt, request: input.args[0] });
      return result;
    },
  },
});

const worker = await Worker.create({
  connection: await NativeConnection.connect({ address }),
  taskQueue,
  identity,
  workflowBundle: { codePath: fileURLToPath(new URL('../../dist/workflow-bundle.js', import.meta.url)) },
  maxConcurrentActivityTaskExecutions: 1,
  // By default a heartbeat waits for 80% of its timeout, so that a short stall would end an attempt.
  maxHeartbeatThrottleInterval: 200,
  stickyQueueScheduleToStartTimeout: '1s',
  ...WORKFLOW_CACHE,
  interceptors: { activity: [report] },
  plugins: [new LancePlugin(config)],
});
const running = worker.run();
process.send('polling');
await running;
