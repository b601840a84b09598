import * as z from 'zod';
import { maintainPolicy, type PlannedStep } from './maintain.js';
import { tableRef } from './values.js';

export const inspectInput = z.strictObject({
  table: tableRef,
  /** The policy by which `reclaimable` and `maintenance` are judged. */
  policy: maintainPolicy.optional(),
});
export type InspectInput = z.input<typeof inspectInput>;

export interface InspectResult {
  uri: string;
  version: number;
  rows: number;
  /** Of the live rows, without indices. */
  bytes: number;
  deletedRows: number;
  /** Of all stored rows, from 0 to 1. */
  deletedShare: number;
  fragments: number;
  /** Fragments by their live rows, in powers of ten: each entry counts those above the one before it. */
  histogram: { upToRows: number; fragments: number; bytes: number }[];
  indices: IndexHealth[];
  versions: { count: number; oldest: number; tags: number; branches: number };
  /** The first 100 clones that hold files of this table. */
  clones: { uri: string; version: number }[];
  /** What a cleanup would remove, or why it would refuse the table. */
  reclaimable: { versions: number; files: number; bytes: number; refusal?: string };
  /** Staging of running jobs, and what dead ones left. */
  staging: { runningJobs: number; leftoverJobs: number; leftoverBytes: number };
  /** What `maintain` would do, and why. */
  maintenance: Pick<PlannedStep, 'operation' | 'reason'>[];
}

export interface IndexHealth {
  name: string;
  /** As in `createIndex`, or `unknown`. */
  type: string;
  columns: string[];
  segments: number;
  indexedRows: number;
  unindexedRows: number;
  /** The share of the rows that it covers, from 0 to 1. */
  coverage: number;
  bytes: number;
}

export interface InspectActivities {
  'lance.inspect'(input: unknown): Promise<InspectResult>;
}
