// Compiled by tsc against the types that openapi-typescript makes of /openapi.json, then run by Node.
import createClient from "openapi-fetch";
import type { paths } from "./freshet.js";

declare const process: { argv: string[] };

const [baseUrl, token] = process.argv.slice(2);
const api = createClient<paths, "application/json">({ baseUrl, headers: { authorization: `Bearer ${token}` } });
const path = { table: "stock" };

async function ok<T>(reply: Promise<{ data?: T; error?: { error: { message: string } } }>): Promise<T> {
  const { data, error } = await reply;
  if (data === undefined) throw new Error(error?.error.message);
  return data;
}

const created = await ok(api.PUT("/v1/tables/{table}", {
  params: { path },
  body: {
    columns: { sku: "string", count: "int32", op: "string" },
    primaryKey: ["sku"],
    rowKind: "op",
    updateBefore: "ignore",
    indexes: { byCount: ["count"] },
  },
}));
const written = await ok(api.POST("/v1/tables/{table}/rows", {
  params: { path, query: { op: "upsert", ignoreUnknown: true }, header: { "Idempotency-Key": "first" } },
  body: [{ sku: "a", count: 1, op: "+I", extra: 0 }, { sku: "b", count: 5, op: "+I" }, {
    sku: "c",
    count: 9,
    op: "+I",
  }],
}));
const found = await ok(api.POST("/v1/tables/{table}/lookup", {
  params: { path },
  body: { keys: [{ sku: "b" }, { sku: "z" }] },
}));
const filtered = await ok(api.POST("/v1/tables/{table}/scan", {
  params: { path },
  body: { where: { count: { gte: 5 }, sku: { in: ["a", "c"] }, op: "+I" }, columns: ["sku"] },
}));
const firstPage = await ok(api.GET("/v1/tables/{table}/rows", {
  params: { path, query: { where: JSON.stringify({ count: { lt: 9 } }), columns: "sku", limit: 1 } },
}));
const largest = await ok(api.POST("/v1/tables/{table}/scan", {
  params: { path },
  body: { orderBy: [["count", "desc"], "sku"], columns: ["sku"], limit: 1 },
}));
const smallest = await ok(api.GET("/v1/tables/{table}/rows", {
  params: { path, query: { orderBy: "count:desc", reverse: true, columns: "sku", limit: 1 } },
}));
const explained = await ok(api.POST("/v1/tables/{table}/explain", { params: { path }, body: { orderBy: ["count"] } }));
const feed = await ok(api.GET("/v1/tables/{table}/changes", {
  params: { path, query: { from: "earliest", limit: 2, wait: 0.5 } },
}));
const rescaled = await ok(api.POST("/v1/tables/{table}/rescale", { params: { path }, body: { buckets: 2 } }));
const guarded = await ok(api.POST("/v1/tables/{table}/rows", {
  params: { path, query: { op: "patch", if: JSON.stringify({ count: { gte: 5 } }), returning: true } },
  body: [{ sku: "a", count: 0 }, { sku: "b", count: 4 }],
}));
const claim = () =>
  ok(api.POST("/v1/atomic", {
    body: {
      steps: [
        { table: "stock", op: "check", rows: { sku: "d" }, if: null },
        { table: "stock", op: "insert", rows: [{ sku: "d", count: 2, op: "+I" }], returning: true },
        { table: "stock", op: "delete", rows: [{ sku: "c" }], if: { count: 9 } },
      ],
    },
  }));
const claims = [await claim(), await claim()];
const viewPath = { table: "sizes" };
const view = await ok(api.PUT("/v1/tables/{table}", {
  params: { path: viewPath },
  body: {
    view: {
      from: "stock",
      where: { count: { gt: 1 } },
      groupBy: { tens: "truncate(10, count)" },
      select: { n: "count()" },
    },
    indexes: { byN: ["n"] },
  },
}));
const groups = await ok(api.GET("/v1/tables/{table}/rows", { params: { path: viewPath, query: { fresh: true } } }));
const group = await ok(api.POST("/v1/tables/{table}/lookup", {
  params: { path: viewPath },
  body: { keys: [{ tens: 0 }], fresh: true },
}));
const source = await ok(api.GET("/v1/tables/{table}", { params: { path } }));
const { error } = await api.POST("/v1/tables/{table}/lookup", { params: { path }, body: { keys: [{ sku: 1 }] } });

// @ts-expect-error: a lookup needs its keys.
void (() => api.POST("/v1/tables/{table}/lookup", { params: { path }, body: {} }));
// @ts-expect-error: there is no such op.
void (() => api.POST("/v1/tables/{table}/rows", { params: { path, query: { op: "merge" } }, body: [] }));
// @ts-expect-error: an order is a list.
void (() => api.POST("/v1/tables/{table}/explain", { params: { path }, body: { orderBy: "count" } }));
// @ts-expect-error: a view needs its source.
void (() => api.PUT("/v1/tables/{table}", { params: { path }, body: { view: { groupBy: ["sku"] } } }));
// @ts-expect-error: a step needs its rows.
void (() => api.POST("/v1/atomic", { body: { steps: [{ table: "stock", op: "insert" }] } }));

console.log(JSON.stringify({
  updateBefore: created.definition.updateBefore,
  changed: written.changed,
  counts: found.rows.map((row) => row && row.count),
  filtered: filtered.rows,
  firstPage: [firstPage.rows, typeof firstPage.next],
  ordered: [largest.rows, smallest.rows],
  explained: [created.building, explained.index, explained.sorts],
  changes: feed.changes.map(({ op, after }) => [op, after?.sku]),
  buckets: rescaled.partitions[0].buckets,
  guarded: [guarded.unchanged, guarded.returned?.map((row) => row?.count)],
  claims: claims.map((result) => result.ok ? result.results[1].returned?.[0]?.count : [result.step, result.row]),
  view: [typeof view.view?.lag.changes, groups.rows, group.rows, source.dependents],
  refusal: error?.error.code,
}));
