// Values from SQL expressions, which Lance evaluates.
import { LanceError, messageOf } from '../../contract/failures.js';
import { engineFailure } from '../../lance/engine.js';
import { liveRows, unnumbered } from '../../lance/format/fragment.js';
import type { Field, Fragment } from '../../lance/format/lance_pb.js';
import { assertReadsBack } from '../../lance/read-back.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { checkExpression, enclose } from '../../lance/sql.js';
import { stageFragments } from '../../lance/staged.js';
import { readView, writeView } from '../../lance/view.js';
import { readRows } from '../sources/view-rows.js';
import { addressed, addressesOf, misaligned, rowsOf, selectRows, type Context, type Patch } from './files.js';
import type { MergeJob, Written } from './state.js';
import { decodeFields, fieldsOf, mentionedIn, resolveTarget, type Target } from './target.js';

export async function sqlTarget(job: MergeJob, latest: Snapshot): Promise<Target> {
  const { table, input } = job;
  const columns = Object.entries(input.columns!);
  const probes = columns.map((_, at) => `__probe_${at}`);
  // On a view without rows, Lance checks each expression and says what type it has.
  const typed = await readView({ table, snapshot: latest }, async (view) => {
    for (const [at, [name, sql]] of columns.entries()) {
      checkExpression(sql, `SQL of column "${name}"`);
      await view.lance.addColumns([{ name: probes[at]!, valueSql: enclose(sql) }]).catch((cause: unknown) => {
        const reason = messageOf(engineFailure(cause));
        throw new LanceError('InvalidInput', `Invalid SQL of column "${name}" (${sql}): ${reason}`, { cause });
      });
    }
    return view.latest();
  });
  const names = columns.map(([name]) => name);
  const fields = await Promise.all(
    fieldsOf(typed, probes).map(async (field) => {
      const [name, sql] = columns[probes.indexOf(field.name)] ?? [];
      return name === undefined ? field : { ...(await keepingJson(job, latest, field, sql!)), name };
    }),
  );
  const inputs = columns.flatMap(([, sql]) => mentionedIn(latest, sql));
  return resolveTarget(job, latest, { names, fields: () => Promise.resolve(fields) }, inputs);
}

/** Whether every row gets a new column, which Lance writes by itself. It writes none as JSON. */
export function isPlainSql({ input }: MergeJob, { existing, filter, fields }: Target): boolean {
  if (input.columns === undefined || existing || filter) return false;
  return !decodeFields(fields).some((field) => isJson(field) && field.parentId < 0);
}

export function addSqlColumns(
  { table, input }: MergeJob,
  { pinned, state, newFolder }: Context,
  fragments: readonly Fragment[],
): Promise<Map<number, Written>> {
  const folder = newFolder();
  const { names, fields } = state.target!;
  return writeView({ table, snapshot: pinned, fragments }, folder, async (view) => {
    await view.lance.addColumns(names.map((name) => ({ name, valueSql: enclose(input.columns![name]!) })));
    const made = await view.latest();
    // The view shows only some files, so the ids that Lance chose may be a dropped column's.
    const [chosen, wanted] = [fieldsOf(made, names), decodeFields(fields)];
    if (chosen.some(({ logicalType }, at) => logicalType !== wanted[at]?.logicalType)) throw misaligned();
    await assertReadsBack(view.store, made, made.fragments);
    const ids = new Map(chosen.map(({ id }, at) => [id, wanted[at]!.id]));
    const records = made.pick(fragments.map(({ id }) => id)).map((fragment) => {
      const own = fragment.files.filter(({ baseId }) => baseId === undefined);
      const files = own.map((file) => ({ ...file, fieldIds: file.fieldIds.map((id) => ids.get(id)!) }));
      return unnumbered({ ...fragment, files });
    });
    const staged = await stageFragments(view, folder, made, records);
    // A column of only nulls needs no file.
    const fileAt = (at: number) => (records[at]!.files.length > 0 ? staged[at] : undefined);
    return new Map(fragments.map((fragment, at) => [fragment.id, { file: fileAt(at), rows: liveRows(fragment) }]));
  });
}

/** Expressions see only the selected rows, so a filter can guard them. */
export async function* sqlPatches(
  job: MergeJob,
  { pinned, state }: Context,
  fragments: readonly Fragment[],
): AsyncGenerator<Patch> {
  const { names, filter } = state.target!;
  const selected = await selectRows(job, pinned, fragments, filter);
  const select = new Map(names.map((name, at) => [`__value_${at}`, enclose(job.input.columns![name]!)]));
  const spec = addressed(
    job,
    pinned,
    fragments.map(({ id }) => id),
  );
  for await (const chunk of readRows(spec, addressesOf(selected), select)) {
    yield { addresses: chunk.rowIds, rows: rowsOf(chunk, names) };
  }
}

/** Lance would make the copy of a JSON column a binary one, and fill it with its own form of JSON. */
async function keepingJson({ table }: MergeJob, latest: Snapshot, field: Field, sql: string): Promise<Field> {
  const model = latest.manifest.fields.find(isJson);
  if (!model || field.logicalType !== 'large_binary') return field;
  const { fields } = await readView({ table, snapshot: latest }, ({ lance }) =>
    lance
      .query()
      .select({ value: enclose(sql) })
      .outputSchema(),
  );
  const givesJson = fields[0]!.metadata.get('ARROW:extension:name')?.endsWith('.json');
  const metadata = { 'ARROW:extension:name': Buffer.from('lance.json') };
  return givesJson ? { ...field, logicalType: model.logicalType, metadata } : field;
}

function isJson({ logicalType }: Field): boolean {
  return logicalType === 'json';
}
