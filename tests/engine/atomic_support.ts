// Tables of counters, for the tests of atomic commits.
import type { KvCall } from "./tap.ts";
import { type Instance, range, type Settings, type World } from "./world.ts";

export const COUNTERS = {
  columns: { id: "int32", n: "int32", text: "string?" },
  primaryKey: ["id"],
  merge: { engine: "aggregate", functions: { n: "sum" } },
};

/** Enough rows to reach every one of up to 64 buckets. */
export function everywhere(n = 1, count = 500) {
  return range(count).map((id) => ({ id, n }));
}

/** A warm instance with the tables "t" and "u", on a KV that takes ten checks. */
export async function twoTables(world: World, buckets: number, settings: Settings = {}): Promise<Instance> {
  const instance = await world.create({ ...COUNTERS, buckets }, { local: false, ...settings });
  await instance.db.define({ name: "u", ...COUNTERS, buckets });
  await addToBoth(instance);
  return instance;
}

export function addToBoth({ db }: Instance, options = {}) {
  return db.atomic().upsert("t", everywhere()).upsert("u", everywhere()).commit(options);
}

/** The distinct values of `n` in both tables. */
export async function counts({ db }: Instance): Promise<number[]> {
  const rows = await Promise.all(["t", "u"].map((name) => Array.fromAsync(db.table(name).scan())));
  return [...new Set(rows.flat().map(({ n }) => n as number))].sort();
}

export function kinds(calls: readonly KvCall[]): string[] {
  return calls.map(({ type }) => type);
}

/** The commit that appends, which under a hold is the last. */
export function appends({ type, keys }: KvCall): boolean {
  return type === "commit" && keys.some((key) => key[2] === "e");
}
