// No route can get at the database but through its caller's `Reach`, which applies a row token's scope.
import { join } from "node:path";
import { ROOT } from "../cli/harness.ts";
import { equal } from "../http/support.ts";

function sourcesIn(folder: string) {
  return [...Deno.readDirSync(join(ROOT, folder))].filter(({ isFile }) => isFile).map(({ name }) => {
    const text = Deno.readTextFileSync(join(ROOT, folder, name));
    return { file: `${folder}/${name}`, code: text.replace(/\/\*\*.*?\*\/|^\s*\/\/[^\n]*/gms, "") };
  });
}

const ROUTES = sourcesIn("http/routes");
const SERVER = [...sourcesIn("http"), ...ROUTES];

function filesWith(pattern: RegExp, sources = SERVER) {
  return sources.filter(({ code }) => pattern.test(code)).map(({ file }) => file).sort();
}

Deno.test("no route names the database, its engine or its KV", () => {
  const ways = /actors\/api\/(database|engine|open)\.ts|\/\.\.\/mod\.ts|\.engine\b|\.blobs\b|\.store\b|\bDeno\.openKv/;
  equal(filesWith(ways, ROUTES), []);
});

Deno.test("of the server's files, only these are handed the database", () => {
  // The catalog is handed `reach.whole`.
  equal(
    filesWith(/\bEmbeddedDatabase\b/),
    ["api", "handler", "iceberg", "reach", "serve"].map((name) => `http/${name}.ts`),
  );
});

Deno.test("a Reach is made in one place, which no route's services lead to", async () => {
  equal(filesWith(/new Reach\(/), ["http/api.ts"]);
  const services = /interface Services {(.*?)}/s.exec(await Deno.readTextFile(join(ROOT, "http/api.ts")))[1];
  const names = [...services.matchAll(/readonly (\w+)/g)].map(([, name]) => name);
  equal(names, ["authenticator", "followerTokens", "bodies", "uploads", "waits", "log"]);
});

Deno.test("the only paths outside the OpenAPI document are the console's and the catalog's, which the walk knows", () => {
  const mounts = SERVER.flatMap(({ code }) => [...code.matchAll(/\bapi\.(?:mount|app\.\w+)\(\s*([^,]+,\s*[^,]+),/g)]);
  equal(mounts.map(([, start]) => start.replace(/\s+/g, " ")), ['"get", path', '"all", `${ICEBERG}/*`']);
});
