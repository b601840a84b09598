import { proxyActivities } from '@temporalio/workflow';
import { withWrite } from 'temporal-lance/steps';

export * from 'temporal-lance/workflows';

const { listNetworks, embedReports } = proxyActivities({ startToCloseTimeout: '5m' });

/** Embeds a day's reports, one activity a network, and replaces that day in one version. A second run is harmless. */
export function embedDay({ table, day }) {
  const predicate = `day = '${day.replaceAll("'", "''")}'`;
  return withWrite({ table, mode: 'overwriteWhere', predicate }, async (target) => {
    const networks = await listNetworks(day);
    return Promise.all(networks.map((network) => embedReports(target, day, network)));
  });
}
