import { LanceError } from '../../contract/failures.js';
import type { JobOptions } from '../../contract/values.js';
import type { FragmentSizing, Source } from '../../contract/write.js';
import { enclose } from '../../lance/sql.js';

/** The input of any write. */
export interface WriteSpec extends JobOptions, FragmentSizing {
  mode: 'create' | 'append' | 'overwrite' | 'overwriteWhere';
  /** Missing when users' activities stage the rows. */
  sources?: Source[];
  replaceSchema?: boolean;
  stableRowIds?: boolean;
  predicate?: string;
  validatePredicate?: boolean;
  readVersion?: number;
}

/** Whether the rows, and not the table, say which columns there are. */
export function definesSchema({ mode }: WriteSpec): boolean {
  return mode === 'create' || mode === 'overwrite';
}

export function filterOf({ predicate }: WriteSpec): string | undefined {
  return predicate === undefined ? undefined : enclose(predicate);
}

export function tableExists(uri: string): LanceError {
  return new LanceError('TableExists', `A table exists at ${uri}. Use mode "append" or "overwrite", or another name.`);
}
