// `freshet token` with `--where`, on a file and through a server.
import { serve } from "../../http/serve.ts";
import { connect } from "../../mod.ts";
import { jsonLines, Sandbox } from "../cli/harness.ts";
import { ADMIN } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { KEYED, mixedRows } from "../tokens/support.ts";

for (const target of ["a file", "a server"]) {
  Deno.test(`token create --where makes a row token on ${target}, and token list shows it`, async () => {
    await using box = new Sandbox();
    await using server = await serve({ port: 0, kv: box.path("my.db"), token: ADMIN, log: "off" });
    const onServer = { FRESHET_URL: server.url, FRESHET_TOKEN: ADMIN };
    Object.assign(box.env, target === "a file" ? { FRESHET_KV: "my.db" } : onServer);
    await (await server.db.createTable(KEYED)).upsert(mixedRows(12));

    const token = await box.freshet("token create --tables t --can consume,insert --where tenant=mine --where id>=8");
    await using db = connect(server.url, { token: token.trim() });
    assert.deepEqual((await scan(db.table("t"))).map(({ id }) => id), [8, 10]);

    assert.match(await box.refused(1, "token create --tables t --where owner=mine"), /no such column/);
    assert.match(await box.refused(1, "token create --tables t --where {}"), /one or more conditions/);
    assert.match(await box.refused(1, "token create --tables * --where tenant=mine"), /must name its tables/);
    assert.match(await box.refused(1, "token create --tables absent --where tenant=mine"), /absent/);
    assert.match(await box.refused(2, "token create --tables t --where tenant"), /Cannot read --where/);

    const where = { tenant: { eq: "mine" }, id: { gte: 8 } };
    assert.deepEqual(jsonLines(await box.freshet("token list --json")).map((listed) => listed.where), [where]);
    const [, line] = (await box.freshet("token list")).split("\n");
    assert.deepEqual(line.split(/ +/).slice(1), ["consume,insert", "never", "t", "where", JSON.stringify(where)]);
  });
}
