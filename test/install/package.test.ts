import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { connect } from '@lancedb/lancedb';
import { tableFromArrays, tableToIPC } from 'apache-arrow';
import { Table, writeParquet } from 'parquet-wasm';
import { beforeAll, describe, expect, inject, onTestFinished, test } from 'vitest';
import { ROOT } from '../../scripts/tools.js';
import { codeBlocks } from './support/markdown.js';
import { NODE_RELEASES } from './support/nodes.js';
import { emptyProject } from './support/project.js';

type Project = ReturnType<typeof emptyProject>;

const INSTALL_TIMEOUT_MS = 600_000;
const address = inject('temporalAddress');

describe('installed from a tarball', () => {
  const project = emptyProject();
  beforeAll(async () => {
    await project.run('npm', ['pack', '--ignore-scripts', ROOT]);
    await project.install(`./${readdirSync(project.folder).find((name) => name.endsWith('.tgz'))}`);
    await Promise.all([project.compileApp('module'), project.compileApp('commonjs')]);
  }, INSTALL_TIMEOUT_MS);

  test('the package holds only what users need', () => expectOnlyTheBuild(project));

  describe.each(NODE_RELEASES)('on Node %i', (node) => {
    test('the command loads, corrects and maintains a table', async () => {
      expect(await project.run('node', ['--version'], node)).toContain(`v${node}.`);
      await expectMainJob(project, node);
    });

    test.each([
      ['module', 'path'],
      ['module', 'bundle'],
      ['commonjs', 'path'],
      ['commonjs', 'bundle'],
    ])("a %s worker runs the package's workflows beside its own, from a %s", (type, loading) =>
      expectOwnWorker(project, node, type, loading),
    );
  });

  test.each([
    ['module', 'bundle'],
    ['commonjs', 'path'],
  ])('a %s worker whose %s lacks the re-export fails at start-up', async (type, loading) => {
    await expect(project.run('node', [`${type}/main.js`, address, `${type}/forgetful.js`, loading])).rejects.toThrow(
      "Add `export * from 'temporal-lance/workflows';`",
    );
  });

  test("the README's example runs against the command's worker", async () => {
    project.write('data/raw/all.parquet', parquet({ day: Int32Array.of(1, 2, 3, 3) }));
    project.write('data/day-3.parquet', parquet({ day: Int32Array.of(3) }));
    const connection = `await (await import('@temporalio/client')).Connection.connect({ address: '${address}' })`;
    const example = codeBlocks('README.md', 'ts')[0].code.replaceAll("'/data/", `'${project.folder}/data/`);
    project.write('readme.mjs', example.replace('new Client()', `new Client({ connection: ${connection} })`));
    const command = join(project.folder, 'node_modules/.bin/temporal-lance');
    const worker = spawn(process.execPath, [command, 'worker', '--address', address], { cwd: project.folder });
    onTestFinished(() => void worker.kill('SIGKILL'));
    await once(worker.stdout, 'data');

    await project.run('node', ['readme.mjs']);
    const table = await (await connect(join(project.folder, 'data'))).openTable('events');
    expect([await table.countRows(), await table.countRows('day = 3')]).toEqual([3, 1]);
    expect(await table.indexStats('day_idx')).toMatchObject({ numUnindexedRows: 0 });
  });

  test('a store whose SDK is not installed names the package to install', async () => {
    await expect(project.run('temporal-lance', ['inspect', 's3://lake/events.lance'])).rejects.toThrow(
      'npm install @aws-sdk/client-s3',
    );
  });
});

describe("installed from a git URL, at the checkout's last commit", () => {
  const project = emptyProject();
  beforeAll(async () => {
    const commit = await project.run('git', ['-C', ROOT, 'rev-parse', 'HEAD']);
    await project.install(`git+${pathToFileURL(join(ROOT, '.')).href.replace(/\/$/, '')}#${commit.trim()}`);
    await Promise.all([project.compileApp('module'), project.compileApp('commonjs')]);
  }, INSTALL_TIMEOUT_MS);

  test('the package holds only what users need', () => expectOnlyTheBuild(project));
  test('the command loads, corrects and maintains a table', () => expectMainJob(project, 20));
  test.each([
    ['module', 24, 'path'],
    ['commonjs', 20, 'bundle'],
  ])("a %s worker on Node %i runs the package's workflows beside its own, from a %s", (type, node, loading) =>
    expectOwnWorker(project, node, type, loading),
  );
});

function expectOnlyTheBuild({ folder }: Project) {
  const installed = join(folder, 'node_modules/temporal-lance');
  const filesIn = (root: string) => readdirSync(root, { recursive: true, encoding: 'utf8' }).sort();
  const sources = new Set(filesIn(join(ROOT, 'src')));
  const top = readdirSync(installed).filter((name) => name !== 'node_modules');
  expect(top.sort()).toEqual(['CHANGELOG.md', 'LICENSE', 'README.md', 'dist', 'package.json']);
  const others = filesIn(join(installed, 'dist')).filter((file) => !sources.has(file.replace(/\.(js|d\.ts)$/, '.ts')));
  expect(others).toEqual(['workflow-bundle.js']);
}

async function expectMainJob(project: Project, node: number) {
  const command = async (...args: string[]) =>
    JSON.parse(await project.run('temporal-lance', [...args, '--json'], node));
  const uri = `events-${node}.lance`;
  project.write('days.parquet', parquet({ day: Int32Array.from({ length: 100 }, (_, row) => row % 5) }));
  project.write('fixed.jsonl', '{"day": 3}\n');
  project.write('temporal.config.ts', codeBlocks('docs/command.md', 'ts')[0].code);

  await command('write', uri, '--from', 'days.parquet', '--rows-per-fragment', '10');
  const replaced = await command('overwrite-where', uri, '--where', 'day = 3', '--from', 'fixed.jsonl');
  expect(replaced).toMatchObject({ rowsDeleted: 20, rowsWritten: 1 });
  await command('maintain', uri, '--index', 'day:btree', '--older-than', '0');

  const table = await (await connect(project.folder)).openTable(`events-${node}`);
  expect([await table.countRows(), await table.countRows('day = 3')]).toEqual([81, 1]);
  expect((await table.stats()).fragmentStats.numFragments).toBe(1);
  expect(await table.indexStats('day_idx')).toMatchObject({ numIndexedRows: 81, numUnindexedRows: 0 });
  expect(await table.listVersions()).toHaveLength(1);
}

async function expectOwnWorker(project: Project, node: number, type: string, loading: string) {
  const output = await project.run('node', [`${type}/main.js`, address, `${type}/workflows.js`, loading], node);
  const rows = ['1 loaded', '2 corrected', '3 loaded'];
  expect(JSON.parse(output.trim().split('\n').at(-1)!)).toEqual({ deleted: 1, fragmentsAdded: 1, rows });
}

function parquet(columns: Record<string, Int32Array>): Uint8Array {
  return writeParquet(Table.fromIPCStream(tableToIPC(tableFromArrays(columns), 'stream')));
}
