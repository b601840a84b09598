import type { Schema } from 'apache-arrow';
import { LanceError } from '../../contract/failures.js';
import { addArrowFile } from '../../lance/engine.js';
import { liveRows } from '../../lance/format/fragment.js';
import { assertReadsBack } from '../../lance/read-back.js';
import { filesStillFit } from '../../lance/schema.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { quoteName } from '../../lance/sql.js';
import { stageFragments, type Staged } from '../../lance/staged.js';
import { writeView, type View } from '../../lance/view.js';
import type { Job } from '../job/job.js';
import { sum } from '../job/operation.js';
import { arrowSchemaOf } from '../sources/index.js';
import { giveBack } from '../sources/spare-buffers.js';
import { filterOf, type WriteSpec } from './spec.js';

const MOST_EXAMPLES = 3;

export interface StagedRows {
  fragments: Staged[];
  /** Rows that do not satisfy the predicate. */
  strays: { count: number; examples: string[] };
}

/** Writes rows as new fragments in `folder`. `read` yields one Arrow file a fragment, in the schema that it is given. */
export function stage(
  job: Job<WriteSpec>,
  layout: Snapshot,
  folder: string,
  read: (schema: Schema) => AsyncIterable<Uint8Array>,
  signal: AbortSignal,
  expectedBytes?: number,
): Promise<StagedRows> {
  const write = async (view: View): Promise<StagedRows> => {
    await addInOrder(view, read(await arrowSchemaOf(view.lance)), signal);
    const made = await view.latest();
    if (!filesStillFit(layout, made)) {
      throw new LanceError(
        'UnsupportedTable',
        "Writing rows upgrades this table's schema. Append once with Lance itself.",
      );
    }
    await assertReadsBack(view.store, made, made.fragments);
    const filter = job.input.validatePredicate ? filterOf(job.input) : undefined;
    const count = filter ? sum(made.fragments, liveRows) - (await view.lance.countRows(filter)) : 0;
    const examples = count > 0 ? await strayExamples(view, made, job.input) : [];
    return { fragments: await stageFragments(view, folder, made, [...made.fragments]), strays: { count, examples } };
  };
  return writeView({ table: job.table, snapshot: layout }, folder, write, expectedBytes);
}

export function assertNoStrays(staged: readonly StagedRows[], { predicate }: WriteSpec): void {
  const count = sum(staged, ({ strays }) => strays.count);
  if (count === 0) return;
  const examples = staged.flatMap(({ strays }) => strays.examples).slice(0, MOST_EXAMPLES);
  throw new LanceError(
    'InvalidInput',
    `${count} of the new rows ${count === 1 ? 'does' : 'do'} not satisfy the predicate ${predicate}, such as ${examples.join(', ')}. Nothing was committed. Fix the rows or the predicate, or set validatePredicate to false.`,
  );
}

/** The next file is read while LanceDB writes one. */
async function addInOrder({ lance }: View, files: AsyncIterable<Uint8Array>, signal: AbortSignal): Promise<void> {
  let adding = Promise.resolve();
  try {
    for await (const file of files) {
      await adding;
      signal.throwIfAborted();
      adding = addArrowFile(lance, file).then(() => giveBack(file));
      adding.catch(() => undefined);
    }
  } finally {
    await adding;
  }
}

/** Shows the columns that the predicate names, then a few other plain ones, as Lance writes them in SQL. */
async function strayExamples({ lance }: View, { manifest }: Snapshot, input: WriteSpec): Promise<string[]> {
  const named = (name: string): number => Number(input.predicate!.toLowerCase().includes(name.toLowerCase()));
  const names = manifest.fields
    .filter(({ parentId, logicalType }) => parentId < 0 && !/list|struct|binary|map|json/.test(logicalType))
    .map(({ name }) => name)
    .sort((left, right) => named(right) - named(left))
    .slice(0, 6);
  if (names.length === 0) return ['a row without plain columns'];
  const columns = new Map(names.map((name, at) => [`c${at}`, `CAST(${quoteName(name)} AS STRING)`]));
  const query = lance
    .query()
    .where(`${filterOf(input)} IS NOT TRUE`)
    .select(columns)
    .limit(MOST_EXAMPLES);
  const rows = (await query.toArray()) as Record<string, string | null>[];
  return rows.map(
    (row) => `{${names.map((name, at) => `${name}: ${row[`c${at}`]?.slice(0, 60) ?? 'NULL'}`).join(', ')}}`,
  );
}
