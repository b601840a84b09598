import type * as z from 'zod';
import { cloneInput, type CloneResult } from '../../contract/clone.js';
import { LanceError } from '../../contract/failures.js';
import type { TableWithBases } from '../../lance/bases.js';
import { findVersion } from '../../lance/find-version.js';
import type { Naming } from '../../lance/format/paths.js';
import { readReuseSteps } from '../../lance/reuse.js';
import type { Snapshot } from '../../lance/snapshot.js';
import { assertSupported } from '../../lance/support.js';
import { requireLatest, wasReplaced } from '../../lance/versions.js';
import { isUnder } from '../../storage/location.js';
import type { Job } from '../job/job.js';
import { openTable } from '../job/jobs.js';
import type { Operation, Task } from '../job/operation.js';
import { lendersOf } from './copies.js';
import { holdFor, holdsOf, placeHold, releaseHold, type Hold } from './holds.js';
import { firstVersion, ORIGIN_KEY, originOf } from './shallow.js';

type Input = z.output<typeof cloneInput>;

interface State {
  source?: { uri: string; version: number; naming: Naming };
  hold?: Hold;
}

export const clone: Operation<Input, State, Task, never, CloneResult> = {
  input: cloneInput,
  identity: ({ table, version, tag }) => ({ table, version, tag }),
  target: ({ target }) => target,
  createsTable: () => true,
  initialState: () => ({}),

  async plan(job, latest) {
    const { input, resolver, table: target } = job;
    const source = await openTable(resolver, input.table, { fresh: true });
    const { uri } = source.store;
    if (isUnder(target.store.uri, uri) || isUnder(uri, target.store.uri)) {
      throw new LanceError('InvalidInput', `The clone ${target.store.uri} and its source ${uri} must lie apart.`);
    }
    const { snapshot: newest, naming } = await requireLatest(source);
    const snapshot = await findVersion(source, newest, input);
    const { version, manifest } = snapshot;
    assertSupported(snapshot, uri);
    if (manifest.branch !== undefined) throw onBranch(uri, manifest.branch);
    const state = { source: { uri, version, naming } };
    if (latest.version > 0) {
      if (isCloneOf(latest, state.source)) return { state };
      throw targetExists(job);
    }
    if (input.hold && !(await isKept(source, snapshot, newest))) throw notKept('InvalidInput', uri, version);
    const hold = input.hold ? holdFor(input.target, target.store.uri, version) : undefined;
    return { activity: 'cloning', tasks: [], state: { ...state, hold }, pinned: snapshot };
  },

  run: () => Promise.reject(new Error('A clone has no tasks.')),

  async commit(job, { state, pinned }) {
    const [from, hold] = [state.source!, state.hold];
    const source = await openTable(job.resolver, job.input.table, { pinnedUri: from.uri });
    await job.commit('clone', async (latest, imports) => {
      if (isCloneOf(latest, from)) return { receipt: null };
      if (latest.version > 0) {
        if (hold) await releaseHold(source.store, hold);
        throw targetExists(job);
      }
      const change = firstVersion(pinned, from.uri, await readReuseSteps(source, pinned), imports);
      if (hold) await placeHold(source.store, job.input.table, pinned, from.naming, hold).catch(suggestNoHold);
      if (await wasReplaced(source, { snapshot: pinned, naming: from.naming })) {
        if (hold) await releaseHold(source.store, hold);
        throw new LanceError('JobLost', `The source ${from.uri} was dropped or replaced while it was cloned.`);
      }
      // A detach of the source since the plan could not see this hold, and has released the source's own.
      if (hold && !(await isKept(source, pinned))) {
        await releaseHold(source.store, hold);
        throw notKept('Conflict', from.uri, from.version);
      }
      return { change, receipt: null };
    });
    return { state, more: false };
  },

  result: ({ source, hold }) => ({ sourceVersion: source?.version, hold: hold?.name }),
};

/** A hold keeps its own table's files. What a detached clone's earlier versions read elsewhere, nothing keeps. */
async function isKept(source: TableWithBases, chosen: Snapshot, newest?: Snapshot): Promise<boolean> {
  const lenders = lendersOf(chosen);
  if (lenders.length === 0) return true;
  const current = lendersOf(newest ?? (await requireLatest(source)).snapshot);
  return lenders.every((uri) => current.includes(uri)) || (await holdsOf(source, chosen)).length > 0;
}

function notKept(type: 'InvalidInput' | 'Conflict', uri: string, version: number): LanceError {
  return new LanceError(
    type,
    `Version ${version} of ${uri} reads files of another table, whose cleanup may delete them. Clone a later version, or set hold to false and detach the new clone at once.`,
  );
}

function isCloneOf({ manifest }: Snapshot, { uri, version }: { uri: string; version: number }): boolean {
  return manifest.tableMetadata[ORIGIN_KEY] === originOf(uri, version);
}

function targetExists({ table }: Job): LanceError {
  return new LanceError('TableExists', `There is another table at ${table.store.uri}. Drop it, or clone elsewhere.`);
}

function onBranch(uri: string, branch: string): LanceError {
  return new LanceError('UnsupportedTable', `${uri} is on the branch "${branch}". Only the main history is cloned.`);
}

function suggestNoHold(error: unknown): never {
  if (!(error instanceof LanceError) || error.type !== 'PermissionDenied') throw error;
  const remedy = 'A hold is written into the source. Set hold to false to clone a read-only table without one.';
  throw new LanceError('PermissionDenied', `${error.message} ${remedy}`, { cause: error });
}
