// Release 0.1 goes on with a table that has only gained columns, and refuses one that has been widened.
import { PLAIN, releasedCallsOn, ROW, storedOf } from "../compat/gate.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { REFUSAL, test } from "./release.ts";

const declaring = (columns) => ({ ...PLAIN, columns: { ...PLAIN.columns, ...columns } });

test("the release uses a table that has evolved, until a column is widened", async ({ db, kv, old }) => {
  await old.createTable(PLAIN);
  await old.table("t").upsert(ROW);
  const table = await db.createTable(declaring({ n: "int32?" }), { evolve: true });
  await table.alter({ retention: "2d" });
  await table.alter({ retention: "3d" });
  await (await old.createTable(PLAIN)).patch({ ...ROW, n: 5 });
  await old.table("t").alter({ addColumns: { theirs: "string?" } });
  await db.createTable({ ...PLAIN, retention: "2d" }, { evolve: true });
  assert.deepEqual(await scan(old.table("t")), [{ ...ROW, n: 5, theirs: null }]);

  await db.createTable(declaring({ n: "int64?" }), { evolve: true });
  const before = await storedOf(kv, "t");
  for (const [name, call] of Object.entries(releasedCallsOn(PLAIN))) await assert.rejects(call(old), REFUSAL, name);
  assert.deepEqual(await storedOf(kv, "t"), before);
  assert.deepEqual(await scan(db.table("t")), [{ ...ROW, n: 5n, theirs: null }]);
});
