import { randomUUID } from 'node:crypto';
import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { Resolver } from '../../../src/catalog/resolver.js';
import { lanceConfig, type LanceConfig } from '../../../src/contract/config.js';

/** What one worker with this config would use. */
export function resolverFor(config: LanceConfig = {}): Resolver {
  const resolver = new Resolver(lanceConfig.parse(config));
  onTestFinished(() => resolver.close());
  return resolver;
}

/** An empty folder that lasts for the test. */
export function scratchFolder(): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'lance-stores-')));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export const uniqueName = (): string => `t${randomUUID().slice(0, 8)}`;

/** For `rejects.toMatchObject`. */
export const failure = (type: string, message: RegExp = /./) => ({ type, message: expect.stringMatching(message) });
