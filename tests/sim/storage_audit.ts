// Storage levels off: once everything has expired, KV holds the live rows and nothing else, and with no tables, nothing.
import type { Database } from "../../actors/api/types.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { readFeed } from "../model/feed_rules.ts";
import { show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Cluster } from "./cluster.ts";
import { checkNothingHeld } from "./holds.ts";
import { checkIndexRuns } from "./indexes.ts";
import { EPOCH_MS } from "./instance.ts";
import { auditLakeFiles } from "./lake.ts";
import type { Stored } from "./memory_kv.ts";
import { auditAbandonedBuild, auditSchedule, checkIdle, checkScheduled } from "./schedule_audit.ts";
import { DAY_MS } from "./sent.ts";
import type { Clients } from "./workload.ts";

/** Longer than marks, receipts and any grace period. */
const AGE_MS = 8 * DAY_MS;

const kindOf = (name: Parameters<TableKeys["all"]>[0]): unknown => new TableKeys("").all(name)[2];
const [CHUNK, MANIFEST, HEAD, HINT] = (["chunk", "manifest", "head", "hint"] as const).map(kindOf);
const [PARTITION, FEED, RETIRED, TRASH] = (["partition", "feed", "retired", "trash"] as const).map(kindOf);
const EXPIRY = kindOf("expiry");
const LASTING = (["single", "consumer", "group", "finishedJob", "job", "ticket", "gone"] as const).map(kindOf);

const textOf = ({ value }: Stored): string => new TextDecoder().decode(value);
const hasRuns = (manifest: Stored, tree: "rows" | "marks" | "state"): boolean =>
  textOf(manifest).includes(`"${tree}":[{`);

async function age(cluster: Cluster, rounds: number): Promise<void> {
  for (let round = 0; round < rounds; round++) {
    await cluster.clock.sleep(AGE_MS);
    assert.deepEqual(await cluster.get("sweep", (db) => db.maintain()), { done: true });
  }
}

/**
 * The entries that nothing leads to. Records are JSON, so what one names is found in its text. While an import is in
 * doubt, it `keepsMarks`: buckets may have marks, and a former generation that has some may stay, without its rows.
 */
function garbage(entries: readonly Stored[], keepsMarks: boolean): Stored[] {
  const ofKind = (kind: unknown, at = 2) => entries.filter(({ key }) => key[at] === kind);
  const [tables, partitions, manifests] = [ofKind("table", 1), ofKind(PARTITION), ofKind(MANIFEST)]
    .map((found) => found.map(textOf).join());
  const marked = ofKind(MANIFEST).filter((entry) => keepsMarks && hasRuns(entry, "marks")).map(({ key }) => key[3]);
  // What an import in doubt keeps is looked at daily, and a lake sweeps a grace period after its last version.
  const hasWorkToCome = marked.length > 0 ||
    entries.some((entry) => entry.key[3] === "lake" && textOf(entry).includes('"oldest":'));
  return entries.filter((entry, index) => {
    const [, space, kind, id, bucket] = entry.key;
    if (space === "catalog" || space === "table") return false;
    if (space === "due") return kind !== "called" && !(hasWorkToCome && typeof kind === "number");
    if (!tables.includes(`"${space}"`)) return true;
    if (kind === CHUNK) return !(tables + manifests).includes(`"${id}"`);
    // Upkeep remembers how far it has looked for what expires, and nothing else once all of that has gone.
    if (kind === EXPIRY) return !textOf(entry).includes('"surveyed":');
    const next = entries[index + 1]?.key;
    if (kind === FEED) return next?.[2] === FEED;
    if (kind === RETIRED || kind === TRASH) return !marked.some((held) => textOf(entry).includes(`"${held}"`));
    const live = partitions.includes(`"${id}"`);
    if (kind === MANIFEST) {
      if (next?.[2] === MANIFEST && next[3] === id && next[4] === bucket) return true;
      if ((!keepsMarks && hasRuns(entry, "marks")) || (!live && hasRuns(entry, "rows"))) return true;
      if (!live && hasRuns(entry, "state")) return true;
    }
    if ([MANIFEST, HEAD, HINT].includes(kind)) return !live && !marked.includes(id);
    return kind !== PARTITION && !LASTING.includes(kind);
  });
}

async function checkLevelled({ cluster, hasImportsInDoubt }: Clients): Promise<void> {
  const left = garbage(cluster.data.all(), hasImportsInDoubt).map((entry) => show(entry.key));
  assert.deepEqual(left, [], "garbage outlived the sweeps");
  checkNothingHeld(cluster.data);
  await checkIndexRuns(cluster);
  await checkIdle(cluster);
}

function feedOf(workload: Clients, from: string): ReturnType<typeof readFeed> {
  return workload.cluster.get("feed", (db) => readFeed(workload.table(db), { from }));
}

/** A clock that was far ahead does not stamp later changes. One such change then shows how old the others are. */
async function writeOnTime(workload: Clients): Promise<void> {
  const { cluster } = workload;
  const { cursor } = await feedOf(workload, "latest");
  await cluster.get("lastWrite", (db) => workload.table(db).import([{ region: "eu", id: 2, tag: "last", n: 1n }]));
  // Every earlier write note has lapsed, so the table is on the schedule only if this write has put it there.
  await checkScheduled(cluster);
  const [{ time }] = (await feedOf(workload, cursor)).changes;
  assert.ok(Date.parse(time) < EPOCH_MS + cluster.clock.now + DAY_MS, `a true clock's change is stamped ${time}`);
  await cluster.level(workload.name);
  await workload.views?.level();
}

export async function auditStorage(workload: Clients): Promise<void> {
  const { cluster, definition } = workload;
  cluster.restart();
  await auditSchedule(cluster);
  if (cluster.setup.indexed) await auditAbandonedBuild(cluster, workload.name);
  const names = await cluster.get("listTables", (db) => db.listTables());
  const lasting = names.filter((name) => name !== "log" || definition.lake);
  const lastingRows = (db: Database) => Promise.all(lasting.map((name) => Array.fromAsync(db.table(name).scan())));
  // The lake's next version sweeps what a slow instance wrote for the last one.
  await writeOnTime(workload);
  const before = await cluster.get("sweep", lastingRows);
  for (const name of names) await cluster.get("sweep", (db) => db.table(name).alter({ retention: "1s" }));
  await age(cluster, 1);
  assert.deepEqual((await feedOf(workload, "earliest")).changes, [], "changes outlived their retention");
  // What else a clock stamped from ahead may expire that much later.
  await cluster.clock.sleep(cluster.jumps.aheadMs);
  // Trimming leaves trash, whose sweeping may leave more.
  await age(cluster, 2);
  if (definition.lake) await auditLakeFiles(cluster, workload.name);
  await checkLevelled(workload);
  cluster.restart();
  assert.deepEqual(await cluster.get("sweep", lastingRows), before, "upkeep changed the rows");
  if (workload.hasImportsInDoubt) {
    await workload.resumeImports!();
    await age(cluster, 3);
    await checkLevelled(workload);
  }
  await workload.views?.auditEmptied?.();
  for (const name of names.toReversed()) await cluster.get("sweep", (db) => db.dropTable(name));
  await age(cluster, 1);
  assert.deepEqual(cluster.data.all().map(({ key }) => key[1]), ["catalog"], "dropped tables left keys behind");
}
