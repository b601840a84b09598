// A worker for the task queue "models", as it would run on a GPU machine: it has the function, and no workflows.
import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { Field, FixedSizeList, Float32 } from 'apache-arrow';
import { LancePlugin } from 'temporal-lance';
import { DIMENSIONS, hashedWords } from '../hashed-words.js';

const embed = {
  inputs: ['title', 'director', 'genre'],
  outputs: { embedding: new FixedSizeList(DIMENSIONS, new Field('item', new Float32(), true)) },
  batchRows: 100,
  // It is slow and fails at random, like a hosted model. The messages tell main.js what happens.
  async run(batch) {
    process.send('call');
    await sleep(30);
    if (Math.random() < 0.2) {
      process.send('failure');
      throw new Error('503 Service Unavailable');
    }
    const texts = batch.toArray().map(({ title, director, genre }) => [title, director, genre].join(' '));
    return { embedding: texts.map(hashedWords) };
  },
};

Runtime.install({ logger: new DefaultLogger('ERROR') });
process.on('disconnect', () => process.exit());
const worker = await Worker.create({
  connection: await NativeConnection.connect({ address: process.argv[2] }),
  taskQueue: 'models',
  maxConcurrentActivityTaskExecutions: 1,
  plugins: [new LancePlugin({ functions: { embed } }, { workflows: false })],
});
await worker.run();
