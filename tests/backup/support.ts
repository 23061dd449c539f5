import { Site } from "../support/site.ts";

export const COUNTS = {
  name: "counts",
  columns: { id: "int32", n: "int32" },
  primaryKey: ["id"],
  merge: { engine: "aggregate", functions: { n: "sum" } },
};
export const EVENTS = { name: "events", columns: { id: "int32", user: "int32" } };
export const USAGE = { ...COUNTS, name: "usage", rollup: { from: "events", select: { id: "user", n: 1 } } };

export function backUp(db): Promise<Uint8Array> {
  return new Response(db.backup()).bytes();
}

/** A backup whose moments are fixed, and whose tables are copied only after `meanwhile`. */
export async function backUpAround(db, meanwhile): Promise<Uint8Array> {
  const parts = [];
  for await (const part of db.backup()) if (parts.push(part) === 1) await meanwhile();
  return new Blob(parts).bytes();
}

export async function restored(backup: Uint8Array, settings?) {
  const site = new Site();
  const copy = await site.open(settings);
  await copy.restore(backup);
  return { site, copy };
}
