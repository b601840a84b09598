import { LRUCache } from 'lru-cache';

const SECRET_NAME = /secret|token(?!_?file)|password|(?<!tls\.)key(?!_?file)|^headers?\./i;
/** Replacing a shorter value would garble ordinary words. */
const SHORTEST_SECRET = 6;
/** How URLs and stores' error bodies show credentials, including those of a default chain, which we never see. */
const ECHOED_SECRET =
  /(?<=\bsig=|x-amz-(?:security-token|signature|credential)[=:]|<(?:Token-\d|AWSAccessKeyId|CanonicalRequestBytes)>)[^&<\n"]+|(?<=:\/\/[^\s/:]{1,256}:)[^\s/]+(?=@)/gi;

/** The secrets that a worker has seen, so that it can keep them out of what it reports. */
export class Secrets {
  readonly #configured = new Set<string>();
  readonly #vended = new LRUCache<string, true>({ max: 20_000 });

  addConfigured(options: Record<string, string>): void {
    for (const secret of secretsOf(options)) this.#configured.add(secret);
  }

  addVended(options: Record<string, string>): void {
    for (const secret of secretsOf(options)) this.#vended.set(secret, true);
  }

  redact(text: string): string {
    return [...this.#configured, ...this.#vended.keys()]
      .filter((secret) => text.includes(secret))
      .sort((a, b) => b.length - a.length)
      .reduce((rest, secret) => rest.replaceAll(secret, '[redacted]'), text)
      .replace(ECHOED_SECRET, '[redacted]');
  }
}

/** Each secret whole, without a scheme such as `Bearer`, and as a URL or JSON would quote it. */
function secretsOf(options: Record<string, string>): string[] {
  return Object.entries(options)
    .filter(([name]) => SECRET_NAME.test(name))
    .flatMap(([, value]) => [value, value.replace(/^\w+ /, '')])
    .filter((secret) => secret.length >= SHORTEST_SECRET)
    .flatMap((secret) => [secret, encodeURIComponent(secret), JSON.stringify(secret).slice(1, -1)]);
}
