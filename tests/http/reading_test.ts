// The reading options as query parameters, spelt as people type them.
import { equal, served } from "./support.ts";

const USERS = "/v1/tables/users";
const csv = (body) => ({ body, headers: { "content-type": "text/csv" } });

Deno.test("rows, import and load take the reading options", async () => {
  const bodies = [
    ["nulls=NA,n/a", csv("id,name\n1,n/a\n"), null],
    ['nulls=["NA"]', csv("id,name\n1,NA\n"), null],
    ["header=name,id", csv("a,1\n"), "a"],
    ["header=false", csv("1,b\n"), "b"],
    ["skipLines=1", csv("id\nid,name\n1,c\n"), "c"],
    ["quote=false", csv('id,name\n1,"d\n'), '"d'],
    ["quote=false&escape=%5C", csv("id,name\n1,e\\,f\n"), "e,f"],
    ["rowsAt=data", { body: { data: [{ id: 1, name: "g" }] } }, "g"],
  ];
  await using s = await served();
  for (const route of ["rows", "import", "load"]) {
    for (const [query, request, name] of bodies) {
      const { status, body } = await s.call("POST", `${USERS}/${route}?${query}`, request);
      const { rows } = (await s.call("GET", `${USERS}/rows`)).body;
      equal([route, query, status, body.remarks, rows], [route, query, 200, undefined, [{ id: 1, name }]]);
    }
  }
  for (const query of ["skipLines=x", "escape=x", "epoch=s", "header=[1]", "quote=maybe"]) {
    equal([query, (await s.call("POST", `${USERS}/rows?${query}`, csv("id\n1\n"))).code], [query, "invalid"]);
  }
});

Deno.test("a write's reply has the remarks on its body, unless the charset was given", async () => {
  await using s = await served();
  const body = Uint8Array.from("id,name\n1,Jos\xe9\n", (letter) => letter.charCodeAt(0));
  for (const route of ["rows", "rows?returning=true", "import", "load", "bulk/statistics"]) {
    const { remarks } = (await s.call("POST", `${USERS}/${route}`, csv(body))).body;
    equal([route, remarks.map(({ option }) => option)], [route, ["encoding"]]);
  }
  const headers = { "content-type": "text/csv; charset=windows-1252" };
  equal((await s.call("POST", `${USERS}/rows`, { body, headers })).body, { rows: 1, changed: 1, duplicate: false });
});
