import type * as z from 'zod';
import type { compactInput, CompactResult } from '../../contract/compact.js';
import type { JobResult } from '../../contract/values.js';
import type { Swap } from '../indices/swap.js';
import type { SegmentTask } from '../indices/tasks.js';
import type { RewriteTask } from './rewrite.js';

export type CompactInput = z.output<typeof compactInput>;
export type CompactTask = RewriteTask | SegmentTask;

export interface CompactState {
  /** The job leaves fragments from this id on to the next run, so that it ends beside an appender. */
  firstForeignId?: number;
  /** What the job made itself. These may be merged further. */
  outputIds: number[];
  /** The groups that failed for good. */
  failures: { label: string; fragmentIds: number[]; message: string }[];
  /** Set in a round that builds segments instead of rewriting. */
  swaps?: Swap[];
  /** Full-text segments that lost some of their fragments, whose rows still count in their statistics. */
  toHeal: string[];
  /** Set once a segment's files have turned out not to be remappable. */
  neverRemap?: boolean;
  /** Whether the round holds the last of the planned groups. */
  lastStage: boolean;
  setbacks: number;
  counts: Omit<CompactResult, keyof JobResult>;
}
