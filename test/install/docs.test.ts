import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import ts from 'typescript';
import { expect, test } from 'vitest';
import type { ZodType } from 'zod';
import { columnFunction } from '../../dist/contract/columns.js';
import { lanceConfig } from '../../dist/contract/config.js';
import { maintainPolicy } from '../../dist/contract/maintain.js';
import { INPUTS } from '../../dist/contract/operations.js';
import { scanInput } from '../../dist/contract/scan.js';
import { schedules } from '../../dist/contract/schedules.js';
import { jobOptions } from '../../dist/contract/values.js';
import { ROOT } from '../../scripts/tools.js';
import { anchorsOf, codeBlocks, PAGES, proseOf, tableRows, textOf } from './support/markdown.js';

/** What an example may use without showing where it comes from. */
const GIVEN = `
  declare const lance: import('temporal-lance/client').LanceClient;
  declare const table: import('temporal-lance').TableRef;
  declare const defineConfig: typeof import('temporal-lance').defineConfig;
`;

/** The schemas whose options each page lists. */
const OPTIONS = {
  'docs/writes.md': [INPUTS.write, INPUTS.overwriteWhere],
  'docs/compact.md': [INPUTS.compact],
  'docs/indices.md': [INPUTS.createIndex, INPUTS.optimizeIndices],
  'docs/merge-columns.md': [INPUTS.mergeColumns, columnFunction],
  'docs/clone.md': [INPUTS.clone, INPUTS.detachClone, INPUTS.releaseClone],
  'docs/cleanup.md': [INPUTS.cleanup],
  'docs/maintain.md': [INPUTS.maintain, INPUTS.inspect, maintainPolicy],
  'docs/pinned-reads.md': [scanInput],
  'docs/schedules-and-monitoring.md': [schedules.valueType],
  'docs/command.md': [lanceConfig],
};

test("the TypeScript in the manual compiles against the package's published types", () => {
  const files = new Map([[join(ROOT, 'given.d.ts'), GIVEN]]);
  for (const page of PAGES) {
    for (const { code, line } of codeBlocks(page, 'ts')) {
      // A block whose first line names a file is that file to the page's other blocks.
      const name = /^\/\/ ([\w.-]+\.ts)\n/.exec(code)?.[1] ?? `line-${line}.ts`;
      files.set(join(ROOT, `${page}.d`, name), `${'\n'.repeat(line)}${code}export {};`);
    }
  }
  const options = { module: ts.ModuleKind.NodeNext, strict: true, skipLibCheck: true, types: ['node'], noEmit: true };
  const host = ts.createCompilerHost(options);
  host.readFile = (file) => files.get(file) ?? ts.sys.readFile(file);
  host.fileExists = (file) => files.has(file) || ts.sys.fileExists(file);
  host.directoryExists = (folder) => folder.endsWith('.md.d') || ts.sys.directoryExists(folder);
  const problems = ts.getPreEmitDiagnostics(ts.createProgram([...files.keys()], options, host));
  expect(files.size).toBeGreaterThan(20);
  expect(ts.formatDiagnostics(problems, host)).toBe('');
});

test('the commands in the manual have the flags that it gives them', () => {
  const helps = new Map<string, string>();
  const lines = PAGES.flatMap((page) => codeBlocks(page, 'sh')).flatMap(({ code }) => code.split('\n'));
  for (const line of lines) {
    const [, command, rest] = /\btemporal-lance ((?:schedule )?[a-z-]+)([^#]*)/.exec(line) ?? [];
    if (!command) continue;
    const args = [join(ROOT, 'dist/cli/main.js'), ...command.split(' '), '--help'];
    if (!helps.has(command)) helps.set(command, execFileSync(process.execPath, args, { encoding: 'utf8' }));
    for (const word of [`temporal-lance ${command}`, ...(rest.match(/--[a-z-]+/g) ?? [])]) {
      expect(helps.get(command), line).toContain(`${word} `);
    }
  }
  expect(helps.size).toBeGreaterThan(10);
});

test.each(PAGES)('the links in %s lead to a file and a heading', (page) => {
  const links = [...proseOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)];
  const broken = links.filter(([, path, anchor]) => {
    const target = path ? join(dirname(page), path) : page;
    return !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor));
  });
  expect(broken.map(([link]) => link)).toEqual([]);
});

test('the README links to every page of the manual', () => {
  expect(PAGES.filter((page) => page.startsWith('docs') && !textOf('README.md').includes(`(${page})`))).toEqual([]);
});

test.each(Object.entries(OPTIONS))('%s gives the options and defaults of the code', (page, schemas) => {
  const fields = Object.assign({}, ...schemas.map(({ shape }) => shape));
  const stated = new Map<string, string>();
  for (const row of tableRows(page).filter((row) => 'Default' in row)) {
    for (const [, key] of (row.Option ?? row.Input ?? row.Key ?? '').matchAll(/`(\w+)`/g)) stated.set(key, row.Default);
  }
  expect([...stated.keys()].filter((key) => !(key in fields))).toEqual([]);

  for (const [key, field] of Object.entries<ZodType>(fields)) {
    if (key in jobOptions && page !== 'docs/writes.md' && !stated.get(key)) continue;
    expect(textOf(page), `the option ${key}`).toMatch(new RegExp(`\`${key}\`|\\b${key}[:,]`));
    const { data: byDefault } = field.safeParse(undefined);
    if (byDefault === undefined || typeof byDefault === 'object') continue;
    const text = stated.get(key)?.replace(/[`,']/g, '') ?? '';
    const value = /^([\d.]+|true|false)$/.test(text) ? JSON.parse(text) : text;
    expect(field.safeParse(value).data, `the default of ${key}`).toBe(byDefault);
  }
});
