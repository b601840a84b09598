// One table, what its writers were told, and what its versions held.
import * as lancedb from '@lancedb/lancedb';
import { Field, Int32, Schema, Utf8 } from 'apache-arrow';
import { replacing, replay, textOf, type Claim, type Effect, type Row } from './model.js';

const SCHEMA = new Schema([
  ...['id', 'day', 'val'].map((name) => new Field(name, new Int32(), true)),
  new Field('text', new Utf8(), true),
]);
export const WORDS = ['alpha', 'bravo', 'delta', 'echo'];

const FILTERS: Record<string, [string, (row: Row) => boolean][]> = {
  id: [['id >= 7', ({ id }) => id >= 7]],
  day: [
    ['day < 2', ({ day }) => day < 2],
    ['day >= 2', ({ day }) => day >= 2],
  ],
  val: [
    ['val = 0', ({ val }) => val === 0],
    ['val > 0', ({ val }) => val > 0],
  ],
};

export class History {
  readonly claims: Claim[] = [];
  readonly problems: string[] = [];
  /** What each writer was told, for the report of a failure. */
  readonly log: string[] = [];
  readonly observed = new Map<number, string>();
  /** The highest version that anybody has reported. */
  known = 1;
  nextId = 0;
  indexedQueries = 0;

  constructor(
    readonly root: string,
    readonly name: string,
    readonly storageOptions: Record<string, string> = {},
  ) {}

  get uri(): string {
    return `${this.root}/${this.name}.lance`;
  }

  /** Four fragments of six rows. */
  async create(stableRowIds: boolean): Promise<this> {
    const storageOptions = { ...this.storageOptions, new_table_enable_stable_row_ids: String(stableRowIds) };
    const table = await (await this.#connect()).createEmptyTable(this.name, SCHEMA, { storageOptions });
    for (let fragment = 0; fragment < 4; fragment++) {
      const rows = this.newRows(6);
      const add = async () => (await table.add(this.arrow(rows))).version;
      await this.record('first rows', true, appending(rows), add);
    }
    return this;
  }

  newRows(count: number, changes: Partial<Row> = {}): Row[] {
    return Array.from({ length: count }, () => this.nextId++).map((id) => ({
      ...{ id, day: id % 4, val: 0, text: `${WORDS[id % 3]} w${id}` },
      ...changes,
    }));
  }

  arrow(rows: object[]) {
    const fields = SCHEMA.fields.filter(({ name }) => name in rows[0]);
    return lancedb.makeArrowTable(rows, { schema: new Schema(fields) });
  }

  /** With a cache of its own, so that nothing is answered from files that have gone since. */
  async open() {
    return (await this.#connect()).openTable(this.name, [], { storageOptions: this.storageOptions });
  }

  /** @param run Gives the version that it made, or says that it made none or cannot tell. If it throws, it made none. */
  async record(name: string, native: boolean, effect: Effect | undefined, run: () => Promise<number | string>) {
    const since = this.known;
    const told = await run().catch((error) => {
      this.log.push(`${name}, since ${since}: ${error.type ?? ''} ${error.message.slice(-200)}`);
      throw error;
    });
    this.log.push(`${name}, since ${since}: ${told}`);
    const version = typeof told === 'number' ? told : undefined;
    this.known = Math.max(this.known, version ?? 0);
    const idle = told === 'unchanged' || version <= since;
    if (effect) this.claims.push({ name, native, effect, since, version: idle ? since : version, idle });
  }

  /** Reads each version that is new, or with `again` all that are stored. No cleanup may run meanwhile. */
  async observe({ again = false } = {}) {
    const table = await this.open();
    for (const { version } of await table.listVersions()) {
      if (this.observed.has(version) && !again) continue;
      await this.#read(table, version).catch((error) => this.problems.push(`version ${version}: ${error.message}`));
    }
    table.close();
  }

  /** All that is wrong with the table, once its writers have ended. */
  async check(): Promise<string[]> {
    await this.observe({ again: true });
    const fault = replay({ rows: [], hasExtra: false, version: 1 }, this.claims, this.observed);
    return [...(fault ? [fault] : []), ...this.problems];
  }

  async #read(table: lancedb.Table, version: number) {
    await table.checkout(version);
    const rowsOf = async (query) => (await query.toArray()).map((row) => row.toJSON());
    const rows = await rowsOf(table.query().withRowId());
    const text = textOf({ rows, hasExtra: rows.some((row) => 'extra' in row) });
    if (this.observed.has(version)) {
      if (this.observed.get(version) !== text) throw new Error('its rows have changed since it was first read');
      return;
    }
    this.observed.set(version, text);
    if (new Set(rows.map(({ _rowid }) => _rowid)).size < rows.length) throw new Error('two rows share a row id');

    const compare = async (question: string, query, matches: (row: Row) => boolean) => {
      const [answer, scan] = [await rowsOf(query), rows.filter(matches)];
      this.indexedQueries++;
      if (textOf({ rows: answer, hasExtra: false }) === textOf({ rows: scan, hasExtra: false })) return;
      throw new Error(`the index answers ${question} with other rows (${answer.length}) than a scan (${scan.length})`);
    };
    for (const { columns } of await table.listIndices()) {
      for (const [sql, matches] of FILTERS[columns[0]] ?? []) await compare(sql, table.query().where(sql), matches);
      if (columns[0] !== 'text') continue;
      const search = table.query().fullTextSearch('alpha').limit(1e6);
      await compare('"alpha"', search, ({ text }) => text.includes('alpha'));
    }
  }

  #connect() {
    return lancedb.connect(this.root, { storageOptions: this.storageOptions });
  }
}

export const appending = (rows: Row[]): Effect =>
  replacing(
    () => false,
    () => rows,
  );
