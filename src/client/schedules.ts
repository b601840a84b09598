import { isDeepStrictEqual } from 'node:util';
import { ScheduleNotFoundError, type Client, type ScheduleDescription } from '@temporalio/client';
import { lanceConfig } from '../contract/config.js';
import { LanceError } from '../contract/failures.js';
import type { MaintainInput } from '../contract/maintain.js';
import { WORKFLOW_TYPES } from '../contract/names.js';
import type { ResolvedSchedule, ScheduleConfig } from '../contract/schedules.js';
import { parseInput } from '../contract/values.js';
import { withFailures } from './failures.js';
import type { Labeller, Labels } from './labels.js';

/** A schedule's settings, with defaults filled in and durations in milliseconds. */
export interface ScheduleSettings extends Pick<MaintainInput, 'tables' | 'under' | 'policy'> {
  cron?: string;
  every?: number;
  timezone: string;
  jitter: number;
  catchupWindow: number;
  overlap: string;
  taskQueue: string;
}

export interface ScheduleChange {
  name: string;
  action: 'created' | 'updated' | 'removed' | 'unchanged';
  /** The settings that an update changed. */
  differences: { key: string; from: unknown; to: unknown }[];
}

export interface ScheduleStatus extends ScheduleSettings {
  name: string;
  /** The id of the Temporal Schedule. */
  id: string;
  paused: boolean;
  nextRunAt?: Date;
  lastRun?: { jobId: string; startedAt: Date };
}

export interface ApplyOptions {
  /** Only report the differences. */
  dryRun?: boolean;
}

/** The memo key that marks a Temporal Schedule as this package's. Its value is the task queue. */
const OWNER_MEMO = 'lanceTaskQueue';
const DEFAULT_JITTER_MS = 30_000;

/** The maintenance schedules of one task queue. Any other schedule in the namespace is never touched. */
export class LanceSchedules {
  constructor(
    private readonly client: Client,
    private readonly taskQueue: string,
    private readonly labeller: Labeller,
  ) {}

  /** Creates, updates and removes schedules until they match `schedules`. A paused schedule stays paused. */
  apply(schedules: Record<string, ScheduleConfig>, { dryRun = false }: ApplyOptions = {}): Promise<ScheduleChange[]> {
    return withFailures(async () => {
      if (!schedules) throw new LanceError('InvalidInput', 'Give the schedules to apply. {} removes them all.');
      const wanted = new Map(
        Object.entries(parseInput(lanceConfig, { schedules }, 'config').schedules).map(([name, schedule]) => [
          name,
          this.settingsFor(schedule, schedules[name]?.policy),
        ]),
      );
      const changes: ScheduleChange[] = [];
      for (const [name, settings] of wanted) changes.push(await this.compare(name, settings));
      for (const { name } of await this.list()) {
        if (!wanted.has(name)) changes.push({ name, action: 'removed', differences: [] });
      }
      for (const { name, action } of dryRun ? [] : changes) {
        if (action === 'removed') await this.handle(name).delete();
        else if (action !== 'unchanged') await this.save(name, wanted.get(name)!, action);
      }
      return changes;
    });
  }

  /** The server's list can lag by a moment behind a schedule's creation. */
  list(): Promise<ScheduleStatus[]> {
    return withFailures(async () => {
      const statuses: ScheduleStatus[] = [];
      for await (const summary of this.client.schedule.list()) {
        if (!this.owns(summary)) continue;
        const name = summary.scheduleId.slice(this.idOf('').length);
        const description = await this.describe(name);
        if (description) statuses.push(statusOf(name, description));
      }
      return statuses.sort((a, b) => a.name.localeCompare(b.name));
    });
  }

  /** Starts a run now, even if the schedule is paused, unless its last run is still going. */
  run(name: string): Promise<void> {
    return withFailures(async () => (await this.existing(name)).trigger('SKIP'));
  }

  pause(name: string): Promise<void> {
    return withFailures(async () => (await this.existing(name)).pause('Paused through temporal-lance'));
  }

  resume(name: string): Promise<void> {
    return withFailures(async () => (await this.existing(name)).unpause('Resumed through temporal-lance'));
  }

  /** The policy stays as it was written, so that its defaults are the worker's. */
  private settingsFor(schedule: ResolvedSchedule, policy: ScheduleConfig['policy']): ScheduleSettings {
    const jitter = schedule.jitter ?? Math.min(DEFAULT_JITTER_MS, Math.floor((schedule.every ?? Infinity) / 10));
    return { ...schedule, cron: schedule.cron?.trim(), jitter, policy, overlap: 'SKIP', taskQueue: this.taskQueue };
  }

