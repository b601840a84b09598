import { LanceError } from '../contract/failures.js';
import { FLAGS, type Snapshot } from './snapshot.js';

const UNDERSTOOD_FLAGS = Object.values(FLAGS).reduce((all, flag) => all | flag);
const FILE_VERSIONS = ['2.0', '2.1', '2.2'];

/** Refuses a table that this package could misread or harm. Any version can turn a feature on, so each is checked. */
export function assertSupported(snapshot: Snapshot, uri: string): void {
  const reason = whyFilesUnknown(snapshot) ?? whyUnsupported(snapshot);
  if (reason) throw new LanceError('UnsupportedTable', `${uri} ${reason}`);
}

/** Refuses a version that may need files which this package cannot see in its manifest. */
export function assertFilesKnown(snapshot: Snapshot, uri: string): void {
  const reason = whyFilesUnknown(snapshot);
  if (reason) throw new LanceError('UnsupportedTable', `${uri} ${reason}`);
}

function whyFilesUnknown({ manifest, fragments }: Snapshot): string | undefined {
  const unknown = (manifest.readerFlags | manifest.writerFlags) & ~UNDERSTOOD_FLAGS;
  if (unknown !== 0n) {
    return `uses Lance features that this release does not know (flags 0x${unknown.toString(16)}). Upgrade temporal-lance, or use Lance's own tools.`;
  }
  if (fragments.some((fragment) => fragment.externalRowIds)) return 'keeps its row ids in external files.';
  return undefined;
}

function whyUnsupported({ manifest, fragments, segments }: Snapshot): string | undefined {
  if ((manifest.readerFlags ^ manifest.writerFlags) & (FLAGS.mixedFileVersions | FLAGS.taggedReuse)) {
    return 'has reader and writer flags that contradict each other.';
  }
  if (segments.some(({ name }) => name === '__lance_mem_wal')) {
    return "has a MemWAL, whose state only Lance's own writers can keep. Use those.";
  }
  const format = manifest.dataFormat;
  if (format?.name !== 'lance' || !FILE_VERSIONS.includes(format.version)) {
    return `has data files of format ${format?.version ?? '0.1'}; supported are ${FILE_VERSIONS.join(', ')}. Copy its rows into a new table.`;
  }
  // Lance's next commit repairs such a table, and a commit of ours would hide that it needs to.
  const { library, version = '' } = manifest.writer ?? {};
  const tooOld = library === undefined || (library === 'lance' && /^0\.([0-7]\.|8\.(\d|1[0-4])\b)/.test(version));
  if (tooOld || fragments.some((fragment) => fragment.physicalRows === 0 || fragment.deletions?.count === 0)) {
    return 'lacks row counts that current Lance records. Commit to it once with a current Lance release.';
  }
  return undefined;
}
