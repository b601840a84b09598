// The browser of the UI test. Running this file installs Debian's, unless it is there or CHROMIUM names another.
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { run } from '../../scripts/tools.js';

export const CHROMIUM = process.env.CHROMIUM ?? '/usr/bin/chromium';

if (process.argv[1] === fileURLToPath(import.meta.url) && !process.env.CHROMIUM && !existsSync(CHROMIUM)) {
  const [program, ...prefix] = process.getuid() === 0 ? ['apt-get'] : ['sudo', 'apt-get'];
  run(program, [...prefix, 'update']);
  run(program, [...prefix, 'install', '--yes', '--no-install-recommends', 'chromium']);
}
