// The floor for a compaction on local disk: the table's bytes, copied into two files at once and synced.
import fs from 'node:fs/promises';
import { join } from 'node:path';
import { serve } from './protocol.js';

await serve({
  async compact({ uri }) {
    const files = await fs.readdir(join(uri, 'data'));
    const half = async (parity) => {
      const copy = await fs.open(join(uri, `copy-${parity}`), 'w');
      for (const file of files.filter((_, at) => at % 2 === parity))
        await copy.write(await fs.readFile(join(uri, 'data', file)));
      await copy.sync().finally(() => copy.close());
    };
    await Promise.all([0, 1].map(half));
  },
});
