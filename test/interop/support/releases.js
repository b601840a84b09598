// The pylance releases that judge our commits. Running this file installs them all into `.tools`.
import { fileURLToPath } from 'node:url';
import { ensurePython } from '../../../scripts/tools.js';

/** The release on the same Lance as our LanceDB. */
export const SAME = '13.0.0';
export const NEWEST = '15.0.0';
export const OLDER = ['0.38.3', '2.0.1', '7.1.0'];

/** The path of a Python that has this release. */
export const ensurePylance = (release = SAME) =>
  release === SAME
    ? ensurePython('pylance', [`pylance==${release}`])
    : ensurePython(`pylance-${release}`, [`pylance==${release}`, 'numpy']);

/** Another writer of Parquet. */
export const ensureDuckDb = () => ensurePython('duckdb', ['duckdb==2.0.1']);

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  for (const release of [SAME, NEWEST, ...OLDER]) await ensurePylance(release);
  await ensureDuckDb();
}
