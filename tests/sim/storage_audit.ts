// Storage levels off: once everything has expired, KV holds the live rows and nothing else, and with no tables, nothing.
import type { Database } from "../../actors/api/types.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Cluster } from "./cluster.ts";
import type { Stored } from "./memory_kv.ts";

/** Longer than marks, receipts and any grace period. */
const AGE_MS = 8 * 24 * 3_600_000;

const KINDS = [
  "chunk",
  "manifest",
  "head",
  "hint",
  "partition",
  "feed",
  "single",
  "consumer",
  "finishedJob",
  "job",
  "ticket",
  "gone",
] as const;
const [CHUNK, MANIFEST, HEAD, HINT, PARTITION, FEED, ...LASTING] = KINDS.map((kind) => new TableKeys("").all(kind)[2]);

async function age(cluster: Cluster, rounds: number): Promise<void> {
  for (let round = 0; round < rounds; round++) {
    await cluster.clock.sleep(AGE_MS);
    assert.deepEqual(await cluster.get("sweep", (db) => db.maintain()), { done: true });
  }
}

/** The entries that nothing leads to. Records are JSON, so what one names is found in its text. */
function garbage(entries: readonly Stored[]): Stored[] {
  const textOf = (kind: unknown, at: number) =>
    entries.filter(({ key }) => key[at] === kind).map(({ value }) => new TextDecoder().decode(value)).join();
  const [tables, partitions, manifests] = [textOf("table", 1), textOf(PARTITION, 2), textOf(MANIFEST, 2)];
  return entries.filter(({ key }, index) => {
    const [, space, kind, id, bucket] = key;
    if (space === "catalog" || space === "table") return false;
    if (!tables.includes(`"${space}"`)) return true;
    if (kind === CHUNK) return !(tables + manifests).includes(`"${id}"`);
    const next = entries[index + 1]?.key;
    if (kind === FEED) return next?.[2] === FEED;
    if (kind === MANIFEST && next?.[2] === MANIFEST && next[3] === id && next[4] === bucket) return true;
    if ([MANIFEST, HEAD, HINT].includes(kind)) return !partitions.includes(`"${id}"`);
    return kind !== PARTITION && !LASTING.includes(kind);
  });
}

export async function auditStorage(cluster: Cluster): Promise<void> {
  cluster.restart();
  const names = await cluster.get("listTables", (db) => db.listTables());
  const keyedRows = (db: Database) =>
    Promise.all(names.filter((name) => name !== "log").map((name) => Array.fromAsync(db.table(name).scan())));
  const before = await cluster.get("sweep", keyedRows);
  for (const name of names) await cluster.get("sweep", (db) => db.table(name).alter({ retention: "1s" }));
  // Trimming leaves trash, whose sweeping may leave more.
  await age(cluster, 3);
  assert.deepEqual(garbage(cluster.data.all()).map(({ key }) => show(key)), [], "garbage outlived the sweeps");
  cluster.restart();
  assert.deepEqual(await cluster.get("sweep", keyedRows), before, "upkeep changed the rows");
  for (const name of names.toReversed()) await cluster.get("sweep", (db) => db.dropTable(name));
  await age(cluster, 1);
  assert.deepEqual(cluster.data.all().map(({ key }) => key[1]), ["catalog"], "dropped tables left keys behind");
}
