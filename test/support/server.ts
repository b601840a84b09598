import { startServer } from '../../dist/cli/server.js';

/** One real Temporal server for a whole run. Each test file uses task queues of its own. */
export default async function setup(project) {
  const server = await startServer({ searchAttributes: true });
  project.provide('temporalAddress', server.address);
  return () => server.stop();
}
