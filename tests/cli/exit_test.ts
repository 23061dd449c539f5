// A script that never closes its database must still end.
import { runnable, script } from "./doc_blocks.ts";
import { Sandbox } from "./harness.ts";

Deno.test("background upkeep does not hold a process open", async () => {
  await using box = new Sandbox();
  const code = `
    import { open } from "./mod.ts";
    const db = await open({ kv: "a.db", lake: "lake" });
    const table = await db.createTable({ name: "t", columns: { id: "int32" }, primaryKey: ["id"], lake: true });
    await table.upsert({ id: 1 });
  `;
  box.write("main.ts", runnable(code));
  await box.run(script("main.ts"));
});
