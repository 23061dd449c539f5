// A read-only Iceberg REST catalog. It names each lake table's newest metadata; clients read the files themselves.
import type { EmbeddedDatabase } from "../actors/api/database.ts";
import { lakeProgress } from "../actors/lake/progress.ts";
import { type ErrorCode, hasCode } from "../storage/errors.ts";
import { checkTableName } from "../storage/schema/definition.ts";
import { type Grant, may } from "./access.ts";
import { type Context, Hono } from "./hono.ts";
import type { WireError } from "./wire/errors.ts";

/** `method` is as it was sent. Routes see a HEAD as a GET. */
type CatalogEnv = { Bindings: { db: EmbeddedDatabase; grant: Grant; method: string } };

export const ICEBERG = "/iceberg";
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

/** Iceberg's clients choose their exception by the status and the `type`. */
const REFUSAL_OF_CODE: Readonly<Partial<Record<ErrorCode, readonly [status: number, type: string]>>> = {
  invalid: [400, "BadRequestException"],
  unauthorized: [401, "NotAuthorizedException"],
  forbidden: [403, "ForbiddenException"],
  not_found: [404, "NoSuchTableException"],
  overloaded: [503, "ServiceUnavailableException"],
  unavailable: [503, "ServiceUnavailableException"],
};

export function isForCatalog(request: Request, basePath: string): boolean {
  return `${new URL(request.url).pathname}/`.startsWith(`${basePath}${ICEBERG}/`);
}

function refusal(status: number, type: string, message: string): Response {
  return Response.json({ error: { message, type, code: status } }, { status });
}

export function catalogError({ code, message }: WireError): Response {
  const [status, type] = REFUSAL_OF_CODE[code] ?? [500, "InternalServerError"];
  return refusal(status, type, message);
}

/** Middleware for the routes that name a namespace. */
async function inNamespace({ req }: Context, next: () => Promise<void>): Promise<Response | void> {
  const namespace = req.param("namespace") ?? (req.query("parent") || NAMESPACE);
  if (namespace === NAMESPACE) return await next();
  const message = `There is no namespace ${JSON.stringify(namespace)}. Every table is in "${NAMESPACE}".`;
  return refusal(404, "NoSuchNamespaceException", message);
}

/** Iceberg wants 204 for a HEAD. */
function found(c: Context<CatalogEnv>, body: unknown): Response {
  return c.env.method === "HEAD" ? c.body(null, 204) : Response.json(body);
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

/** The routes under `prefix`. The caller has authenticated the request, and answers for what is thrown. */
export function icebergRoutes(prefix: string): Hono<CatalogEnv> {
  const app = new Hono<CatalogEnv>().basePath(prefix);
  app.onError((error) => Promise.reject(error));
  app.get("/v1/config", (c) => c.json({ defaults: {}, overrides: {}, endpoints: ENDPOINTS }));
  app.get("/v1/namespaces", inNamespace, (c) => c.json({ namespaces: c.req.query("parent") ? [] : [[NAMESPACE]] }));
  app.get("/v1/namespaces/:namespace", inNamespace, (c) => found(c, { namespace: [NAMESPACE], properties: {} }));

  app.get("/v1/namespaces/:namespace/tables", inNamespace, async (c) => {
    const { db } = c.env;
    const identifiers: { namespace: string[]; name: string }[] = [];
    for (const name of await db.listTables()) {
      if (!may(c.env.grant, "read", name)) continue;
      const isListed = await isTiered(db, name).catch((error) => {
        // A table that needs a newer release must not hide the others.
        if (!hasCode(error, "unsupported_format")) throw error;
      });
      if (isListed) identifiers.push({ namespace: [NAMESPACE], name });
    }
    return c.json({ identifiers });
  });

  app.get("/v1/namespaces/:namespace/tables/:table", inNamespace, async (c) => {
    const name = c.req.param("table")!;
    const quoted = JSON.stringify(name);
    if (!may(c.env.grant, "read", name)) {
      return refusal(403, "ForbiddenException", `This token may not read ${quoted}. Use one that may.`);
    }
    const { db, db: { engine } } = c.env;
    const table = await isTiered(db, name) &&
      await engine.call(async () => (await engine.lake()).metadata(engine.router.table(name)));
    if (table) return found(c, { "metadata-location": table.location, "metadata": table.json, "config": {} });
    const message = `There is no table ${quoted} in the lake. A table with "lake": true appears once it is tiered.`;
    return refusal(404, "NoSuchTableException", message);
  });

  return app.notFound(({ req }) => {
    const readOnly = "The catalog is read-only. Write through Freshet's own API.";
    if (req.method !== "GET") return refusal(406, "UnsupportedOperationException", readOnly);
    const path = req.path.slice(prefix.length) || "/";
    return refusal(404, "NotFoundException", `The catalog has no route ${path}. /v1/config lists those it has.`);
  });
}
