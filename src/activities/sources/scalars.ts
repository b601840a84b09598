/** Converts single values to what a column stores, exactly or not at all. */
import { DateUnit, Precision, Type, type DataType, type DecimalType, type IntType } from '@uwdata/flechette';

/** A decimal number with more digits than a JavaScript number may keep. */
export class Digits {
  constructor(readonly text: string) {}
}

/** Nanoseconds since 1970. `local` has no zone; `offset` has one other than UTC. */
export class Instant {
  constructor(
    readonly nanos: bigint,
    readonly zone: 'local' | 'utc' | 'offset',
  ) {}
}

/** A time of day or a duration. */
export class Span {
  constructor(readonly nanos: bigint) {}
}

/** Why a value does not fit; the caller adds which value, column and row. */
export class Misfit extends Error {}

/** `round` lets a float column take the nearest value that it has. */
export function scalarConverter(type: DataType, round: boolean): (value: unknown) => number | bigint {
  switch (type.typeId) {
    case Type.Int:
      return integerConverter(type);
    case Type.Float:
      return floatConverter(type.precision, round);
    case Type.Decimal:
      return decimalConverter(type);
    case Type.Date:
    case Type.Timestamp: {
      const zone = zoneOf(type);
      const step = type.typeId === Type.Date ? DAY : tickOf(type);
      return (value) => {
        const instant = toInstant(value);
        if (instant.zone === 'local' && zone === 'offset') throw new Misfit('it has no time zone; add its UTC offset');
        if (instant.zone === 'offset' && zone === 'local') throw new Misfit('its time zone would be lost');
        if (instant.nanos % step !== 0n) throw new Misfit('the column is less precise');
        return ticks(instant.nanos, type);
      };
    }
    default:
      return (value) => {
        const nanos = toNanos(value, type);
        if (type.typeId === Type.Time && (nanos < 0n || nanos >= DAY)) throw new Misfit(OUT_OF_RANGE);
        return ticks(nanos, type);
      };
  }
}

/** Nanoseconds in one unit of a date, time, timestamp or duration. */
export function tickOf(type: DataType): bigint {
  if (type.typeId === Type.Date) return type.unit === DateUnit.DAY ? DAY : MILLISECOND;
  return 1000n ** BigInt(3 - (type as { unit: number }).unit);
}

export function zoneOf(type: DataType): Instant['zone'] {
  if (type.typeId !== Type.Timestamp || !type.timezone) return 'local';
  return isUtc(type.timezone) ? 'utc' : 'offset';
}

