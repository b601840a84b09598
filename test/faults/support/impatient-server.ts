import { ensureTemporal } from '../../../scripts/tools.js';
import { startService } from '../../stores/support/service.js';
import { freePort } from '../../support/ports.js';

/** A Temporal server that suggests continue-as-new after this many events, in place of 4,096. */
export async function startImpatientServer(events: number) {
  const program = await ensureTemporal();
  const address = `127.0.0.1:${await freePort()}`;
  const service = await startService({
    command: (httpPort) => [
      ...[program, 'server', 'start-dev', '--headless', '--ip=127.0.0.1', '--log-level=error'],
      ...[`--port=${address.split(':')[1]}`, `--http-port=${httpPort}`],
      `--dynamic-config-value=limit.historyCount.suggestContinueAsNew=${events}`,
      '--dynamic-config-value=history.transferProcessorMaxPollRPS=10000',
    ],
    env: { TEMPORAL_VERSION_CHECK_DISABLED: '1' },
    readyPath: '/api/v1/namespaces/default',
  });
  return { address, stop: service.stop };
}
