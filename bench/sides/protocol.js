// A side reads one JSON request a line, does the work, and answers on descriptor 3 with how long that took.
import fs from 'node:fs';
import { createInterface } from 'node:readline';

export async function serve(works) {
  const reply = (message) => fs.writeSync(3, `${JSON.stringify(message)}\n`);
  reply({});
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const started = performance.now();
    await works[request.work](request).then(
      (extra) => reply({ wallMs: performance.now() - started, note: extra?.note }),
      (error) => reply({ error: String(error.stack ?? error) }),
    );
  }
}
