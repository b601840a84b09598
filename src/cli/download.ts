import { execFile } from 'node:child_process';
import { mkdir, readdir } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { LanceError } from '../contract/failures.js';

/** The SDK downloads only as part of starting a server, which prints to its parent's stdout. So a child does it. */
const DOWNLOAD = `
  const [testing, downloadDir] = process.argv.slice(1);
  require(testing)
    .TestWorkflowEnvironment.createLocal({ server: { executable: { type: 'cached-download', downloadDir } } })
    .then((environment) => environment.teardown());
`;

/** The path of the Temporal CLI in `folder`, where the SDK downloads it if it is not there yet. */
export async function downloadTemporal(folder: string): Promise<string> {
  await mkdir(folder, { recursive: true });
  const find = async () => (await readdir(folder)).find((name) => /^temporal-.*(?<!\.downloading)$/.test(name));
  let cause: unknown;
  if (!(await find())) {
    const testing = createRequire(import.meta.url).resolve('@temporalio/testing');
    await promisify(execFile)(process.execPath, ['-e', DOWNLOAD, testing, folder]).catch(
      (error: unknown) => (cause = error),
    );
  }
  const name = await find();
  if (name) return join(folder, name);
  throw new LanceError(
    'Unavailable',
    'The Temporal CLI is not on PATH and could not be downloaded. Install `temporal`, or name a server with --address.',
    { cause },
  );
}
