// Replays acknowledged operations on rows in memory, in the order of the versions that they claim.

export interface Row {
  id: number;
  day: number;
  val: number;
  text: string;
  extra?: number | null;
  /** New whenever the row is written. */
  identity?: symbol;
}

export interface State {
  rows: Row[];
  hasExtra: boolean;
  version: number;
  previous?: State;
}

/**
 * What an operation makes of `now`, having chosen its rows in `seen`; `undefined` if that would lose another's update.
 * Ours are serializable, so they always see `now`. Lance's own writers may see any version since they began.
 */
export type Effect = (now: State, seen: State) => Pick<State, 'rows' | 'hasExtra'> | undefined;

export interface Claim {
  name: string;
  effect: Effect;
  native: boolean;
  /** No earlier version was the latest while it ran. */
  since: number;
  /** The version that it reported. Missing if it said that it cannot tell, so that it may have made any, once. */
  version?: number;
  /** It reported that there was nothing to change. */
  idle?: boolean;
}

/** Removes the rows that match, and adds what `replace` makes of them. */
export function replacing(matches: (row: Row) => boolean, replace: (gone: Row[]) => Row[] = () => []): Effect {
  return (now, seen) => {
    const gone = new Set(seen.rows.filter(matches).map(({ identity }) => identity));
    const present = now.rows.filter(({ identity }) => gone.has(identity));
    if (present.length < gone.size) return undefined;
    const added = replace(present).map((row) => ({ ...row, identity: Symbol() }));
    return { ...now, rows: [...now.rows.filter(({ identity }) => !gone.has(identity)), ...added] };
  };
}

export function textOf({ rows, hasExtra }: Pick<State, 'rows' | 'hasExtra'>): string {
  const line = ({ id, day, val, text, extra }: Row) => [id, day, val, text, hasExtra ? (extra ?? 'null') : '-'].join();
  return rows.map(line).sort().join('\n');
}

/**
 * Why the versions after `first` are no serial replay of the claims; `undefined` if they are one.
 *
 * @param observed The rows of each version as text. A version that cleanup took unread is judged by those after it.
 */
export function replay(first: State, claims: Claim[], observed: Map<number, string>): string | undefined {
  const last = Math.max(...observed.keys());
  const beyond = claims.find(({ version }) => version > last);
  if (beyond) return `${beyond.name} claims version ${beyond.version}, and the table ends at ${last}`;
  let paths = [{ state: first, open: claims.filter(({ version }) => version === undefined) }];
  for (let version = first.version + 1; version <= last; version++) {
    const claimants = claims.filter((claim) => claim.version === version && !claim.idle);
    const possible = paths.flatMap(({ state, open }) =>
      [undefined, ...claimants, ...open].flatMap((maker) => {
        if (!claimants.every((other) => other === maker || (other.native && couldIdle(other, state)))) return [];
        return (maker ? outcomes(maker, state) : [state]).map((next) => ({
          state: { ...next, version, previous: state },
          open: open.filter((each) => each !== maker),
        }));
      }),
    );
    const distinct = new Map(possible.map((path) => [`${path.open.length} ${textOf(path.state)}`, path]));
    paths = [...distinct.values()].filter(({ state }) => textOf(state) === (observed.get(version) ?? textOf(state)));
    if (paths.length > 0) continue;
    const by = claimants.map(({ name }) => name).join(' and ') || 'no operation that changes rows';
    const expected = possible.length > 0 ? textOf(possible.at(-1).state) : '';
    return `version ${version}, claimed by ${by}, ${differenceOf(expected, observed.get(version) ?? '')}`;
  }
  const lost = claims.find((claim) => claim.idle && !paths.some(({ state }) => couldIdle(claim, state)));
  return lost && `${lost.name} changed nothing, and had rows to change in every version since ${lost.since}`;
}

export function statesSince(state: State, version: number): State[] {
  return state && state.version >= version ? [state, ...statesSince(state.previous, version)] : [];
}

function outcomes({ effect, native, since }: Claim, now: State) {
  return (native ? statesSince(now, since) : [now]).flatMap((seen) => effect(now, seen) ?? []);
}

/** A writer that finds nothing to do may report the version that it saw, which another made. */
function couldIdle({ effect, since }: Claim, state: State): boolean {
  return statesSince(state, since).some((seen) => textOf(effect(seen, seen) ?? seen) === textOf(seen));
}

function differenceOf(expected: string, actual: string): string {
  const [missing, surplus] = [expected.split('\n'), []];
  for (const line of actual.split('\n')) {
    if (missing.includes(line)) missing.splice(missing.indexOf(line), 1);
    else surplus.push(line);
  }
  return `lacks [${missing.slice(0, 5).join('; ')}] and has in excess [${surplus.slice(0, 5).join('; ')}]`;
}
