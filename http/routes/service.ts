// What stands beside the API: liveness, metrics, the OpenAPI document, the console and the Iceberg catalog.
import { FreshetError } from "../../storage/errors.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, json, JSON_HEADERS } from "../api.ts";
import type { Context } from "../hono.ts";
import { ICEBERG, icebergRoutes } from "../iceberg.ts";
import { gauge, prometheusText, requestMetrics } from "../metrics.ts";
import { anyObject } from "./shapes.ts";

const CONSOLE_PATHS = ["/", "/console/*"];

export function noRoute({ req }: Context, basePath: string): FreshetError {
  return new FreshetError(
    "not_found",
    `Cannot ${req.method} ${req.path.slice(0, 300)}: no such route. See ${basePath}/openapi.json.`,
  );
}

export function addServiceRoutes(api: Api): void {
  const { bodies, uploads, waits } = api.services;
  const { basePath } = api;

  api.route("get", "/healthz", {
    id: "health",
    summary: "Say that the process is alive, without asking KV",
    need: "nothing",
    reply: z.object({ ok: z.literal(true) }),
  }, () => json({ ok: true }));

  api.route("get", "/metrics", {
    id: "metrics",
    summary: "This instance's metrics, for Prometheus",
    need: ["read"],
    reply: { "text/plain": null },
  }, async ({ reach }) => {
    const text = prometheusText([
      ...await reach.whole.metrics(),
      ...requestMetrics(api.counts),
      gauge("freshet_http_followers", "Long polls, event streams and reporting imports that are open.", waits.count),
      gauge("freshet_http_uploads", "Imports, loads, restores and bulk writers under way.", uploads.count),
      gauge("freshet_http_body_bytes", "Bytes of request bodies held in memory.", bodies.heldBytes),
    ]);
    return new Response(text, { headers: { "content-type": "text/plain; version=0.0.4; charset=utf-8" } });
  });

  let document: string | undefined;
  api.route("get", "/openapi.json", {
    id: "openApi",
    summary: "This document",
    need: "nothing",
    reply: anyObject,
  }, async () => {
    const { openApiDocument } = await import("../openapi.ts");
    document ??= JSON.stringify(openApiDocument(api.routes, basePath));
    return new Response(document, { headers: JSON_HEADERS });
  });

  for (const path of basePath === "" ? CONSOLE_PATHS : ["", ...CONSOLE_PATHS]) {
    api.mount("get", path, "nothing", async (context) => {
      const { consoleFile } = await import("../console/mod.ts");
      const file = await consoleFile(context.req.path.slice(basePath.length), basePath);
      return file ?? Promise.reject(noRoute(context, basePath));
    });
  }

  const catalog = icebergRoutes(basePath + ICEBERG);
  api.mount(
    "all",
    `${ICEBERG}/*`,
    "token",
    ({ req, env }, grant, reach) => catalog.fetch(req.raw, { ...env, grant, db: reach.whole }),
  );
}
