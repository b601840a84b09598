// A place that holds no table. LanceDB's users name a database and a table in it, and so give the one for the other.
import { existsSync } from 'node:fs';
import { LanceError, listSome } from '../contract/failures.js';
import { collect, type Store } from '../storage/store.js';
import type { Table } from './table.js';

export function tableNotFound({ store }: Table, remedy = usualRemedy(store)): LanceError {
  return new LanceError('TableNotFound', `There is no Lance table at ${store.uri}. ${remedy}`);
}

/** {@link tableNotFound}, with what was probably meant. */
export async function explainMissing(table: Table): Promise<LanceError> {
  const held = await tablesHeld(table.store);
  return tableNotFound(table, held && `${held} Name one, or maintain them all with \`under\` (--under).`);
}

/** A table there would hide those inside it from every listing. */
export async function refuseDatabaseFolder({ store }: Table): Promise<void> {
  const held = await tablesHeld(store);
  if (!held) return;
  const remedy = `Name a table in it, such as ${store.uri}/NAME.lance.`;
  throw new LanceError('InvalidInput', `A table cannot be made at ${store.uri}. ${held} ${remedy}`);
}

async function tablesHeld(store: Store): Promise<string | undefined> {
  const tables = (await collect(store.folders(''))).filter((name) => name.endsWith('.lance'));
  return tables.length > 0 ? `That folder holds tables: ${listSome(tables.sort(), 5)}.` : undefined;
}

function usualRemedy({ uri, local }: Store): string {
  if (local && existsSync(`${uri}.lance`)) return `Did you mean ${uri}.lance?`;
  if (!uri.endsWith('.lance')) return 'LanceDB keeps a table at DATABASE/NAME.lance. An id needs its catalog.';
  return `Check the path or id.${local ? ' A local path must be visible to every worker.' : ''}`;
}
