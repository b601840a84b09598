import { randomUUID } from 'node:crypto';
import { posix } from 'node:path';
import * as z from 'zod';
import { LanceError, unknownOutcome } from '../contract/failures.js';
import type { ManagedVersions } from '../lance/table.js';
import { joinKey, parseLocation } from '../storage/location.js';
import { retrying } from '../storage/retry.js';
import type { Store } from '../storage/store.js';
import type { Catalog, Description } from './catalog.js';
import { RestClient } from './rest-client.js';

const DECLARED_BY = 'temporal-lance.declared-by';

const strings = z.record(z.string(), z.coerce.string()).nullish();
const tableReply = z.object({
  location: z.string().min(1),
  storage_options: strings,
  properties: strings,
  managed_versioning: z.boolean().nullish(),
});
const tableVersion = z.object({ version: z.int(), manifest_path: z.string() });
const names = z.array(z.string()).nullish();
const listReply = z.object({ tables: names, namespaces: names, page_token: z.string().nullish() });

export class RestCatalog implements Catalog {
  readonly #client: RestClient;

  constructor(
    private readonly name: string,
    properties: Record<string, string>,
    private readonly wants: { vend_credentials: boolean },
  ) {
    this.#client = new RestClient(name, properties);
  }

  async describe(id: string[]): Promise<Description | undefined> {
    const call = { of: 'table', id, action: 'describe', body: this.wants, reply: tableReply } as const;
    const reply = await this.#client.call(call, ['noTable', 'noNamespace']);
    return reply && this.#description(id, reply);
  }

  async declare(id: string[], jobId: string): Promise<Description | undefined> {
    const declare = (properties?: object) => {
      const body = { ...this.wants, properties };
      return this.#client.call({ of: 'table', id, action: 'declare', body, reply: tableReply }, ['exists']);
    };
    // A catalog that cannot keep properties may refuse them.
    const reply = await declare({ [DECLARED_BY]: jobId }).catch((error: LanceError) => {
      if (error.type !== 'InvalidInput') throw error;
      return declare();
    });
    return reply && this.#description(id, reply);
  }

  async deregister(id: string[]): Promise<void> {
    await this.#client.call({ of: 'table', id, action: 'deregister', reply: z.unknown() }, ['noTable', 'noNamespace']);
  }

  /** Catalogs with fixed levels refuse to list tables above the last level, and namespaces on it. */
  async *tables(namespace: string[], seen = new Set<string>()): AsyncIterable<string[]> {
    const tables = await this.#list(namespace, 'table/list');
    const children = await this.#list(namespace, 'list');
    if (!tables && !children) {
      const where = `The catalog "${this.name}" lists nothing in the namespace "${namespace.join('.')}"`;
      throw new LanceError('InvalidInput', `${where}. Check the namespace, and the catalog's uri in the config.`);
    }
    if (namespace.length > 0 && !tables?.length && !children?.length) {
      // Some servers list a namespace that does not exist as empty.
      const call = { of: 'namespace', id: namespace, action: 'describe', reply: z.unknown() } as const;
      await retrying(() => this.#client.call(call, ['invalid']));
    }
    for (const id of tables ?? []) {
      const key = JSON.stringify(id);
      if (!seen.has(key)) yield id;
      seen.add(key);
    }
    for (const child of children ?? []) yield* this.tables(child, seen);
  }

  close(): void {
    this.#client.close();
  }

  /** The sorted ids of all pages, or `undefined` if the catalog has no such list. */
  async #list(id: string[], action: string): Promise<string[][] | undefined> {
    const pages: string[][] = [];
    let token: string | null | undefined;
    do {
      const query: Record<string, string> = { include_declared: 'false', ...(token && { page_token: token }) };
      const call = { method: 'GET', of: 'namespace', id, action, query, reply: listReply } as const;
      const page = await retrying(() => this.#client.call(call, token ? [] : ['invalid', 'noNamespace']));
      if (!page) return undefined;
      pages.push(page.tables ?? page.namespaces ?? []);
      token = page.page_token;
    } while (token);
    // The spec has a server answer with whole ids, of tables at any depth. Lance's own gives the names of one level.
    const { delimiter } = this.#client;
    const ids = pages.flat().map((name) => {
      const parts = name.split(delimiter);
      const whole = parts.length > id.length && id.every((part, level) => part === parts[level]);
      return (whole ? parts : [...id, parts.at(-1)!]).join(delimiter);
    });
    return [...new Set(ids)].sort().map((joined) => joined.split(delimiter));
  }

  #description(id: string[], reply: z.output<typeof tableReply>): Description {
    return {
      location: reply.location,
      storageOptions: reply.storage_options ?? {},
      declaredBy: reply.properties?.[DECLARED_BY],
      versions: reply.managed_versioning ? (store) => managedVersions(this.#client, id, store) : undefined,
    };
  }
}

function managedVersions(client: RestClient, id: string[], store: Store): ManagedVersions {
  const location = parseLocation(store.uri);
  /** Catalogs name a manifest by its path in the bucket or file system, with no leading slash. */
  const root = location.provider === 'local' ? location.uri.slice(1) : location.key;

  /** A catalog may only record the staged name. As in Lance, whoever meets one gives the manifest its final name. */
  async function finalPath(recorded: string): Promise<string> {
    const path = `_versions/${posix.basename(recorded)}`;
    const final = path.replace(/(?<=\.manifest)-.*/, '');
    const unnamed = final !== path && !(await store.head(final)) && (await store.get(path));
    if (unnamed) await store.putIfAbsent(final, unnamed);
    return final;
  }

  const latest: ManagedVersions['latest'] = async () => {
    const query = { descending: 'true', limit: '1' };
    const reply = z.object({ versions: z.array(tableVersion) });
    const page = await retrying(() =>
      client.call({ of: 'table', id, action: 'version/list', query, reply }, ['noTable']),
    );
    const newest = page?.versions[0];
    return newest && { version: newest.version, path: await finalPath(newest.manifest_path) };
  };

  return {
    latest,

    async create(version, path, manifest) {
      const staged = `${path}-${randomUUID()}`;
      try {
        await store.put(staged, manifest);
      } catch (error) {
        if (error instanceof LanceError && !error.retryable) return error;
        throw error;
      }
      const body = {
        version,
        manifest_path: joinKey(root, staged),
        manifest_size: manifest.length,
        naming_scheme: /\/\d{20}\.manifest$/.test(path) ? 'V2' : 'V1',
      };
      const reply = z.object({ version: tableVersion.nullish() });
      const created = await client.call({ of: 'table', id, action: 'version/create', body, reply }, [
        'exists',
        'conflict',
      ]);
      if (created) {
        await finalPath(created.version?.manifest_path ?? staged).catch(unknownOutcome);
        return true;
      }
      // A gateway that repeats the request makes it conflict with itself, and the catalog then names the staged file.
      await latest().catch(unknownOutcome);
      const winner = await store.get(path).catch(unknownOutcome);
      if (!winner || Buffer.compare(winner, manifest) !== 0) await store.delete([staged]);
      return false;
    },
  };
}
