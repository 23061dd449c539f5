// Which paths the console answers. tests/interop/console_test.ts tries it in a browser.
import { consoleFile } from "../../http/console/mod.ts";
import { assert } from "../support/assert.ts";

Deno.test("the console serves each of its files, and nothing else", async () => {
  const folder = new URL("../../http/console/page/", import.meta.url);
  for (const { name } of Deno.readDirSync(folder)) {
    const response = await consoleFile(name === "index.html" ? "/" : `/console/${name}`);
    assert.equal(await response?.text(), Deno.readTextFileSync(new URL(name, folder)));
  }
  for (const path of ["/console/", "/console/../mod.ts", "/console/%2e%2e/mod.ts", "/console/constructor", "/app.js"]) {
    assert.equal(await consoleFile(path), null);
  }
});
