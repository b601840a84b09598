// LanceDB for Node, in one process.
import fs from 'node:fs';
import { basename, dirname } from 'node:path';
import * as lancedb from '@lancedb/lancedb';
import { tableFromIPC } from 'apache-arrow';
import { INDICES } from '../tables.js';
import { serve } from './protocol.js';

const storageOptions = JSON.parse(process.env.BENCH_STORAGE);

const onTable = (work) => async (request) => {
  const database = await lancedb.connect(dirname(request.uri), { storageOptions });
  const table = await database.openTable(basename(request.uri, '.lance'), [], { storageOptions });
  await work(table, request).finally(() => table.close());
};
const optimize = onTable((table) => table.optimize());

await serve({
  compact: optimize,
  upkeep: optimize,
  replace: onTable((table, { predicate, source }) =>
    table
      .mergeInsert('id')
      .whenMatchedUpdateAll()
      .whenNotMatchedInsertAll()
      .whenNotMatchedBySourceDelete({ where: predicate })
      .execute(tableFromIPC(fs.readFileSync(source))),
  ),
  index: onTable((table, { type, column }) => table.createIndex(column, { config: INDICES[type].config() })),
  column: onTable((table, { name, sql }) => table.addColumns([{ name, valueSql: sql }])),
  append: onTable((table, { rows }) => table.add(rows)),
});
