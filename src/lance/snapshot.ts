import { create } from '@bufbuild/protobuf';
import { ManifestSchema, type Field, type Fragment, type Manifest, type Segment } from './format/lance_pb.js';

/** Bits of a manifest's reader and writer flags. */
export const FLAGS = {
  deletions: 1n << 0n,
  stableRowIds: 1n << 1n,
  oldV2Marker: 1n << 2n,
  config: 1n << 3n,
  bases: 1n << 4n,
  noTransactionFile: 1n << 5n,
  coveringIndices: 1n << 7n,
  mixedFileVersions: 1n << 8n,
  taggedReuse: 1n << 10n,
} as const;

/** One version of a table, decoded. It is never changed in place. */
export class Snapshot {
  #fragmentsById: Map<number, Fragment> | undefined;

  /**
   * @param manifest Its own `fragments` list is empty.
   * @param segments Every entry of the index section, Lance's own included.
   */
  constructor(
    readonly manifest: Manifest,
    readonly fragments: readonly Fragment[],
    readonly segments: Segment[],
  ) {}

  get version(): number {
    return Number(this.manifest.version);
  }

  get fragmentsById(): ReadonlyMap<number, Fragment> {
    return (this.#fragmentsById ??= new Map(this.fragments.map((fragment) => [fragment.id, fragment])));
  }

  /** The lowest id that no fragment has had and nobody has reserved. */
  get nextFragmentId(): number {
    return Math.max(this.manifest.maxFragmentId ?? -1, this.fragments.at(-1)?.id ?? -1) + 1;
  }

  /** When the version was committed, by its writer's clock. */
  get madeMs(): number {
    const { timestamp } = this.manifest;
    return Number(timestamp?.seconds ?? 0) * 1000 + Math.floor((timestamp?.nanos ?? 0) / 1e6);
  }

  get stableRowIds(): boolean {
    return this.hasFlag(FLAGS.stableRowIds);
  }

  hasFlag(flag: bigint): boolean {
    return ((this.manifest.readerFlags | this.manifest.writerFlags) & flag) !== 0n;
  }

  /** The fragments with these ids that this version has. */
  pick(ids: Iterable<number>): Fragment[] {
    return [...ids].flatMap((id) => this.fragmentsById.get(id) ?? []);
  }

  field(id: number): Field | undefined {
    return this.manifest.fields.find((field) => field.id === id);
  }

  with(changes: { manifest?: Partial<Manifest>; fragments?: readonly Fragment[]; segments?: Segment[] }): Snapshot {
    const { manifest, fragments = this.fragments, segments = this.segments } = changes;
    return new Snapshot({ ...this.manifest, ...manifest }, fragments, segments);
  }
}

/** Version 0: what a table is before it is created. */
export const NO_TABLE = new Snapshot(create(ManifestSchema), [], []);
