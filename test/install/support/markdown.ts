import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../../../scripts/tools.js';

export const PAGES = ['.', 'docs', 'examples'].flatMap((folder) =>
  readdirSync(join(ROOT, folder))
    .filter((name) => name.endsWith('.md'))
    .map((name) => join(folder, name)),
);

const FENCED = /^```(\w*)\n(.*?)^```$/gms;

export const textOf = (page: string) => readFileSync(join(ROOT, page), 'utf8');

export const proseOf = (page: string) => textOf(page).replace(FENCED, '');

export function codeBlocks(page: string, language: string) {
  const text = textOf(page);
  return [...text.matchAll(FENCED)]
    .filter((match) => match[1] === language)
    .map((match) => ({ code: match[2], line: text.slice(0, match.index).split('\n').length }));
}

/** The rows of all the page's tables, each by the headings of its table. */
export function tableRows(page: string): Record<string, string>[] {
  const cells = (line: string) => line.split(/(?<!\\)\|/).map((cell) => cell.trim());
  return (proseOf(page).match(/(^\|.*\n)+/gm) ?? []).flatMap((table) => {
    const [headings, , ...rows] = table.trim().split('\n').map(cells);
    return rows.map((row) => Object.fromEntries(headings.map((heading, at) => [heading, row[at]])));
  });
}

/** As GitHub makes them. */
export function anchorsOf(page: string): string[] {
  return [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}
