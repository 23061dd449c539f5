// Joins the tables' feeds into one history. A KV commit has the same versionstamp in the feed of each table.
import type { Change } from "../../../actors/api/types.ts";
import { changeCount, decodeFeedCommit } from "../../../actors/wal/feed_item.ts";
import { checkDense, readFeed } from "../../model/feed_rules.ts";
import type { Row } from "../../model/rules.ts";
import { keyOf } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import type { Cluster } from "../cluster.ts";

/** One KV commit. */
export interface Landing {
  /** By the key's name, in order. */
  readonly changes: Map<string, Change[]>;
  /** The names of the keys that it dropped start with one of these. */
  readonly resets: string[];
}

/** A log's rows count as keys, each of which is written once. */
export function nameOf(table: string, row: Row): string {
  return `${table}/${table === "log" ? row.tag : keyOf(row)}`;
}

/** The table's changes, each with the stamp of its feed key. */
async function stampedChanges(cluster: Cluster, table: string) {
  const { changes, keys } = await cluster.get(`feed ${table}`, async (db) => ({
    ...await readFeed(db.table(table), { from: "earliest" }),
    keys: (await db.engine.router.table(table).actor.refresh()).keys,
  }));
  checkDense(changes, true);
  const stamps = cluster.data.all().filter(({ key }) => String(key.slice(0, 3)) === String(keys.all("feed")))
    .map(decodeFeedCommit)
    .flatMap(({ stamp, items }) => items.flatMap((item) => new Array(changeCount(item)).fill(stamp)));
  assert.equal(changes.length, stamps.length, `the feed of ${table} does not give all that its keys name`);
  return changes.map((change, index) => ({ table, change, stamp: stamps[index] }));
}

/** Call it when nothing writes any more. */
export async function readHistory(cluster: Cluster, tables: readonly string[]): Promise<Landing[]> {
  const landings = new Map<string, Landing>();
  for (const name of tables) {
    for (const { table, change, stamp } of await stampedChanges(cluster, name)) {
      if (!landings.has(stamp)) landings.set(stamp, { changes: new Map(), resets: [] });
      const { changes, resets } = landings.get(stamp)!;
      if (change.op === "reset") {
        resets.push(`${table}/${change.partition.values.region}/`);
        continue;
      }
      const key = nameOf(table, (change.after ?? change.before)!);
      changes.set(key, [...changes.get(key) ?? [], change]);
    }
  }
  return [...landings.keys()].sort().map((stamp) => landings.get(stamp)!);
}
