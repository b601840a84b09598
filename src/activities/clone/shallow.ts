import { create } from '@bufbuild/protobuf';
import type { Change } from '../../lance/commit/commit.js';
import type { Imports } from '../../lance/commit/imports.js';
import { encodeFragment } from '../../lance/format/fragment.js';
import { BasePathSchema, type ReuseHistory_Step } from '../../lance/format/lance_pb.js';
import { REUSE_INDEX, reuseEntry } from '../../lance/reuse.js';
import { versionStamp } from '../../lance/row-ids.js';
import { FLAGS, type Snapshot } from '../../lance/snapshot.js';
import { basedOn } from '../../lance/view.js';

/** The key in a clone's table metadata that says what it was made from. */
export const ORIGIN_KEY = 'temporal-lance.cloned-from';

export function originOf(uri: string, version: number): string {
  return JSON.stringify({ uri, version });
}

/** A version as another table has to list it, when the version's own table lies at `uri`. */
export function seenFrom(snapshot: Snapshot, uri: string): Snapshot {
  const { manifest, fragments, segments } = snapshot;
  // Existing bases keep their ids, because external blobs refer to them from inside data files.
  const id = Math.max(0, ...manifest.bases.map((base) => base.id + 1));
  return snapshot.with({
    manifest: {
      bases: [...manifest.bases, create(BasePathSchema, { id, isTableRoot: true, uri })],
      readerFlags: manifest.readerFlags | FLAGS.bases,
      writerFlags: manifest.writerFlags | FLAGS.bases,
    },
    fragments: fragments.map((fragment) => basedOn(fragment, id)),
    segments: segments.map((segment) => ({ ...segment, baseId: segment.baseId ?? id })),
  });
}

/**
 * The first version of a clone. It is version 1, so that it races with any other creation of the table for one name.
 * The source's version numbers mean nothing in that history: rows date from version 1, and every index segment
 * predates the recorded compactions, which keeps those for as long as a segment may need them.
 */
export function firstVersion(source: Snapshot, uri: string, reuseSteps: ReuseHistory_Step[], imports: Imports): Change {
  const seen = seenFrom(source, uri);
  const fragments = seen.fragments.map((fragment) => {
    if (!source.stableRowIds) return fragment;
    const stamp = versionStamp(fragment, 1);
    return { ...fragment, createdAt: stamp, updatedAt: stamp };
  });
  const steps = reuseSteps.map((step) => ({ ...step, tableVersion: 1n }));
  const segments = seen.segments.map((segment) =>
    segment.name === REUSE_INDEX ? reuseEntry(steps, 1, imports.file) : { ...segment, tableVersion: 0n },
  );
  const { fields, schemaMetadata } = source.manifest;
  const tableMetadata = { ...source.manifest.tableMetadata, [ORIGIN_KEY]: originOf(uri, source.version) };
  return {
    next: seen.with({ manifest: { tableMetadata }, fragments, segments }),
    operation: { case: 'overwrite', value: { added: fragments.map(encodeFragment), fields, schemaMetadata } },
  };
}
