// Routes for the database as a whole: backups and tokens.
import { z } from "../../storage/schema/zod.ts";
import { type Api, json, noContent } from "../api.ts";
import { BYTES_TYPE } from "../wire/media_types.ts";
import { chunksOf, resumed, streamOf } from "../wire/streams.ts";
import { breakingOnFailure } from "./scans.ts";
import { tableNamesShape } from "./shapes.ts";

export function addBackupRoutes(api: Api): void {
  const { db } = api.services;

  api.route({
    id: "backup",
    method: "get",
    path: "/v1/backup",
    summary: "Stream a backup of every table",
    need: "admin",
    reply: { [BYTES_TYPE]: null },
  }, async (call) => {
    const rest = chunksOf(db.backup());
    const chunks = resumed(await rest.next(), rest);
    const body = streamOf(breakingOnFailure(call, chunks), () => void chunks.return!());
    return new Response(body, { headers: { "content-type": BYTES_TYPE } });
  });

  api.route({
    id: "restore",
    method: "post",
    path: "/v1/restore",
    summary: "Bring back a backup's tables, all or none",
    need: "admin",
    body: { [BYTES_TYPE]: null },
    reply: tableNamesShape,
  }, async (call) => {
    using upload = call.upload();
    return json(await db.restore(streamOf(upload.chunks)));
  });
}

export function addTokenRoutes(api: Api): void {
  const { tokens } = api.services.db;
  const scope = {
    tables: z.array(z.string()).describe('Table names, or ["*"] for all.'),
    can: z.array(z.enum(["read", "write"])),
  };
  const request = z.strictObject({
    ...scope,
    expiresIn: z.union([z.string(), z.number()]).optional().describe('Seconds, or a duration such as "12h".'),
  });

  api.route({
    id: "createToken",
    method: "post",
    path: "/v1/tokens",
    summary: "Make a scoped token",
    need: "admin",
    body: request,
    reply: z.object({ id: z.string(), token: z.string() }),
    statuses: [201],
  }, async (call) => {
    const response = json(await tokens.create(await call.json(request)), 201);
    response.headers.set("cache-control", "no-store");
    return response;
  });

  api.route({
    id: "listTokens",
    method: "get",
    path: "/v1/tokens",
    summary: "List the live tokens, without their secrets",
    need: "admin",
    reply: z.object({ tokens: z.array(z.object({ id: z.string(), ...scope, expiresAt: z.string().nullable() })) }),
  }, async () => json({ tokens: await tokens.list() }));

  api.route({
    id: "revokeToken",
    method: "delete",
    path: "/v1/tokens/{id}",
    summary: "Revoke a token",
    need: "admin",
  }, async (call) => {
    await tokens.revoke(call.param("id"));
    return noContent();
  });
}
