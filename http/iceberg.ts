// A read-only Iceberg REST catalog. It names each lake table's newest metadata; clients read the files themselves.
import type { EmbeddedDatabase } from "../actors/api/database.ts";
import { type Lake, lakeProgress } from "../actors/lake/port.ts";
import { hasCode } from "../storage/errors.ts";
import { checkTableName } from "../storage/schema/definition.ts";
import { type Context, Hono } from "./hono.ts";
import { catalogRefusal } from "./iceberg_errors.ts";

const NAMESPACE = "default";

/** Without this list, clients take it that they may write and report metrics. */
const ENDPOINTS = [
  "GET /v1/{prefix}/namespaces",
  "GET /v1/{prefix}/namespaces/{namespace}",
  "HEAD /v1/{prefix}/namespaces/{namespace}",
  "GET /v1/{prefix}/namespaces/{namespace}/tables",
  "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
  "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];

/** A refusal that only the catalog makes. */
class Refusal extends Error {
  constructor(readonly status: number, readonly type: string, message: string) {
    super(message);
  }

  response(): Response {
    return catalogRefusal(this.status, this.type, this.message);
  }
}

function checkNamespace(namespace: string | undefined): void {
  if (namespace === NAMESPACE) return;
  const message = `There is no namespace ${JSON.stringify(namespace)}. Every table is in "${NAMESPACE}".`;
  throw new Refusal(404, "NoSuchNamespaceException", message);
}

/** Hono answers HEAD with the GET route, and Iceberg wants 204 for it. */
function found(c: Context, body: unknown): Response {
  return c.req.method === "HEAD" ? c.body(null, 204) : Response.json(body);
}

/** False for a table that is missing, has no lake, or is yet to be tiered. */
function isTiered({ engine }: EmbeddedDatabase, name: string): Promise<boolean> {
  return engine.call(async () => {
    try {
      checkTableName(name);
      const state = await engine.router.table(name).actor.refresh();
      return state.metadata.lake !== null && await lakeProgress(state) !== undefined;
    } catch (error) {
      if (hasCode(error, "not_found") || hasCode(error, "invalid")) return false;
      throw error;
    }
  });
}

/** A table that needs a newer release must not hide the others. */
function unlessTooNew(error: unknown): false {
  if (hasCode(error, "unsupported_format")) return false;
  throw error;
}

function newestMetadata({ engine }: EmbeddedDatabase, name: string): ReturnType<Lake["metadata"]> {
  return engine.call(async () => (await engine.lake()).metadata(engine.router.table(name)));
}

/** The routes, without their `/iceberg` prefix. The caller has authenticated the request. */
export function icebergRoutes(db: EmbeddedDatabase, mayRead: (c: Context, table: string) => boolean): Hono {
  const app = new Hono();
  app.get("/v1/config", (c) => c.json({ defaults: {}, overrides: {}, endpoints: ENDPOINTS }));

  app.get("/v1/namespaces", (c) => {
    const parent = c.req.query("parent");
    if (parent) checkNamespace(parent);
    return c.json({ namespaces: parent ? [] : [[NAMESPACE]] });
  });

  app.get("/v1/namespaces/:namespace", (c) => {
    checkNamespace(c.req.param("namespace"));
    return found(c, { namespace: [NAMESPACE], properties: {} });
  });

  app.get("/v1/namespaces/:namespace/tables", async (c) => {
    checkNamespace(c.req.param("namespace"));
    const identifiers: { namespace: string[]; name: string }[] = [];
    for (const name of await db.listTables()) {
      if (mayRead(c, name) && await isTiered(db, name).catch(unlessTooNew)) {
        identifiers.push({ namespace: [NAMESPACE], name });
      }
    }
    return c.json({ identifiers });
  });

  app.get("/v1/namespaces/:namespace/tables/:table", async (c) => {
    checkNamespace(c.req.param("namespace"));
    const name = c.req.param("table");
    if (!mayRead(c, name)) {
      throw new Refusal(
        403,
        "ForbiddenException",
        `This token may not read ${JSON.stringify(name)}. Use one that may.`,
      );
    }
    const table = await isTiered(db, name) && await newestMetadata(db, name);
    if (table) return found(c, { "metadata-location": table.location, "metadata": table.json, "config": {} });
    const message = `There is no table ${
      JSON.stringify(name)
    } in the lake. A table with "lake": true appears once it is tiered.`;
    throw new Refusal(404, "NoSuchTableException", message);
  });

  app.notFound((c) => {
    const refusal = ["GET", "HEAD"].includes(c.req.method)
      ? new Refusal(404, "NotFoundException", `The catalog has no route ${c.req.path}. /v1/config lists those it has.`)
      : new Refusal(406, "UnsupportedOperationException", "The catalog is read-only. Write through Freshet's own API.");
    return refusal.response();
  });

  app.onError((error) => {
    if (error instanceof Refusal) return error.response();
    // The handler logs it, and answers in the same terms.
    throw error;
  });
  return app;
}
