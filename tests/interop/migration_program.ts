// One version of a program that declares its table at start. It counts its rounds in a column of its own, in rows that
// every version writes, and fails if another version has changed that.
import { connect, open } from "../../mod.ts";
import { assert } from "../support/assert.ts";

const [target, name, version, rounds] = Deno.args;
const { own, columns, indexes } = {
  1: { own: "first", columns: { n: "int32" } },
  2: { own: "second", columns: { n: "int32?" }, indexes: { bySecond: ["second"] } },
  3: { own: "third", columns: { n: "int64" }, indexes: { byN: ["n"] } },
}[version];

await using db = target.startsWith("http:") ? connect(target) : await open({ kv: target });
const definition = {
  name,
  columns: { id: "int32", ...columns, [own]: "int32?" },
  primaryKey: ["id"],
  buckets: 2,
  indexes,
};
const table = await db.createTable(definition, { evolve: true });
const keys = Array.from({ length: 8 }, (_, id) => ({ id }));
for (let round = 1; round <= Number(rounds); round++) {
  const rows = keys.map((key) => ({ ...key, n: version === "3" ? 2 ** 40 : round, [own]: round }));
  await (round % 2 === 0 ? table.upsert(rows) : db.atomic().upsert(table, rows).commit());
  for (const row of await table.getMany(keys)) {
    assert.equal(row[own], round);
    assert.equal(typeof row.n, version === "3" ? "bigint" : "number");
  }
}
