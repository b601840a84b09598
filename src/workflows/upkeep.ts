// The second parameter of a workflow is its own, for continue-as-new.
import type { CleanupInput, CleanupResult } from '../contract/cleanup.js';
import type {
  CloneInput,
  CloneResult,
  DetachCloneInput,
  DetachCloneResult,
  ReleaseCloneInput,
  ReleaseCloneResult,
} from '../contract/clone.js';
import type { InspectInput, InspectResult } from '../contract/inspect.js';
import { runJob, type Resume } from './job.js';
import { Progress } from './progress.js';
import { read } from './reads.js';

/** Reports a table's health, and changes nothing. */
export function lanceInspect(input: InspectInput): Promise<InspectResult> {
  new Progress().publish();
  return read('lance.inspect', input, 'Read the metadata');
}

/** Removes old versions, the files that nothing needs, and the staging of dead jobs. */
export function lanceCleanup(input: CleanupInput, resume?: Resume): Promise<CleanupResult> {
  return runJob('cleanup', input, resume);
}

/** Makes a table that shares the files of a version of another, and holds them against its cleanup. */
export function lanceClone(input: CloneInput, resume?: Resume): Promise<CloneResult> {
  return runJob('clone', input, resume);
}

/** Copies what a clone reads from its source, and releases its hold. */
export function lanceDetachClone(input: DetachCloneInput, resume?: Resume): Promise<DetachCloneResult> {
  return runJob('detachClone', input, resume);
}

/** Releases the hold of a clone that no longer reads its source. */
export function lanceReleaseClone(input: ReleaseCloneInput, resume?: Resume): Promise<ReleaseCloneResult> {
  return runJob('releaseClone', input, resume);
}
