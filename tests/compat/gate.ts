// What the tests of the feature gate share.
import { FRAME_HEADER_BYTES } from "../../storage/codec/frame.ts";
import { keys } from "../../storage/kv/keys.ts";

/** `updateBefore: "ignore"` gates it. */
export const PLAIN = {
  name: "t",
  columns: { region: "string", id: "int32", text: "string?", op: "string" },
  primaryKey: ["region", "id"],
  partitionBy: ["region"],
  rowKind: "op",
};
export const ROW = { region: "eu", id: 1, text: "one", op: "+I" };

/** Every kind of call that needs the table, by name. Each takes a database, embedded or remote. */
export function callsOn(definition) {
  const { name } = definition;
  return {
    ...releasedCallsOn(definition),
    "scan in order": (db) => db.table(name).page({ orderBy: ["id"] }),
    explain: (db) => db.table(name).explain(),
  };
}

/** Those of them that release 0.1 has. */
export function releasedCallsOn(definition) {
  const { name } = definition;
  const other = { ...ROW, id: 2 };
  return {
    upsert: (db) => db.table(name).upsert(other),
    "upsert to a new partition": (db) => db.table(name).upsert({ ...ROW, region: "us" }),
    "upsert with an idempotency key": (db) => db.table(name).upsert(other, { idempotencyKey: "once" }),
    "insert that changes nothing": (db) => db.table(name).insert(ROW),
    delete: (db) => db.table(name).delete(ROW),
    import: (db) => db.table(name).import([other], { idempotencyKey: "file" }),
    load: (db) => db.table(name).load([other]),
    get: (db) => db.table(name).get(ROW),
    "get in no partition": (db) => db.table(name).get({ ...ROW, region: "us" }),
    scan: (db) => Array.fromAsync(db.table(name).scan()),
    snapshot: (db) => Array.fromAsync(db.table(name).changes()),
    changes: (db) => Array.fromAsync(db.table(name).changes({ from: "earliest" })),
    consumer: (db) => Array.fromAsync(db.table(name).changes({ from: "earliest", consumer: "mailer" })),
    describe: (db) => db.table(name).describe(),
    stats: (db) => db.table(name).stats(),
    partitions: (db) => db.table(name).partitions(),
    alter: (db) => db.table(name).alter({ addColumns: { extra: "string?" } }),
    rescale: (db) => db.table(name).rescale({ buckets: 2 }),
    dropPartitions: (db) => db.table(name).dropPartitions({ region: "eu" }),
    maintain: (db) => db.table(name).maintain(),
    "maintain all": (db) => db.maintain(),
    create: (db) => db.createTable(definition),
    drop: (db) => db.dropTable(name),
    backup: (db) => new Response(db.backup()).bytes(),
  };
}

/** A `current` record and its format version, decoded without the code under test. */
export function decodeStored(value: Uint8Array) {
  return { version: value[0], record: JSON.parse(new TextDecoder().decode(value.subarray(FRAME_HEADER_BYTES))) };
}

export async function storedRecord(kv: Deno.Kv, name: string) {
  return decodeStored((await kv.get(keys.table(name))).value);
}

/** All that KV has of a table, with versionstamps. */
export async function storedOf(kv: Deno.Kv, name: string) {
  const { space } = (await storedRecord(kv, name)).record;
  const entries = await Array.fromAsync(kv.list({ prefix: [] }, { batchSize: 500 }));
  return entries.filter(({ key }) => key.includes(space) || key.join() === keys.table(name).join());
}
