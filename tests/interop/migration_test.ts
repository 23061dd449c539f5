// Three versions of one program, each a process of its own.
import { fileURLToPath } from "node:url";
import { open } from "../../mod.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { startServer } from "../http/processes.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";

const PROGRAM = fileURLToPath(new URL("./migration_program.ts", import.meta.url));
const RUN = [Deno.execPath(), "run", "-A", "--no-check", "-c", `${ROOT}/deno.json`, PROGRAM];
const ORDERS = [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]];
const COLUMNS = { id: "int32", n: "int64?", first: "int32?", second: "int32?", third: "int32?" };

async function checkTable(table, rounds: number) {
  await table.maintain();
  const { definition: { columns, indexes }, building } = await table.describe();
  assert.deepEqual([columns, indexes, building], [COLUMNS, { bySecond: ["second"], byN: ["n"] }, []]);
  const rows = await scan(table);
  assert.deepEqual(
    rows.map(({ first, second, third }) => [first, second, third]),
    Array(8).fill(Array(3).fill(rounds)),
  );
  assert.deepEqual(await Array.fromAsync(table.scan({ where: { second: rounds } })), rows);
}

Deno.test("three versions of a program start in every order, and none wipes another's columns", async () => {
  await using box = new Sandbox();
  await using db = await open({ kv: box.path("shared.db"), upkeep: false });
  for (const order of ORDERS) {
    const name = order.join("");
    for (const version of order) await box.run([...RUN, box.path("shared.db"), name, `${version}`, "2"]);
    await checkTable(db.table(name), 2);
  }
});

Deno.test("so do they all at once, embedded and through a server", async () => {
  await using box = new Sandbox();
  const kv = box.path("shared.db");
  await using db = await open({ kv, upkeep: false });
  await using server = await startServer({ args: ["--kv", kv], cwd: box.path() });
  for (const remote of [1, 2, 3]) {
    const name = `remote${remote}`;
    await Promise.all(
      [1, 2, 3].map((one) => box.run([...RUN, one === remote ? server.url : kv, name, `${one}`, "60"])),
    );
    await checkTable(db.table(name), 60);
  }
});