export function halfToNumber(bits: number): number {
  const [sign, exponent, fraction] = [bits & 0x8000 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction === 0 ? sign * Infinity : NaN;
  return sign * (exponent === 0 ? fraction * 2 ** -24 : (1024 + fraction) * 2 ** (exponent - 25));
}

/** A value as a message shows it, cut short. */
export function show(value: unknown): string {
  const simple = (item: unknown): unknown => {
    if (item instanceof Digits) return item.text;
    if (item instanceof Span) return `${item.nanos}ns`;
    if (item instanceof Instant) return instantText(item);
    if (item instanceof Uint8Array) return `(${item.length} bytes)`;
    if (Array.isArray(item) || ArrayBuffer.isView(item)) return [...(item as unknown[]).slice(0, 20)];
    return typeof item === 'bigint' ? String(item) : item;
  };
  const plain = typeof value === 'number' || simple(value) !== value ? simple(value) : undefined;
  const text =
    typeof plain === 'string' || typeof plain === 'number'
      ? String(plain)
      : (JSON.stringify(value, (_, item) => simple(item)) ?? typeof value);
  return text.length > 80 ? `${text.slice(0, 77)}...` : text;
}

const MILLISECOND = 1_000_000n;
const DAY = 86_400_000n * MILLISECOND;
const OUT_OF_RANGE = 'it is out of range';
const NUMBER = /^([+-]?(?:0|[1-9]\d*))(?:\.(\d+))?(?:e([+-]?\d{1,3}))?$/i;
const CLOCK = String.raw`([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:[.,](\d{1,9})0*)?)?`;
const TIME = new RegExp(`^${CLOCK}$`);
const DATE_TIME = new RegExp(
  String.raw`^(\d{4}-\d\d-\d\d)(?:[T ]${CLOCK} ?(Z|UTC|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)?)?$`,
  'i',
);

function integerConverter({ bitWidth, signed }: IntType): (value: unknown) => number | bigint {
  const limit = 2 ** (signed ? bitWidth - 1 : bitWidth);
  const least = signed ? -limit : 0;
  return (value) => {
    const whole = Number.isSafeInteger(value) ? (value as number) : toScaled(value, 0);
    if (whole < least || whole >= limit) throw new Misfit(OUT_OF_RANGE);
    return bitWidth === 64 ? BigInt(whole) : Number(whole);
  };
}

function decimalConverter({ precision, scale }: DecimalType): (value: unknown) => bigint {
  const limit = 10n ** BigInt(precision);
  return (value) => {
    const scaled = toScaled(value, scale);
    if (scaled <= -limit || scaled >= limit) throw new Misfit(OUT_OF_RANGE);
    return scaled;
  };
}

function floatConverter(precision: number, round: boolean): (value: unknown) => number {
  const [half, double] = [precision === Precision.HALF, precision === Precision.DOUBLE];
  return (value) => {
    const number = typeof value === 'number' ? value : toDouble(value, round, round && !double);
    if (double) return number;
    const stored = half ? numberToHalf(number) : Math.fround(number);
    const nearest = half ? halfToNumber(stored) : stored;
    if (nearest !== number && Number.isFinite(number)) {
      if (!Number.isFinite(nearest)) throw new Misfit(OUT_OF_RANGE);
      if (!round) throw new Misfit(`it would become ${nearest}`);
    }
    return stored;
  };
}

/** A long integer is more likely an id than a measurement, so it has its own permission to be rounded. */
function toDouble(value: unknown, roundFractions: boolean, roundIntegers: boolean): number {
  if (typeof value !== 'bigint' && !(value instanceof Digits)) throw new Misfit('it is not a number');
  const text = value instanceof Digits ? value.text : String(value);
  const number = Number(text);
  if (!Number.isFinite(number)) throw new Misfit(OUT_OF_RANGE);
  if (/\.\d*[1-9]|e/i.test(text) ? roundFractions : roundIntegers) return number;
  const [wanted, scale] = parseDecimal(text);
  const [shortest, shortestScale] = parseDecimal(String(number));
  const most = Math.max(scale, shortestScale);
  const readsTheSame = wanted * 10n ** BigInt(most - scale) === shortest * 10n ** BigInt(most - shortestScale);
  const exact = Number.isInteger(number) && scale >= 0 && BigInt(number) * 10n ** BigInt(scale) === wanted;
  if (exact || (readsTheSame && value instanceof Digits)) return number;
  throw new Misfit(`it would become ${Number.isInteger(number) ? BigInt(number) : number}`);
}

/** The value times ten to the `scale`. */
function toScaled(value: unknown, scale: number): bigint {
  if (typeof value === 'bigint' && scale === 0) return value;
  if (typeof value === 'number' && Number.isFinite(value) && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw new Misfit('a float this large has lost digits; give an integer or its digits as text');
  }
  const [digits, digitsScale] = parseDecimal(
    value instanceof Digits
      ? value.text
      : typeof value === 'string' || typeof value === 'number' || typeof value === 'bigint'
        ? String(value)
        : '',
  );
  if (scale >= digitsScale) return digits * 10n ** BigInt(scale - digitsScale);
  const divisor = 10n ** BigInt(digitsScale - scale);
  if (digits % divisor !== 0n) throw new Misfit('digits after the point would be lost');
  return digits / divisor;
}

function parseDecimal(text: string): [digits: bigint, scale: number] {
  const [, whole, fraction = '', exponent = '0'] = (text.length < 1000 && NUMBER.exec(text)) || [];
  if (whole === undefined) throw new Misfit('it is not a plain number');
  return [BigInt(whole + fraction), fraction.length - Number(exponent)];
}

/** Rounds to nearest, ties to even. */
function numberToHalf(number: number): number {
  if (Number.isNaN(number)) return 0x7e00;
  const sign = number < 0 || Object.is(number, -0) ? 0x8000 : 0;
  const size = Math.abs(number);
  if (size >= 65520) return sign | 0x7c00;
  const exponent = Math.max(-14, Math.floor(Math.log2(size)));
  const steps = size / 2 ** (exponent - 10);
  const rounded = steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
  return sign | (((exponent + 14) << 10) + rounded);
}

function toInstant(value: unknown): Instant {
  if (value instanceof Instant) return value;
  if (value instanceof Date && !Number.isNaN(+value)) return new Instant(BigInt(+value) * MILLISECOND, 'utc');
  const match = typeof value === 'string' ? DATE_TIME.exec(value) : null;
  const midnight = new Date(match?.[1] ?? NaN);
  if (!match || midnight.getUTCDate() !== Number(match[1]!.slice(8))) {
    throw new Misfit('give a date or time as ISO 8601 text, such as "2024-05-01" or "2024-05-01T12:00:00Z"');
  }
  const [zone, sign, hours, minutes] = match.slice(6);
  const offset = clockNanos([hours, minutes]) * (sign === '-' ? -1n : 1n);
  const nanos = BigInt(+midnight) * MILLISECOND + clockNanos(match.slice(2)) - offset;
  return new Instant(nanos, zone === undefined ? 'local' : offset === 0n ? 'utc' : 'offset');
}

function toNanos(value: unknown, type: DataType): bigint {
  if (value instanceof Span) return value.nanos;
  const match = typeof value === 'string' ? TIME.exec(value) : null;
  return match ? clockNanos(match.slice(1)) : toScaled(value, 0) * tickOf(type);
}

function clockNanos([hours = '0', minutes = '0', seconds = '0', fraction = '']: (string | undefined)[]): bigint {
  return BigInt((+hours * 3600 + +minutes * 60 + +seconds) * 1e9 + +fraction.padEnd(9, '0'));
}

function ticks(nanos: bigint, type: DataType): number | bigint {
  const tick = tickOf(type);
  if (nanos % tick !== 0n) throw new Misfit('the column is less precise');
  const count = nanos / tick;
  const narrow = 'values' in type && type.values === Int32Array;
  if (BigInt.asIntN(narrow ? 32 : 64, count) !== count) throw new Misfit(OUT_OF_RANGE);
  return narrow ? Number(count) : count;
}

function isUtc(zone: string): boolean {
  return /^(Z|(Etc\/)?(UTC|GMT)|[+-]00:?00)$/i.test(zone);
}

function instantText({ nanos, zone }: Instant): string {
  const fraction = ((nanos % 1_000_000_000n) + 1_000_000_000n) % 1_000_000_000n;
  const iso = new Date(Number((nanos - fraction) / MILLISECOND)).toJSON() as string | null;
  const digits = `.${String(fraction).padStart(9, '0')}`.replace(/\.?0*$/, '');
  return iso === null ? `${nanos}ns` : `${iso.slice(0, -5)}${digits}${zone === 'local' ? '' : 'Z'}`;
}
