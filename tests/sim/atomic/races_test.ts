// Rare interleavings of atomic commits, set up by hand.
import { openWith } from "../../../actors/api/open.ts";
import { assert, failure } from "../../support/assert.ts";
import { kvOver, type Link, MemoryKv } from "../memory_kv.ts";

const direct: Link = (_, call) => Promise.resolve().then(call);

function openOn(data: MemoryKv, link = direct) {
  return openWith({ kv: kvOver(data, link), upkeep: false, graceMs: 0 }, { local: false });
}

const keyed = (name: string) => ({ name, columns: { id: "int32" }, primaryKey: ["id"] });

Deno.test("a commit that names a new column is not refused by an instance that cannot refresh", async () => {
  const data = new MemoryKv(10);
  let isDown = false;
  await using stale = await openOn(
    data,
    (kind, call) => isDown ? Promise.reject(new Error("KV is down")) : direct(kind, call),
  );
  await using other = await openOn(data);
  await stale.createTable(keyed("t"));
  await other.table("t").alter({ addColumns: { note: "string?" } });
  const commit = stale.atomic().upsert("t", { id: 1, note: "new" });
  isDown = true;
  await failure("unavailable", () => commit.commit());
  isDown = false;
  assert.ok((await commit.commit()).ok);
});
