import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';

/**
 * A TCP port on loopback that stays free for the caller: it lies below the range that the system gives out, and this
 * process holds the UDP port of that number, which keeps other test files from choosing it.
 */
export async function freePort(): Promise<number> {
  const port = randomInt(20_000, 30_000);
  const [claim, probe] = [createSocket('udp4').unref(), createServer()];
  try {
    await once(claim.bind(port, '127.0.0.1'), 'listening');
    await once(probe.listen(port, '127.0.0.1'), 'listening');
  } catch (error) {
    claim.close();
    if (error.code !== 'EADDRINUSE') throw error;
    return freePort();
  }
  await once(probe.close(), 'close');
  return port;
}
