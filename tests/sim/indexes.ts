// Adds and drops a table's indexes, and audits what they leave in KV.
import type { Database } from "../../actors/api/types.ts";
import { decodeManifest } from "../../actors/wal/manifest.ts";
import type { Alteration } from "../../storage/schema/definition_types.ts";
import { isKind } from "../engine/tap.ts";
import { checkIndexes } from "../model/query_checks.ts";
import { show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Cluster } from "./cluster.ts";
import { NO_FAULTS } from "./instance.ts";
import type { Random } from "./random.ts";

/** The lists of columns that a table may index. No two start alike, so a filter on one column fits one at most. */
export type IndexChoices = readonly (readonly string[])[];

const NAMES = ["a", "b", "c"];
/** About as many as a build of a few buckets makes. */
const COMMITS_MAX = 16;

/** For a definition: none, or some indexes that the table has from the start. */
export function firstIndexes({ choose }: Random, choices: IndexChoices): { indexes?: Record<string, string[]> } {
  const names = NAMES.slice(0, choose([0, 1, 2, 3]));
  return names.length > 0 ? { indexes: Object.fromEntries(names.map((name) => [name, choose(choices)])) } : {};
}

/** Adds an index, drops one, or makes it anew. Such changes race, and the instance may die at any step of its build. */
export async function alterIndexes(
  cluster: Cluster,
  table: string,
  choices: IndexChoices,
  instance = cluster.pick(),
): Promise<void> {
  const { random } = cluster;
  const described = await cluster.call(`describe ${table}`, (db) => db.table(table).describe());
  if (!described.ok) return;
  const name = random.choose(NAMES);
  const add = { addIndexes: { [name]: random.choose(choices) } };
  const drop = { dropIndexes: [name] };
  const exists = name in (described.value.definition.indexes ?? {});
  const change: Alteration = exists ? random.choose([drop, { ...drop, ...add }]) : add;
  if (cluster.faults !== NO_FAULTS && random.chance(0.3)) instance.commitsLeft = random.int(1, COMMITS_MAX);
  const what = `${Object.keys(change).join("+")} ${table} ${show(change)}`;
  // Another change of that name may have come first.
  await cluster.call(what, (db) => db.table(table).alter(change), ["invalid"], instance);
  instance.commitsLeft = Infinity;
}

/** Each index that is in use has the rows of a plain scan. Nothing may be writing. Returns the names of the others. */
async function compareIndexes(db: Database, name: string): Promise<string[]> {
  const table = db.table(name);
  await checkIndexes(table, await Array.fromAsync(table.scan()));
  return (await table.describe()).building ?? [];
}

/** The indexes are right as the clients left them, and once upkeep is level, all of them are in use. */
export async function auditIndexes(cluster: Cluster, table: string): Promise<void> {
  await cluster.get(`readIndexes ${table}`, (db) => compareIndexes(db, table));
  await cluster.level(table);
  const building = await cluster.get(`readIndexes ${table}`, (db) => compareIndexes(db, table));
  assert.deepEqual(building, [], "an index is left building");
}

/** A restored copy has right indexes, finishes its builds, and can take a new index. It is on a clock of the run. */
export async function auditCopiedIndexes(copy: Database, table: string): Promise<void> {
  await compareIndexes(copy, table);
  await copy.table(table).alter({ addIndexes: { ofCopy: ["id", "tag"] } });
  await copy.maintain();
  assert.deepEqual(await compareIndexes(copy, table), [], "an index of a copy is left building");
}

/** Once storage has levelled off, no manifest has runs of an index that was dropped, or half of one. */
export async function checkIndexRuns(cluster: Cluster): Promise<void> {
  const states = await cluster.get(
    "tableStates",
    async (db) => Promise.all((await db.listTables()).map((name) => db.engine.router.table(name).actor.refresh())),
  );
  for (const { keys, metadata } of states) {
    const stored = cluster.data.all().filter(({ key }) => key[1] === keys.space && isKind(key, "manifest"));
    const trees = stored.flatMap(({ value }) => decodeManifest(value).indexes?.trees ?? []);
    const isLeftOver = ({ id, partial }) => partial || !metadata.indexes.some((index) => index.id === id);
    assert.deepEqual(trees.filter(isLeftOver), [], `${metadata.name} keeps a dropped or unfinished index`);
  }
}
