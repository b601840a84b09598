// Turns results into a Markdown table and a chart.
import { INTERFACES, OURS } from './sides.js';

const seconds = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toPrecision(3)} s`);
const megabytes = (bytes) => `${Math.round(bytes / 2 ** 20).toLocaleString('en')} MB`;

export const HEADER = [
  '| Work | Table | Side | Runs | Wall | Ratio | CPU | Peak memory | Written | Notes |',
  '| --- | --- | --- | --: | --: | --: | --: | --: | --: | --- |',
].join('\n');

/** The ratio is a side's wall time over the first side's. */
export function toRows({ title, table, place, sides }) {
  const where = place === 'disk' ? table : `${table}, MinIO`;
  const rows = sides.map(({ side, runs, wallMs, cpuMs, peakBytes, writtenBytes, queryMs, recall, note, error }, at) => {
    const queries =
      queryMs &&
      Object.entries(queryMs)
        .map(([kind, ms]) => `${kind} ${ms.toFixed(1)} ms`)
        .join(', ');
    const notes = [note, queries, recall !== undefined && `recall ${recall.toFixed(3)}`].filter(Boolean).join('; ');
    const ratio = at === 0 ? '' : `${(wallMs / sides[0].wallMs).toFixed(2)}x`;
    const written = place === 'disk' && !error ? megabytes(writtenBytes) : '';
    const cells = error
      ? ['', '', '', '', '', '', `fails: ${error}`]
      : [runs, seconds(wallMs), ratio, seconds(cpuMs), megabytes(peakBytes), written, notes];
    return `| ${[at === 0 ? title : '', at === 0 ? where : '', side, ...cells].join(' | ')} |`;
  });
  return rows.join('\n');
}

/** One bar a peer: its wall time over ours, on a log scale. */
export function toChart(results) {
  const [width, left, row] = [760, 330, 17];
  const x = (ratio) => left + ((Math.log2(Math.min(Math.max(ratio, 0.25), 32)) + 2) / 7) * (width - left - 50);
  const text = (atX, y, label, style = '') => `<text x="${atX}" y="${y}" ${style}>${label}</text>`;
  const parts = [];
  let y = 44;
  for (const { title, sides } of results.filter(({ sides }) => sides[0].side === OURS && sides.length > 1)) {
    parts.push(text(8, y + 12, title, 'font-weight="bold"'));
    const peers = sides.filter(({ error, side }) => !error && ![OURS, ...INTERFACES, 'copy'].includes(side));
    for (const { side, wallMs } of peers) {
      const ratio = wallMs / sides[0].wallMs;
      const [from, to] = [x(1), x(ratio)].sort((a, b) => a - b);
      parts.push(
        text(left - 6, y + 12, side, 'text-anchor="end"'),
        `<rect x="${from}" y="${y + 2}" width="${to - from}" height="${row - 4}" fill="${ratio < 1 ? '#c2542d' : '#2f6f9f'}"/>`,
        text(to + 4, y + 12, `${ratio.toFixed(1)}x`),
      );
      y += row;
    }
    y += 9;
  }
  const grid = [0.25, 0.5, 1, 2, 4, 8, 16, 32].map(
    (ratio) =>
      `<path d="M${x(ratio)} 42V${y}" stroke="${ratio === 1 ? '#333' : '#ddd'}"/>${text(x(ratio), 37, `${ratio}x`, 'text-anchor="middle"')}`,
  );
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${y + 4}" font-family="sans-serif" font-size="12">`,
    '<rect width="100%" height="100%" fill="white"/>',
    text(8, 17, "A peer's wall time over temporal-lance's. Right of 1x, temporal-lance is faster.", 'font-size="14"'),
    ...grid,
    ...parts,
    '</svg>\n',
  ].join('\n');
}
