import type { Schema } from 'apache-arrow';
import { LanceError } from '../../contract/failures.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { inTemporaryFolder, readView, scratchTable } from '../../lance/view.js';
import type { Job } from '../job/job.js';
import { arrowSchemaOf, schemaFor, type SourceSchema } from '../sources/index.js';
import { definesSchema, type WriteSpec } from './spec.js';

/** The version whose schema new files are written for: the table's own, or an empty one with the rows' columns. */
export async function layoutFor(
  job: Job<WriteSpec>,
  table: Snapshot,
  columns: SourceSchema | undefined,
): Promise<Snapshot> {
  const { input } = job;
  const exists = table.version > 0;
  if (!columns) {
    if (exists) return table;
    throw new LanceError('InvalidInput', 'A new table needs columns, and there is no row or schema to take them from.');
  }
  const existing = exists && !(definesSchema(input) && input.replaceSchema) ? await arrowSchema(job, table) : undefined;
  const schema = schemaFor(columns, { existing, keepAllExisting: !definesSchema(input) });
  if (!definesSchema(input)) return table;

  // LanceDB numbers the fields and picks the file format, as it would for a table of its own.
  const settings: Record<string, string> = exists
    ? { new_table_data_storage_version: table.manifest.dataFormat!.version }
    : { new_table_enable_stable_row_ids: String(input.stableRowIds) };
  const fresh = await inTemporaryFolder((folder) => scratchTable(folder, schema, settings, (view) => view.latest()));
  if (!exists) return fresh.with({ manifest: { version: 0n, config: {} } });
  const { fields, schemaMetadata, dataFormat } = fresh.manifest;
  return table.with({ manifest: { fields, schemaMetadata, dataFormat }, fragments: [], segments: [] });
}

function arrowSchema({ table }: Job, snapshot: Snapshot): Promise<Schema> {
  return readView({ table, snapshot }, ({ lance }) => arrowSchemaOf(lance));
}
