import { assert } from "../support/assert.ts";

Deno.test("row types follow from the definition", async () => {
  const args = ["check", "--quiet", import.meta.resolve("./fixtures/row_types.ts")];
  const { success, stderr } = await new Deno.Command(Deno.execPath(), { args, env: { NO_COLOR: "1" } }).output();
  assert(success, new TextDecoder().decode(stderr));
});