  private async compare(name: string, wanted: ScheduleSettings): Promise<ScheduleChange> {
    const description = await this.describe(name);
    if (!description) return { name, action: 'created', differences: [] };
    if (!this.owns(description)) {
      const problem = `the schedule "${this.idOf(name)}" exists and was not made for this task queue by temporal-lance`;
      throw new LanceError('InvalidInput', `Invalid schedules.${name}: ${problem}. Choose another name.`);
    }
    const current = settingsOf(description);
    const stored = JSON.parse(JSON.stringify(wanted)) as ScheduleSettings;
    const differences = (Object.keys(current) as (keyof ScheduleSettings)[])
      .map((key) => ({ key, from: current[key], to: stored[key] }))
      .filter(({ from, to }) => !isDeepStrictEqual(from, to));
    return { name, action: differences.length > 0 ? 'updated' : 'unchanged', differences };
  }

  private async save(name: string, settings: ScheduleSettings, action: 'created' | 'updated'): Promise<void> {
    const scheduleId = this.idOf(name);
    const memo = { [OWNER_MEMO]: this.taskQueue };
    try {
      await this.labeller.labelled('maintain', settings, async (labels) => {
        const options = optionsOf(name, settings, labels);
        if (action === 'created') await this.client.schedule.create({ ...options, scheduleId, memo });
        else await this.handle(name).update(({ state }) => ({ ...options, state }));
      });
    } catch (error) {
      // The SDK turns the server's refusal of a schedule's times into a TypeError.
      if (!(error instanceof TypeError)) throw error;
      throw new LanceError(
        'InvalidInput',
        `Invalid schedules.${name}.${settings.cron ? 'cron' : 'every'}: ${error.message}`,
      );
    }
  }

  private async existing(name: string) {
    const description = await this.describe(name);
    if (description && this.owns(description)) return this.handle(name);
    const remedy = 'Add it to the config and run `temporal-lance schedule apply`.';
    throw new LanceError('InvalidInput', `The task queue "${this.taskQueue}" has no schedule "${name}". ${remedy}`);
  }

  private async describe(name: string): Promise<ScheduleDescription | undefined> {
    try {
      return await this.handle(name).describe();
    } catch (error) {
      if (error instanceof ScheduleNotFoundError) return undefined;
      throw error;
    }
  }

  private owns({ memo }: { memo?: Record<string, unknown> }): boolean {
    return memo?.[OWNER_MEMO] === this.taskQueue;
  }

  private handle(name: string) {
    return this.client.schedule.getHandle(this.idOf(name));
  }

  private idOf(name: string): string {
    return `${this.taskQueue}-${name}`;
  }
}

function optionsOf(name: string, settings: ScheduleSettings, labels: Labels) {
  const { cron, every, timezone, jitter, catchupWindow, taskQueue, tables, under, policy } = settings;
  // The server turns a cron expression into a calendar, and keeps only the comment as it was written.
  const times = cron ? { cronExpressions: [`${cron} # ${cron}`] } : { intervals: [{ every: every! }] };
  return {
    spec: { ...times, timezone, jitter },
    policies: { overlap: 'SKIP' as const, catchupWindow },
    action: {
      ...labels,
      type: 'startWorkflow' as const,
      workflowType: WORKFLOW_TYPES.maintain,
      workflowId: `${taskQueue}-maintain-${name}`,
      taskQueue,
      args: [{ tables, under, policy }],
    },
  };
}

/** Read from what the server acts on, so that an edit made elsewhere shows as a difference. */
function settingsOf({ spec, policies, action }: ScheduleDescription): ScheduleSettings {
  const { tables, under, policy } = (action.args?.[0] ?? {}) as MaintainInput;
  return {
    cron: spec.calendars?.map(({ comment }) => comment || 'a calendar').join('; ') || undefined,
    every: spec.intervals?.[0]?.every,
    timezone: spec.timezone || 'UTC',
    jitter: spec.jitter ?? 0,
    catchupWindow: policies.catchupWindow,
    overlap: policies.overlap ?? 'SKIP',
    taskQueue: action.taskQueue,
    tables,
    under,
    policy,
  };
}

function statusOf(name: string, description: ScheduleDescription): ScheduleStatus {
  const { scheduleId: id, state, info } = description;
  const last = info.recentActions.at(-1);
  return {
    name,
    id,
    ...settingsOf(description),
    paused: state.paused,
    nextRunAt: state.paused ? undefined : info.nextActionTimes[0],
    lastRun: last && { jobId: last.action.workflow.workflowId, startedAt: last.takenAt },
  };
}
