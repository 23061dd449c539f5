// Sixteen tables of four buckets on real denokv: as much as one atomic commit may touch.
import { open } from "../../mod.ts";
import { range } from "../engine/world.ts";
import { scan } from "../support/site.ts";
import { startDenokv } from "./denokv.ts";

export const NAMES = range(16).map((nth) => `t${nth}`);
export const WIDE = {
  columns: { region: "string", id: "int32", n: "int32", data: "bytes?" },
  primaryKey: ["region", "id"],
  partitionBy: ["region"],
  buckets: 4,
  merge: { engine: "aggregate", functions: { n: "sum" } },
};

/** They reach all four buckets of a partition. */
export function keysIn(region = "eu") {
  return range(32).map((id) => ({ region, id }));
}

export function adding(n, region = "eu") {
  return keysIn(region).map((key) => ({ ...key, n }));
}

/** The steps of a commit that adds `n` to every row of those tables. */
export function addToAll(db, n, names = NAMES) {
  return names.reduce((atomic, name) => atomic.upsert(name, adding(n)), db.atomic());
}

/** The distinct values of `n` in those tables. */
export async function countsIn(db, names = NAMES) {
  const rows = await Promise.all(names.map((name) => scan(db.table(name))));
  return [...new Set(rows.flat().map(({ n }) => n))].sort((a, b) => a - b);
}

/** Every row has `n` of 1. `instance()` opens a cold instance. */
export async function wideTables() {
  await using cleanUp = new AsyncDisposableStack();
  const denokv = cleanUp.use(await startDenokv());
  const kv = cleanUp.use(await denokv.openKv());
  const opened = cleanUp.use(new AsyncDisposableStack());
  const instance = async () => opened.use(await open({ kv: opened.use(await denokv.openKv()), upkeep: false }));
  const db = await instance();
  for (const name of NAMES) await db.createTable({ name, ...WIDE });
  await addToAll(db, 1).commit();
  return Object.assign(cleanUp.move(), { denokv, kv, db, instance });
}
