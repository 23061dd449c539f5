// A client generated from /openapi.json, compiled by tsc and run by Node.
import { tempFolder } from "../http/processes.ts";
import { ADMIN, equal, served } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { nodeTool, pathOf, run } from "./programs.ts";

Deno.test("a program typed by openapi-typescript compiles and runs", async () => {
  await using s = await served({ basePath: "/db" });
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, s.handler);
  await using folder = await tempFolder();
  const node = (...args: string[]) => run("node", args, folder.path);
  const documentUrl = `http://127.0.0.1:${server.addr.port}/db/openapi.json`;
  const { servers } = await (await fetch(documentUrl)).json();

  await Deno.symlink(nodeTool(), `${folder.path}/node_modules`);
  await Deno.writeTextFile(`${folder.path}/package.json`, '{"type": "module"}');
  await Deno.copyFile(pathOf("openapi_program.mts"), `${folder.path}/program.mts`);
  await node(nodeTool("openapi-typescript", "bin", "cli.js"), documentUrl, "--output", "freshet.d.ts");
  const types = await Deno.readTextFile(`${folder.path}/freshet.d.ts`);
  assert.doesNotMatch(types, /^ .*Record<string, never>/m, "some object can hold nothing");
  await node(nodeTool("typescript", "bin", "tsc"), "--strict", "--module", "nodenext", "program.mts");

  equal(JSON.parse(await node("program.mjs", new URL(servers[0].url, documentUrl).href, ADMIN)), {
    updateBefore: "ignore",
    changed: 3,
    counts: [5, null],
    filtered: [{ sku: "c" }],
    firstPage: [[{ sku: "a" }], "string"],
    ordered: [[{ sku: "c" }], [{ sku: "a" }]],
    explained: [[], "byCount", false],
    changes: [["insert", "a"], ["insert", "b"]],
    buckets: 2,
    guarded: [[0], [1, 4]],
    claims: [2, [0, 0]],
    view: ["number", [{ tens: 0, n: 2 }], [{ tens: 0, n: 2 }], ["sizes"]],
    refusal: "invalid",
  });
});
