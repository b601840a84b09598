import { readFileSync } from 'node:fs';
import * as http from 'node:http';
import * as https from 'node:https';
import { text } from 'node:stream/consumers';
import * as z from 'zod';
import { LanceError, messageOf, type FailureType } from '../contract/failures.js';
import { isTransient, retryAfterMs } from '../storage/retry.js';
import { joinId, propertiesUnder } from './catalog.js';

const TIMEOUT_MS = 30_000;

/** What a caller may treat as an answer, or else a failure. */
type Meaning = 'noNamespace' | 'noTable' | 'exists' | 'conflict' | 'invalid' | 'denied' | 'transient' | 'broken';

/** By the error codes of the Lance Namespace spec. */
const MEANING_OF_CODE: Partial<Record<number, Meaning>> = {
  0: 'invalid',
  1: 'noNamespace',
  4: 'noTable',
  5: 'exists',
  13: 'invalid',
  14: 'conflict',
  15: 'denied',
  16: 'denied',
  17: 'transient',
  18: 'broken',
  19: 'invalid',
  21: 'transient',
};

const FAILURES: Record<Meaning, [FailureType, string]> = {
  noNamespace: ['InvalidInput', 'Check the id, or create the namespace.'],
  noTable: ['TableNotFound', 'Check the id.'],
  exists: ['TableExists', 'Choose another id.'],
  conflict: ['Unavailable', 'Another writer got in first.'],
  invalid: ['InvalidInput', "Check the id, and the catalog's uri in the worker's config."],
  denied: ['PermissionDenied', "Check the catalog's headers in the worker's config, and their rights."],
  transient: ['Unavailable', 'The catalog is busy or cannot be reached.'],
  broken: ['Internal', "See the catalog's log."],
};

const errorBody = z.object({ code: z.number(), error: z.string().nullish() });

export interface Call<Reply> {
  method?: 'GET';
  of: 'table' | 'namespace';
  id: string[];
  /** The end of the route, such as `version/list`. */
  action: string;
  query?: Record<string, string>;
  body?: object;
  reply: z.ZodType<Reply>;
}

/** The wire protocol of a Lance Namespace over REST. Redirects are not followed, so headers go to one host only. */
export class RestClient {
  readonly #base: URL;
  readonly delimiter: string;
  readonly #headers: Record<string, string>;
  readonly #agent: http.Agent;

  constructor(
    private readonly name: string,
    properties: Record<string, string>,
  ) {
    this.#base = new URL(properties.uri!);
    this.delimiter = properties.delimiter || '$';
    this.#headers = { ...propertiesUnder(properties, 'header.'), ...propertiesUnder(properties, 'headers.') };
    this.#agent =
      this.#base.protocol === 'https:'
        ? new https.Agent({ keepAlive: true, ...tlsOptions(properties) })
        : new http.Agent({ keepAlive: true });
  }

  /** Makes one attempt. A refusal with one of the `expected` meanings gives `undefined`. */
  async call<Reply>(call: Call<Reply>): Promise<Reply>;
  async call<Reply>(call: Call<Reply>, expected: Meaning[]): Promise<Reply | undefined>;
  async call<Reply>(call: Call<Reply>, expected: Meaning[] = []): Promise<Reply | undefined> {
    const id = joinId(call.id, this.delimiter) || this.delimiter;
    const failure = (meaning: Meaning, detail: string, retryAfter?: string): LanceError => {
      const [type, remedy] = FAILURES[meaning];
      const what = `${call.action} of ${call.of} ${JSON.stringify(call.id.join('.'))}`;
      return new LanceError(type, `In the catalog "${this.name}", ${what} failed (${detail}). ${remedy}`, {
        retryAfterMs: retryAfterMs(retryAfter),
      });
    };

    const { response, body } = await this.#send(call, id).catch((error: NodeJS.ErrnoException) => {
      const misconfigured = /CERT|SIGNATURE|^ERR_(TLS|SSL|INVALID)/.test(error.code ?? '');
      throw failure(misconfigured ? 'invalid' : 'transient', `${this.#base.host}: ${error.message || error.code}`);
    });
    const status = response.statusCode!;
    if (status < 300) {
      const reply = call.reply.safeParse(parseJson(body));
      if (reply.success) return reply.data;
      // The body is not quoted: it may hold credentials.
      throw failure('invalid', `the reply does not follow the Lance Namespace spec: ${z.prettifyError(reply.error)}`);
    }
    const refusal = errorBody.safeParse(parseJson(body)).data;
    const meaning = meaningOf(status, refusal?.code);
    if (expected.includes(meaning)) return undefined;
    const detail = `${status} ${refusal?.error ?? response.statusMessage}`.slice(0, 2000);
    throw failure(meaning, detail, response.headers['retry-after']);
  }

  close(): void {
    this.#agent.destroy();
  }

  async #send(call: Call<unknown>, id: string): Promise<{ response: http.IncomingMessage; body: string }> {
    const url = new URL(this.#base);
    url.pathname = `${url.pathname.replace(/\/+$/, '')}/v1/${call.of}/${encodeURIComponent(id)}/${call.action}`;
    url.search = new URLSearchParams({ delimiter: this.delimiter, ...call.query }).toString();
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const options = {
        method: call.method ?? 'POST',
        agent: this.#agent,
        headers: { accept: 'application/json', 'content-type': 'application/json', ...this.#headers },
        signal: AbortSignal.timeout(TIMEOUT_MS),
      };
      (url.protocol === 'https:' ? https : http)
        .request(url, options, resolve)
        .on('error', reject)
        .end(call.method ? undefined : JSON.stringify({ id: call.id, ...call.body }));
    });
    return { response, body: await text(response) };
  }
}

/** A 404 without a code comes from a wrong address, not from a catalog that lacks the table. */
function meaningOf(status: number, code: number | undefined): Meaning {
  if (status === 401 || status === 403) return 'denied';
  if (status !== 500 && isTransient(status)) return 'transient';
  const byStatus = status === 409 ? 'exists' : status === 500 ? 'transient' : 'invalid';
  return MEANING_OF_CODE[code ?? -1] ?? byStatus;
}

function tlsOptions(properties: Record<string, string>): https.AgentOptions {
  const read = (name: string): Buffer | undefined => {
    try {
      return properties[name] ? readFileSync(properties[name]) : undefined;
    } catch (error) {
      throw new LanceError('InvalidInput', `The catalog property ${name} must name a PEM file: ${messageOf(error)}`);
    }
  };
  return {
    cert: read('tls.cert_file'),
    key: read('tls.key_file'),
    ca: read('tls.ssl_ca_cert'),
    ...(properties['tls.assert_hostname'] === 'false' && { checkServerIdentity: () => undefined }),
  };
}

function parseJson(body: string): unknown {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}
