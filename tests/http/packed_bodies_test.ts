// Bodies that are zip, zstd, a workbook or the client's bundle of files.
import { zstdCompressSync } from "node:zlib";
import { uploadOf } from "../../http/client/uploads.ts";
import { MEDIA_TYPES } from "../../http/wire/media_types.ts";
import { workbookParts, zipOf, zstdRun } from "../formats/archives.ts";
import { equal, served } from "./support.ts";

const poster = (s) => (route, body, type) =>
  s.call("POST", `/v1/tables/users/${route}`, { body, headers: { "content-type": type } });

Deno.test("rows, import and load take zip, zstd and xlsx", async () => {
  await using s = await served();
  const post = poster(s);
  const bodies = [
    [(id) => zipOf({ [`name=kim/a.csv`]: `id\n${id}` }), "application/zip"],
    [(id) => zipOf({ "a": `id,name\n${id},kim` }), "text/csv"],
    [(id) => new Uint8Array(zstdCompressSync(`{"id":${id},"name":"kim"}`)), "application/zstd"],
    [(id) => zipOf(workbookParts({ Users: [["id", "name"], [id, "kim"]] })), MEDIA_TYPES.xlsx],
  ];
  let id = 0;
  for (const route of ["rows", "import", "load"]) {
    for (const [bodyOf, type] of bodies) {
      equal([route, type, (await post(route, bodyOf(++id), type)).body.rows], [route, type, 1]);
      equal((await s.db.table("users").get({ id })).name, "kim");
    }
  }
  const bad = await post("rows", zipOf({ "1.csv": "id\n90", "2.csv": "id,name\n91,a\n,b" }), "application/zip");
  equal(bad.body.error.details, { row: 2, column: "id", line: 3, file: "2.csv" });
  equal(await s.db.table("users").get({ id: 90 }), null);
});

Deno.test("a write that unpacks to over its limit is refused", async () => {
  await using s = await served();
  const post = poster(s);
  equal((await post("rows", zipOf({ "a.csv": "id\n1" }, { size: 2 ** 26 + 1 }), "application/zip")).code, "too_large");
  equal((await post("rows", zstdRun(32, 100_000), MEDIA_TYPES.json)).code, "too_large");
});

Deno.test("a bundle of files that is cut short loads nothing", async () => {
  await using s = await served();
  const { body, headers } = await uploadOf([new Blob(["id\n1\n"]), new Blob(["id\n23\n"])]);
  const bytes = await (body as Blob).bytes();
  const load = (length) => poster(s)("load", bytes.subarray(0, length), headers["content-type"]);
  for (const missing of [1, 5, 7, 16, 30]) equal((await load(-missing)).code, "invalid");
  equal(await s.db.table("users").get({ id: 1 }), null);
  equal((await load(bytes.length)).body.rows, 2);
});

Deno.test("a bundle has a type of its own, which carries the format of its files", async () => {
  await using s = await served();
  const { body, headers } = await uploadOf([new File(["id\n1\n"], "a.json")], "csv");
  equal(headers["content-type"], 'application/vnd.freshet.files; of="text/csv"');
  equal((await poster(s)("import", await (body as Blob).bytes(), headers["content-type"])).body.rows, 1);
});
