// Before each put an attempt writes a note, so that others can find out what became of it if it never says.
import { readJson, writeJson } from '../../storage/json.js';
import { collect, type Store } from '../../storage/store.js';
import type { Table } from '../table.js';
import { readLatest, readVersion, versionNames } from '../versions.js';
import { discardFiles } from './imports.js';
import { outOfReach, readLedger } from './ledger.js';
import { buildsOn, confirm, type Proposal } from './publish.js';

export interface Note<Receipt = unknown> extends Proposal {
  partial: boolean;
  receipt: Receipt;
  conflicts: number;
}

/** `open`: the version is still free, so an attempt that froze just before its put may yet take it. */
export type Fate = 'landed' | 'lost' | 'open';

export function notePath(folder: string, { version, attempt }: Pick<Proposal, 'version' | 'attempt'>): string {
  return `${folder}/${version}.${attempt}.json`;
}

export function writeNote(store: Store, folder: string, note: Note): Promise<void> {
  return writeJson(store, notePath(folder, note), note);
}

/** The last note of each attempt. Its earlier tries have lost. */
export async function readNotes<Receipt>(store: Store, folder: string, except?: string): Promise<Note<Receipt>[]> {
  const aims = (await lastAims(store, folder)).filter(({ attempt }) => attempt !== except);
  const notes = await Promise.all(aims.map((aim) => readJson<Note<Receipt>>(store, notePath(folder, aim))));
  return notes.flatMap((note) => note ?? []);
}

/** The versions that tell the fate of these notes even after a restore has taken the ledger back. */
export async function witnessVersions(store: Store, folder: string): Promise<number[]> {
  return (await lastAims(store, folder)).flatMap(({ version }) => [version, version + 1]);
}

export async function fateOf(table: Table, note: Note): Promise<Fate> {
  const latest = (await readLatest(table))?.snapshot;
  if (!latest || latest.version < note.version) return 'open';
  if (buildsOn(latest, note)) return 'landed';
  // The entry may have been pushed out of the ledger, or undone by a restore. The version itself still tells.
  const aimedAt = await readVersion(table, note);
  if (aimedAt) return buildsOn(aimedAt.snapshot, note) && (await confirm(table, note)) ? 'landed' : 'lost';
  for (const name of await collect(versionNames(table))) {
    const later = name.version > note.version && (await readVersion(table, name));
    if (later && buildsOn(later.snapshot, note)) return 'landed';
  }
  if (note.version <= readLedger(latest).commits.forgottenThrough) throw outOfReach(`version ${note.version}`);
  return 'lost';
}

/** Deletes what lost attempts brought into the table. None of the attempts may be able to try again. */
export async function settle(table: Table, notes: readonly Note[]): Promise<{ note: Note; fate: Fate }[]> {
  const fates = await Promise.all(notes.map(async (note) => ({ note, fate: await fateOf(table, note) })));
  const garbage = fates.flatMap(({ note, fate }) => (fate === 'lost' ? note.files : []));
  await discardFiles(table.store, garbage).catch(() => undefined);
  return fates;
}

async function lastAims(store: Store, folder: string): Promise<Pick<Proposal, 'version' | 'attempt'>[]> {
  const last = new Map<string, number>();
  for await (const name of store.names(folder)) {
    const [, version, attempt] = /^(\d+)\.([\w-]+)\.json$/.exec(name) ?? [];
    if (attempt) last.set(attempt, Math.max(Number(version), last.get(attempt) ?? 0));
  }
  return [...last].map(([attempt, version]) => ({ version, attempt }));
}
