// Temporal's dialect of cron. The server checks it too, but only as it saves each schedule, and not on a dry run.
interface Field {
  name: string;
  least: number;
  most: number;
  /** Of the values from `least` on. The server takes a name's first letters too. */
  names?: { all: string[]; shortest: number };
}

const MONTHS = 'january february march april may june july august september october november december'.split(' ');
const DAYS = 'sunday monday tuesday wednesday thursday friday saturday'.split(' ');

/** Five fields lack the second and the year, and six the second. */
const FIELDS: Field[] = [
  { name: 'second', least: 0, most: 59 },
  { name: 'minute', least: 0, most: 59 },
  { name: 'hour', least: 0, most: 23 },
  { name: 'day of the month', least: 1, most: 31 },
  { name: 'month', least: 1, most: 12, names: { all: MONTHS, shortest: 3 } },
  { name: 'day of the week', least: 0, most: 7, names: { all: DAYS, shortest: 2 } },
  { name: 'year', least: 2000, most: 2100 },
];

/** What is wrong with a cron expression, if anything. */
export function cronProblem(cron: string): string | undefined {
  if (/^@(yearly|annually|monthly|weekly|daily|midnight|hourly)$/.test(cron.trim())) return undefined;
  const texts = cron.trim().split(/\s+/);
  if (texts.length < 5 || texts.length > 7) return 'expected five fields, as in "0 3 * * *", or a name such as @daily';
  const fields = FIELDS.slice(texts.length === 7 ? 0 : 1);
  const wrong = texts.findIndex((text, at) => !text.split(',').every((range) => isRange(range, fields[at]!)));
  if (wrong < 0) return undefined;
  const { name, least, most } = fields[wrong]!;
  return `the ${name} is "${texts[wrong]}", but takes *, values from ${least} to ${most}, and rising ranges of them`;
}

function isRange(text: string, field: Field): boolean {
  const match = /^(?:\*|(\w+)(?:-(\w+))?)(?:\/0*[1-9]\d{0,8})?$/.exec(text);
  if (!match?.[1]) return match !== null;
  const [first, last] = [valueOf(match[1], field), valueOf(match[2] ?? match[1], field)];
  return field.least <= first && first <= last && last <= field.most;
}

function valueOf(word: string, { least, names }: Field): number {
  if (/^\d+$/.test(word)) return Number(word);
  const at = names?.all.findIndex((name) => word.length >= names.shortest && name.startsWith(word.toLowerCase())) ?? -1;
  return at < 0 ? NaN : least + at;
}
