import { LanceError } from '../contract/failures.js';

/** Functions whose value depends on when or where they run. */
const UNSTABLE = new Set(
  `now current_timestamp current_date today current_time localtime localtimestamp random rand uuid version`.split(' '),
);
/** Those that SQL also calls without parentheses. */
const CLOCK_KEYWORDS = /^(current_(timestamp|date|time)|localtime(stamp)?)$/;

const CLOSERS: Record<string, string> = { '(': ')', '[': ']', '{': '}' };

const TOKEN = /\s+|'(?:[^']|'')*'|`(?:[^`]|``)*`|"(?:[^"]|"")*"|(?:[benr]|u&)'|[\p{L}_][\p{L}\p{N}_$]*|--|\/\*|[^]/giu;
/** Starts of strings with other rules for where they end. */
const FOREIGN_QUOTE = /^(([benr]|u&)'|\$)$/i;

const ZONED = String.raw`'\d{4}-\d\d-\d\d[T ][\d:.]+ ?(?:[a-z][\w/]*|[+-][\d:]+)'(?!')`;
const TIMESTAMP = String.raw`timestamp(?:\s*\(\s*\d\s*\))?`;
const ZONED_LITERALS = [
  String.raw`${TIMESTAMP}\s*${ZONED}`,
  String.raw`(?:try_)?cast\s*\(\s*${ZONED}\s*as\s+${TIMESTAMP}\s*\)`,
  String.raw`${ZONED}\s*::\s*${TIMESTAMP}(?!\w)`,
  String.raw`to_timestamp\s*\(\s*${ZONED}\s*\)`,
];
const ZONED_LITERAL_OR_TOKEN = new RegExp(`(${ZONED_LITERALS.join('|')})|${TOKEN.source}`, TOKEN.flags);

/**
 * Throws `InvalidInput` unless `enclose(sql)` can only be read as one expression, with the same value in every task.
 * Lance ignores whatever follows a complete expression; inside parentheses that nothing closes early, it cannot.
 * Whether the expression is valid for a table is for Lance to say.
 *
 * @param what Names the text in messages, as in "predicate".
 */
export function checkExpression(sql: string, what: string): void {
  const refuse = (problem: string) => {
    const shown = sql.length > 200 ? `${sql.slice(0, 200)}...` : sql;
    return new LanceError('InvalidInput', `Invalid ${what} ${JSON.stringify(shown)}: ${problem}.`);
  };
  const tokens = (sql.match(TOKEN) ?? []).filter((token) => token.trim() !== '');
  if (tokens.length === 0) throw refuse('it is empty; give a SQL expression');

  const open: string[] = [];
  for (const [i, token] of tokens.entries()) {
    if (/^['"`]$/.test(token)) throw refuse(`the quote ${token} is never closed; inside quotes, write it twice`);
    if (FOREIGN_QUOTE.test(token)) throw refuse(`Lance has no ${token} strings; write text as 'text'`);
    if (token === '--' || token === '/*') throw refuse('it has a comment; remove that');
    if (token === ';' || (token === ',' && open.length === 0)) {
      throw refuse(`"${token}" ends the expression, and Lance would ignore the rest; join conditions with AND or OR`);
    }
    if (Object.hasOwn(CLOSERS, token)) open.push(CLOSERS[token]!);
    if (/^[)\]}]$/.test(token) && open.pop() !== token)
      throw refuse(`a "${token}" closes nothing; balance the brackets`);

    const word = token.toLowerCase();

    const name = word.replace(/^[`"]|[`"]$/g, '');
    if ((UNSTABLE.has(name) && tokens[i + 1] === '(') || (CLOCK_KEYWORDS.test(word) && tokens[i - 1] !== '.')) {
      throw refuse(`${name} can differ between tasks and retries; compute the value first and write it as a literal`);
    }
  }
  if (open.length > 0) throw refuse(`a "${open.at(-1)}" is missing; balance the brackets`);
}

/**
 * The only form in which a checked expression may reach Lance. It also mends two misreadings: Lance itself would take
 * `"day"` for text, and would turn a timestamp with an offset into a UTC clock time and read that in the column's zone.
 */
export function enclose(sql: string): string {
  const mended = sql.replace(ZONED_LITERAL_OR_TOKEN, (match, literal: string | undefined) => {
    if (match.startsWith('"')) return quoteName(match.slice(1, -1).replaceAll('""', '"'));
    if (literal === undefined) return match;
    const digits = /timestamp\s*\(\s*(\d)/i.exec(literal)?.[1] ?? (/^to_/i.test(literal) ? 9 : 6);
    const unit = ['Second', 'Millisecond', 'Microsecond', 'Nanosecond'][Math.ceil(Number(digits) / 3)]!;
    return `arrow_cast(${/'.*'/.exec(literal)![0]}, 'Timestamp(${unit}, Some("UTC"))')`;
  });
  return `(${mended})`;
}

export function quoteName(column: string): string {
  return `\`${column.replaceAll('`', '``')}\``;
}
