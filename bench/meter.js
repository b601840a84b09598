// What a side and all its child processes use, from Linux's /proc.
import fs from 'node:fs';

const TICK_MS = 10;
const SAMPLE_MS = 100;

/** Returns a function that ends the measurement. */
export function startMeter(rootPid) {
  const before = new Map(family(rootPid).map((pid) => [pid, usage(pid)]));
  // This resets each process's peak memory to what it holds now.
  for (const pid of before.keys()) attempt(() => fs.writeFileSync(`/proc/${pid}/clear_refs`, '5'));
  const last = new Map();
  let peakBytes = 0;
  const sample = () => {
    const now = family(rootPid)
      .map((pid) => [pid, usage(pid)])
      .filter(([, used]) => used);
    for (const [pid, used] of now) last.set(pid, used);
    peakBytes = Math.max(
      peakBytes,
      now.reduce((total, [, used]) => total + used.peakBytes, 0),
    );
  };
  const timer = setInterval(sample, SAMPLE_MS);
  return () => {
    clearInterval(timer);
    sample();
    const grown = (key) =>
      [...last].reduce((total, [pid, used]) => total + used[key] - (before.get(pid)?.[key] ?? 0), 0);
    return { cpuMs: grown('cpuMs'), writtenBytes: grown('writtenBytes'), peakBytes };
  };
}

function family(pid) {
  const threads = attempt(() => fs.readdirSync(`/proc/${pid}/task`)) ?? [];
  const children = threads.flatMap((thread) => read(`${pid}/task/${thread}/children`)?.match(/\d+/g) ?? []);
  return [pid, ...children.flatMap((child) => family(Number(child)))];
}

function usage(pid) {
  const [stat, status, io] = ['stat', 'status', 'io'].map((file) => read(`${pid}/${file}`));
  if (!stat || !status || !io) return undefined;
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  return {
    cpuMs: (Number(fields[11]) + Number(fields[12])) * TICK_MS,
    peakBytes: Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? 0) * 1024,
    writtenBytes: Number(/^write_bytes: (\d+)/m.exec(io)[1]),
  };
}

function read(path) {
  return attempt(() => fs.readFileSync(`/proc/${path}`, 'utf8'));
}

/** A process may end at any moment. */
function attempt(call) {
  try {
    return call();
  } catch {
    return undefined;
  }
}
