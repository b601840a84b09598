import { once } from 'node:events';
import * as http from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { setTimeout } from 'node:timers/promises';

export interface Request {
  method: string;
  /** Path and query, as sent. */
  url: string;
  headers: http.IncomingHttpHeaders;
  body?: Buffer;
}

export interface Reply {
  status: number;
  headers?: http.OutgoingHttpHeaders;
  body?: Buffer | string;
}

/** Answers a request in the server's place. `undefined` breaks the connection. */
export type Fault = (request: Request, forward: (request: Request) => Promise<Reply>) => Promise<Reply | undefined>;

/** A pattern for `METHOD /path?query`, or a test of a request that has no body yet. */
export type Match = RegExp | ((request: Request) => boolean);

export interface Proxy {
  url: string;
  /** `METHOD /path?query` of every request so far. */
  requests: string[];
  /** Added to every request. */
  latencyMs: number;
  /** Applies `fault` to the next `times` matching requests. The latest matching rule wins. */
  inject(match: Match, fault: Fault, times?: number): { hits: number };
  /** Forgets rules, requests and latency. */
  reset(): void;
  stop(): Promise<void>;
}

/** An HTTP proxy on loopback. It keeps the Host header, so signatures hold, and streams what no rule matches. */
export async function startProxy(target: string): Promise<Proxy> {
  const agent = new http.Agent({ keepAlive: true });
  let rules: { match: Match; fault: Fault; times: number; hits: number }[] = [];

  // A server that resets the connection after its reply raises an error that nothing else listens for.
  const send = ({ method, url, headers }: Request) =>
    http.request(target, { method, path: url, headers, agent }).on('error', () => undefined);
  const replyTo = async (sent: http.ClientRequest) => (await once(sent, 'response'))[0] as http.IncomingMessage;

  async function forward(request: Request): Promise<Reply> {
    const reply = await replyTo(send(request).end(request.body));
    return { status: reply.statusCode!, headers: reply.headers, body: await buffer(reply) };
  }

  async function serve(incoming: http.IncomingMessage, outgoing: http.ServerResponse): Promise<void> {
    const request = { method: incoming.method!, url: incoming.url!, headers: incoming.headers };
    const line = `${request.method} ${request.url}`;
    proxy.requests.push(line);
    const rule = rules.findLast(
      ({ match, times, hits }) => hits < times && (match instanceof RegExp ? match.test(line) : match(request)),
    );
    if (rule) rule.hits++;
    if (proxy.latencyMs > 0) await setTimeout(proxy.latencyMs);
    if (!rule) {
      const reply = await replyTo(incoming.pipe(send(request).on('error', () => outgoing.destroy())));
      return pipeline(reply, outgoing.writeHead(reply.statusCode!, reply.headers));
    }
    const reply = await rule.fault({ ...request, body: await buffer(incoming) }, forward);
    if (reply) outgoing.writeHead(reply.status, reply.headers).end(reply.body);
    else outgoing.destroy();
  }

  const server = http.createServer((incoming, outgoing) => serve(incoming, outgoing).catch(() => outgoing.destroy()));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const proxy: Proxy = {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    requests: [],
    latencyMs: 0,
    inject(match, fault, times = Infinity) {
      const rule = { match, fault, times, hits: 0 };
      rules.push(rule);
      return rule;
    },
    reset() {
      rules = [];
      Object.assign(proxy, { requests: [], latencyMs: 0 });
    },
    async stop() {
      agent.destroy();
      server.close().closeAllConnections();
      await once(server, 'close');
    },
  };
  return proxy;
}

/** The server does the work, and the client never hears of it. */
export const loseReply: Fault = (request, forward) => forward(request).then(() => undefined);

export function answer(status: number, body = '', headers: http.OutgoingHttpHeaders = {}): Fault {
  return async () => ({ status, headers, body });
}

export function s3Error(status: number, code: string, headers?: http.OutgoingHttpHeaders): Fault {
  return answer(status, `<Error><Code>${code}</Code><Message>Injected ${code}</Message></Error>`, headers);
}

/** `code` is one of the Lance Namespace spec. */
export function catalogError(status: number, code: number, headers?: http.OutgoingHttpHeaders): Fault {
  return answer(status, JSON.stringify({ code, error: `Injected error ${code}` }), headers);
}

/** Changes the JSON of a successful reply. */
export function editJson(edit: (reply: Record<string, unknown>, request: Request) => object | Promise<object>): Fault {
  return async (request, forward) => {
    const reply = await forward(request);
    if (reply.status >= 300) return reply;
    const body = JSON.stringify(await edit(JSON.parse(String(reply.body)), request));
    return { status: reply.status, headers: { 'content-type': 'application/json' }, body };
  };
}
