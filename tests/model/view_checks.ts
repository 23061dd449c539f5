// Holds a view to the groups that it should have, and its changes to its rows. Nothing may be writing to its source.
import type { Table } from "../../actors/api/types.ts";
import { FreshetError } from "../../storage/errors.ts";
import { assert } from "../support/assert.ts";
import { checkDense, readFeed, Replica } from "./feed_rules.ts";
import { sorted } from "./query_checks.ts";
import type { Row } from "./rules.ts";
import { type Choose, show } from "./shapes.ts";
import { areStorable, groupIdOf, type Groups, isRowOf, type ViewQuery } from "./views.ts";

/** What a fresh read fails with while a group cannot be stored. */
export const UNSTORABLE_CODES = ["invalid", "too_large"];

const FRESH = { fresh: true };

/** Each gives all the rows of a view. */
const FRESH_READS: Record<string, (view: Table, query: ViewQuery) => Promise<Row[]>> = {
  scan: (view) => Array.fromAsync(view.scan(FRESH)),
  page: async (view) => (await view.page(FRESH)).rows,
  async changes(view, query) {
    const { changes } = await readFeed(view, { ...FRESH, from: "snapshot" });
    return replicaOfView(query).apply(changes).rows;
  },
  async aggregate(view) {
    const groupBy = Object.keys((await view.describe()).definition.columns);
    return await view.aggregate({ ...FRESH, groupBy });
  },
};

export function someFreshRead(choose: Choose): [way: string, read: typeof FRESH_READS[string]] {
  return choose(Object.entries(FRESH_READS));
}

export function replicaOfView(query: ViewQuery): Replica {
  return new Replica((row) => groupIdOf(query, row), (a, b) => show(Object.values(a)) === show(Object.values(b)));
}

export function rowsByGroup(name: string, query: ViewQuery, rows: readonly Row[]): Map<string, Row> {
  const found = new Map(rows.map((row) => [groupIdOf(query, row), row]));
  assert.equal(found.size, rows.length, `the view ${name} has a group twice`);
  return found;
}

/** A group that cannot be stored may have any row, or none. */
export function checkGroups(name: string, query: ViewQuery, groups: Groups, rows: readonly Row[]): void {
  const found = rowsByGroup(name, query, rows);
  for (const id of new Set([...groups.keys(), ...found.keys()])) {
    const [group, row] = [groups.get(id), found.get(id)];
    if (group?.isStorable === false || isRowOf(group, row)) continue;
    assert.fail(`the view ${name} is not its query: it has ${show(row)} for ${show(group?.row)}`);
  }
}

/** Reads the view fresh, which must fail just if some group cannot be stored. Returns its rows. */
export async function checkView(
  view: Table,
  query: ViewQuery,
  groups: Groups,
  read = FRESH_READS.scan,
): Promise<Row[]> {
  const isStuck = !areStorable(groups);
  const outcome = await read(view, query).catch((error) => {
    if (isStuck && error instanceof FreshetError && UNSTORABLE_CODES.includes(error.code)) return undefined;
    throw error;
  });
  assert.equal(outcome === undefined, isStuck, `the view ${view.name} cannot store a group, and was read fresh`);
  const rows = outcome ?? await Array.fromAsync(view.scan());
  checkGroups(view.name, query, groups, rows);
  const { error, lag } = (await view.describe()).view;
  assert.equal(error !== undefined, isStuck, `the view ${view.name} has the error ${error}`);
  assert.deepEqual(lag, { changes: 0, ms: 0 }, `the view ${view.name} is level, and lags`);
  return rows;
}

/** All its changes add up to its rows, and each changes something. */
export async function checkViewFeed(view: Table, query: ViewQuery, rows: readonly Row[]): Promise<void> {
  const { changes } = await readFeed(view, { from: "earliest" });
  checkDense(changes, true);
  for (const { before, after } of changes) {
    assert.notDeepEqual(before, after, `the view ${view.name} has a change that changes nothing: ${show(after)}`);
  }
  const replayed = replicaOfView(query).apply(changes).rows;
  assert.deepEqual(sorted(replayed), sorted(rows), `the changes of the view ${view.name} are not its rows`);
}
