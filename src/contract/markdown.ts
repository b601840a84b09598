// Text for people, in terminals and in the Temporal UI's Markdown. Workflows import this, so it imports nothing at run time.
import type { TableRef } from './values.js';

/** Users' text on one line, with nothing left that Markdown reads as formatting, a link or HTML. */
export function escapeMarkdown(text: string): string {
  return oneLine(text).replace(/[\\`*_{}[\]()<>#+\-!|~&:@.=$]/g, '\\$&');
}

/** Users' text as a Markdown code span. Unlike escaped text, it also reads well where Markdown is not rendered. */
export function codeSpan(text: string): string {
  const line = oneLine(text);
  const longestRun = (line.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 0);
  const fence = '`'.repeat(longestRun + 1);
  return longestRun > 0 || line === '' ? `${fence} ${line} ${fence}` : `${fence}${line}${fence}`;
}

/** A table as plain text: its URI, or `catalog:a.b`. Pass it through {@link codeSpan} for Markdown. */
export function describeTable(table: TableRef): string {
  return 'uri' in table ? table.uri : `${table.catalog}:${table.id.join('.')}`;
}

/** At most `most` characters of `text`. The middle goes, since both ends of a path tell more. */
export function shorten(text: string, most: number): string {
  const characters = [...text];
  if (characters.length <= most) return text;
  const head = Math.floor((most - 1) / 3);
  return `${characters.slice(0, head).join('')}…${characters.slice(characters.length - (most - 1 - head)).join('')}`;
}

/** `text` without line breaks and other control characters, which a terminal would obey. */
export function oneLine(text: string): string {
  return text.replace(/[\p{Cc}\u2028\u2029]+/gu, ' ');
}

/** `3 fragments`, `1 row`. */
export function count(amount: number, noun: string, plural = `${noun}s`): string {
  return `${amount.toLocaleString('en-US')} ${amount === 1 ? noun : plural}`;
}
