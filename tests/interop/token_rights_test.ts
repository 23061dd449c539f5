// Which requests each set of rights allows.
import { equal } from "../http/support.ts";
import { scan } from "../support/site.ts";
import { holder, KEYED, LOG, mixedRows, shared } from "../tokens/support.ts";

const ROW = { tenant: "mine", id: 0 };
const step = (
  op,
  more = {},
) => ["/v1/atomic", { steps: [{ table: op === "append" ? "l" : "t", op, rows: ROW, ...more }] }];

/** A path, and a body if it is a POST. They are in groups that the same rights allow. */
const REQUESTS = {
  read: [
    ["t"],
    ["t/rows"],
    ["t/changes"],
    ["t/watch"],
    ["t/stats"],
    ["t/partitions"],
    ["t/scan", {}],
    ["t/explain", {}],
    ["t/aggregate", { select: { rows: "count()" } }],
    ["t/lookup", { keys: [ROW] }],
    step("check", { if: {} }),
  ],
  insert: [
    ["l/rows", ROW],
    ["l/rows?op=append", ROW],
    ["t/rows?op=insert", ROW],
    ["l/import", [ROW]],
    ["t/import?op=insert", [ROW]],
    step("append"),
    step("insert"),
  ],
  readAndInsert: [
    ["t/rows?op=insert&returning=true", ROW],
    ["t/lookup", { keys: [ROW], insert: true }],
    step("insert", { returning: true }),
  ],
  write: [
    ...["", "?op=upsert", "?op=patch", "?op=delete"].flatMap((op) => [[`t/rows${op}`, ROW], [`t/import${op}`, [ROW]]]),
    ...["upsert", "patch", "delete"].map((op) => step(op)),
    ["t/load", [ROW]],
    ["t/bulk/statistics", [ROW]],
  ],
  readAndWrite: [["t/rows?if={}", ROW], step("patch", { if: {} })],
  consume: [
    ["t/consumers/job/acquire", { holder: "w" }],
    ["t/consumers/job/renew", { holder: "w" }],
    ["t/consumers/job/release", { holder: "w" }],
    ["t/consumers/job", undefined, "DELETE"],
    ["t/groups/job/sync", { worker: "w" }],
    ["t/groups/job/dead-letters", { table: "dead" }],
    ["t/groups/job", undefined, "DELETE"],
  ],
};

const ALLOWED = {
  "read": ["read"],
  "insert": ["insert"],
  "consume": ["read", "consume"],
  "write": ["insert", "write"],
  "read insert": ["read", "insert", "readAndInsert"],
  "consume insert": ["read", "insert", "readAndInsert", "consume"],
  "read write": Object.keys(REQUESTS),
};

Deno.test("each set of rights allows its own requests, and no others", async () => {
  await using api = await shared(KEYED);
  await api.db.createTable({ ...LOG, name: "l" });
  for (const [can, allowed] of Object.entries(ALLOWED)) {
    const { token } = await api.db.createToken({ tables: ["t", "l", "dead"], can: can.split(" ") });
    for (const [group, requests] of Object.entries(REQUESTS)) {
      for (const [path, body, method = body ? "POST" : "GET"] of requests) {
        const response = await api.send(method, path.startsWith("/") ? path : `/v1/tables/${path}`, { token, body });
        await response.body?.cancel();
        const outcome = response.ok ? "allowed" : response.status;
        equal(outcome, allowed.includes(group) ? "allowed" : 403, `${can}: ${method} ${path} ${JSON.stringify(body)}`);
      }
    }
    const { body: { results } } = await api.call("POST", "/v1/changes", { token, body: { feeds: [{ table: "t" }] } });
    equal(results[0].error?.code, allowed.includes("read") ? undefined : "forbidden", can);
  }
});

Deno.test("a token that may only insert cannot change a stored row, even by a row kind", async () => {
  const rows = mixedRows(4).map((row) => ({ ...row, note: "+I" }));
  await using api = await shared({ ...KEYED, columns: { ...KEYED.columns, note: "string" }, rowKind: "note" }, rows);
  const before = await scan(api.whole);
  for (const where of [undefined, { tenant: "mine" }]) {
    const { table } = await holder(api, { can: ["insert"], where });
    equal((await table.insert({ ...ROW, note: "-D" })).changed, 0);
  }
  equal(await scan(api.whole), before);
});

Deno.test("a token that consumes keeps dead letters only in a table that it names, and that has their shape", async () => {
  await using api = await shared(KEYED);
  const { post } = await holder(api, { tables: ["t", "log"], can: ["consume"], where: undefined });
  equal((await post("/groups/job/dead-letters", { table: "dead" })).code, "forbidden");
  equal((await post("/groups/job/dead-letters", { table: "log" })).code, "conflict");
  equal(await api.db.listTables(), ["log", "t", "users"]);
});
