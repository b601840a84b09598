import * as z from 'zod';
import { cronProblem } from './cron.js';
import { maintainTargets } from './maintain.js';
import { duration } from './values.js';

const schedule = z
  .strictObject({
    /** When to run, such as `0 3 * * *`. Excludes `every`. */
    cron: z
      .string()
      .refine((cron) => !cronProblem(cron), { error: ({ input }) => cronProblem(input as string) })
      .optional(),
    /** The time between runs, such as `15m`. Excludes `cron`. */
    every: duration.pipe(z.number().min(1000, 'must be at least "1s"')).optional(),
    /** The IANA time zone of `cron`. */
    timezone: z.string().refine(isTimeZone, 'expected a time zone such as "Europe/Paris"').default('UTC'),
    /** The longest random delay of a run. Defaults to 30 s, or a tenth of `every` if that is less. */
    jitter: duration.optional(),
    /** How late a run may start after an outage of the server. Older ones are dropped. */
    catchupWindow: duration.pipe(z.number().min(10_000, 'must be at least "10s"')).prefault('10m'),
    ...maintainTargets,
  })
  .refine(({ cron, every }) => (cron === undefined) !== (every === undefined), 'give either `cron` or `every`')
  .refine(({ tables, under }) => tables?.length || under?.length, 'give `tables` or `under`');
export type ScheduleConfig = z.input<typeof schedule>;
export type ResolvedSchedule = z.output<typeof schedule>;

export const schedules = z.record(z.string().regex(/^[\w.-]{1,100}$/), schedule, {
  error: ({ code }) => (code === 'invalid_key' ? 'a name has up to 100 letters, digits, "_", "." or "-"' : undefined),
});

function isTimeZone(timeZone: string): boolean {
  try {
    new Intl.DateTimeFormat('en', { timeZone });
    return true;
  } catch {
    return false;
  }
}
