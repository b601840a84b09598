import type { MaintainInput } from '../contract/maintain.js';
import { describeTable } from '../contract/markdown.js';

/** The parts of any operation's input that say what it works on. */
export type Subject = Pick<MaintainInput, 'table' | 'tables' | 'under'> & { dryRun?: boolean };

/** The first table, folder or namespace of an input, and a count of the others. */
export function describeSubject(input: Subject): string {
  const [first = '', ...others] = placesOf(input);
  return others.length > 0 ? `${first} and ${others.length} more` : first;
}

export function placesOf({ table, tables = [], under = [] }: Subject): string[] {
  return [
    ...(table ? [table, ...tables] : tables).map(describeTable),
    ...under.map((place) =>
      'folder' in place ? place.folder : describeTable({ catalog: place.catalog, id: [...place.namespace, '*'] }),
    ),
  ];
}
