// What a merge of columns carries from round to round.
import type * as z from 'zod';
import type { MergeColumnsResult, mergeColumnsInput } from '../../contract/columns.js';
import type { JobResult } from '../../contract/values.js';
import type { Staged } from '../../lance/staged.js';
import type { ReadySwap, Swap } from '../indices/swap.js';
import type { Job } from '../job/job.js';
import type { SavedBatches } from './function.js';
import type { Join } from './join.js';
import type { Target } from './target.js';

export type MergeJob = Job<z.output<typeof mergeColumnsInput>>;
export type Counts = Omit<MergeColumnsResult, keyof JobResult>;

export interface State {
  /** Missing until the columns are known. */
  target?: Target;
  join?: Join;
  /** Of the function. */
  call?: { inputs: string[]; batchRows: number };
  /** By fragment id. */
  work: Record<number, Work>;
  /** The last version for which all fragments were taken up, and how many times that was done. */
  takenUp: { version: number; nextFragmentId: number; times: number };
  /** The last try at a commit found indices that need new segments first. */
  wantsSegments?: boolean;
  swaps: (Swap | ReadySwap)[];
  setbacks: number;
  counts?: Counts;
}

/** How far a fragment has come. Only a function goes through `selected` and `saved`. */
export interface Work {
  /** The record of the fragment that the work is known to fit, in base64. */
  basis: string;
  /** The offsets of the rows to fill, as a bitmap in base64. */
  selected?: string;
  saved?: SavedBatches[];
  written?: Written;
}

/** Without `file`, no row of the fragment gets a value. */
export interface Written {
  file?: Staged;
  rows: number;
}
