// Results go to stdout and everything else to stderr.
import { LanceError } from '../contract/failures.js';
import { oneLine } from '../contract/markdown.js';

export interface OutputFlags {
  json?: boolean;
}

/** The command line or the config is wrong, and nothing was started. */
export class UsageError extends LanceError {
  constructor(message: string) {
    super('InvalidInput', message);
  }
}

export function printResult(value: unknown, lines: string[], { json }: OutputFlags): void {
  process.stdout.write(`${json ? JSON.stringify(value, null, 2) : lines.map(oneLine).join('\n')}\n`);
}

export async function printFailure(error: unknown, { json }: OutputFlags): Promise<void> {
  const { type, message } =
    error instanceof LanceError ? error : (await import('../client/jobs.js')).describeFailure(error);
  if (json) printResult({ error: { type, message } }, [], { json });
  for (const line of `${type}: ${message}`.split('\n')) note(line);
}

export function note(line: string): void {
  process.stderr.write(`${process.stderr.isTTY ? '\r\x1b[K' : ''}${oneLine(line)}\n`);
}

export function formatBytes(bytes: number): string {
  const units = ['B', 'KB', 'MB', 'GB', 'TB', 'PB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power]}`;
}

export function formatDuration(ms: number): string {
  if (ms < 60_000) return `${Number((ms / 1000).toFixed(1))} s`;
  const [hours, minutes] = [Math.floor(ms / 3_600_000), Math.floor(ms / 60_000) % 60];
  return hours > 0 ? `${hours} h ${minutes} min` : `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
}

export function formatTime(time: Date | undefined): string {
  return time ? `${time.toISOString().slice(0, 19)}Z` : '-';
}

/** Rows as lines with aligned columns. */
export function columns(rows: string[][]): string[] {
  const widths = (rows[0] ?? []).map((_, at) => rows.reduce((most, row) => Math.max(most, row[at]?.length ?? 0), 0));
  return rows.map((row) =>
    row
      .map((cell, at) => cell.padEnd(widths[at] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}
