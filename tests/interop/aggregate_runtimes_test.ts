// What aggregates take for granted about the runtime: how V8 lays out their state, and how Intl tells an offset.
import { denoArguments, lastJson, outputOf } from "../../bench/harness/processes.ts";
import { assert } from "../support/assert.ts";
import { installedTool } from "./tools.ts";

const runtimes = {
  "this Deno": () => Deno.execPath(),
  "the oldest Deno": () => installedTool("install-oldest-deno", "deno-oldest", "node_modules", "deno", "deno"),
};

for (const [runtime, program] of Object.entries(runtimes)) {
  Deno.test(`on ${runtime}, an aggregate's state takes about the memory that it counts`, async () => {
    const args = denoArguments(new URL("./aggregate_memory.ts", import.meta.url));
    const results = lastJson(await outputOf(program(), args));
    assert.equal(results.length, 4);
    for (const result of results) {
      assert(result.held < result.counted * 1.1 && result.held > result.counted / 2, JSON.stringify(result));
    }
  });
}

Deno.test("on the oldest Deno, a zone has its offsets", async () => {
  const code = `
    import { offsetsOf } from "${import.meta.resolve("../../storage/query/aggregate/time_zone.ts")}";
    const offset = (zone, time) => offsetsOf(zone)(Date.parse(time) / 1000);
    console.log(JSON.stringify([
      offset("Europe/Zurich", "2024-03-31T00:59:59Z"),
      offset("Europe/Zurich", "2024-03-31T01:00:00Z"),
      offset("Europe/Zurich", "0001-01-01T00:00:00Z"),
      offset("Africa/Monrovia", "1970-01-01T00:00:00Z"),
      offset("Europe/London", "9999-12-31T23:59:59Z"),
    ]));`;
  const output = await outputOf(runtimes["the oldest Deno"](), ["eval", "--no-config", code]);
  assert.deepEqual(lastJson(output), [3600, 7200, 2048, -2670, 0]);
});
