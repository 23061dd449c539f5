// Holds a filtered feed to the plain one and to the model's rows, and a watch to the scan.
import type { Change, Table } from "../../actors/api/types.ts";
import { assert, failure } from "../support/assert.ts";
import { filtered, readFeed, Replica } from "./feed_rules.ts";
import type { ModelTable } from "./model_table.ts";
import { meets, type Query } from "./queries.ts";
import { sorted } from "./query_checks.ts";
import type { Row } from "./rules.ts";
import { keyOf, show } from "./shapes.ts";

/** A watch that misses a change would wait for ever. */
const WATCH_MS_MAX = 10_000;
const WATCHED_ROWS_MAX = 10_000;

function replicaFor({ definition }: ModelTable): Replica {
  let appended = 0;
  return new Replica(definition.primaryKey ? keyOf : () => String(appended++));
}

/** Returns the filtered changes. `meanwhile` runs after the first page of a feed that opens with a snapshot. */
export async function checkFilteredFeed(
  table: Table,
  model: ModelTable,
  { where, limit }: { where: Row; limit: number },
  meanwhile: () => Promise<void>,
): Promise<Change[]> {
  const { changelog, primaryKey } = model.definition;
  if (changelog === "wal" && Object.keys(where).some((name) => !primaryKey!.includes(name))) {
    await failure("invalid", () => readFeed(table, { where }));
    return [];
  }
  const matches = (row: Row): boolean => meets(model.definition, row, where);
  const rows = (replica: Replica): string[] => sorted(replica.rows);
  const replica = replicaFor(model);
  let from: string | undefined;
  for await (const page of table.changes({ where, limit })) {
    assert.ok(page.changes.length <= limit, "a filtered page is past its limit");
    replica.apply(page.changes);
    from = page.cursor;
    break;
  }
  await meanwhile();
  replica.apply((await readFeed(table, { from, where, limit })).changes);
  const expected = sorted(model.storedRows().filter(matches));
  assert.deepEqual(rows(replica), expected, `a snapshot of ${show(where)} and its changes are not the matching rows`);

  const { changes } = await readFeed(table, { from: "earliest", where, limit });
  // It may leave out a reset only where the replica has no row for it to take.
  const ids = new Set(changes.map(({ id }) => id));
  const owed = (await readFeed(table, { from: "earliest" })).changes.flatMap((change) =>
    filtered(change, matches) ?? []
  );
  assert.deepEqual(
    changes,
    owed.filter(({ op, id }) => op !== "reset" || ids.has(id)),
    `${show(where)} has other changes`,
  );
  assert.deepEqual(rows(replicaFor(model).apply(changes)), expected, `${show(where)} lacks a reset`);
  return changes;
}

/** The watch must give the scan's rows at once, and after each step that alters them. Returns how many it gave. */
export async function checkWatch(
  table: Table,
  model: ModelTable,
  query: Query & { limit?: number; columns?: string[] },
  steps: readonly (() => Promise<void>)[],
): Promise<number> {
  const stop = new AbortController();
  const results = table.watch({ ...query, signal: stop.signal })[Symbol.asyncIterator]();
  const shown: string[] = [];
  try {
    for (const step of [undefined, ...steps]) {
      await step?.();
      const rows = await Array.fromAsync(table.scan({ ...query, limit: query.limit ?? WATCHED_ROWS_MAX }));
      const matching = model.rows().filter((row) => meets(model.definition, row, query.where));
      assert.equal(rows.length, Math.min(matching.length, query.limit ?? Infinity));
      if (show(rows) === shown.at(-1)) continue;
      const timer = setTimeout(() => stop.abort(), WATCH_MS_MAX);
      const { value } = await results.next().finally(() => clearTimeout(timer));
      assert.deepEqual(value, rows, `a watch of ${show(query)} is not its scan`);
      shown.push(show(rows));
    }
  } finally {
    stop.abort();
    await results.return!();
  }
  return shown.length;
}
