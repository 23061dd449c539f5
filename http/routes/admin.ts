// Routes for the database as a whole: backups and tokens.
import { RIGHTS } from "../../actors/metadata/tokens.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, json, noContent } from "../api.ts";
import { BYTES_TYPE } from "../wire/media_types.ts";
import { chunksOf, started, streamOf } from "../wire/streams.ts";
import { nameList, renameParameter, untouchedObject } from "./params.ts";
import { tableNamesShape } from "./shapes.ts";

export function addAdminRoutes(api: Api): void {
  const { uploads } = api.services;

  api.route("get", "/v1/backup", {
    id: "backup",
    summary: "Stream a backup of every table",
    need: "admin",
    reply: { [BYTES_TYPE]: null },
  }, async (call) => {
    const chunks = await started(chunksOf(call.reach.whole.backup()));
    const body = call.stream(chunks, () => void chunks.return!());
    return new Response(body, { headers: { "content-type": BYTES_TYPE } });
  });

  api.route("post", "/v1/restore", {
    id: "restore",
    summary: "Bring back a backup's tables, all or none",
    need: "admin",
    query: {
      tables: nameList.describe("The tables to bring back, as a,b or a JSON array. Default: all."),
      rename: renameParameter.describe(
        "A JSON object that maps names in the backup to the names that tables get here.",
      ),
    },
    body: { [BYTES_TYPE]: null },
    reply: tableNamesShape,
  }, async (call) => {
    using upload = uploads.enter(call.request);
    const { tables, rename } = call.query;
    return json(await call.reach.whole.restore(streamOf(upload.chunks), { tables, rename }));
  });

  const scope = {
    tables: z.array(z.string()).describe('Table names, or ["*"] for all.'),
    can: z.array(z.enum(RIGHTS)),
    where: untouchedObject.optional().describe("Makes it a row token, which sees only the rows that match."),
  };
  const request = z.strictObject({
    ...scope,
    expiresIn: z.union([z.string(), z.number()]).optional().describe('Seconds, or a duration such as "12h".'),
  });

  api.route("post", "/v1/tokens", {
    id: "createToken",
    summary: "Make a scoped token",
    need: "admin",
    body: request,
    reply: z.object({ id: z.string(), token: z.string() }),
    statuses: [201],
  }, async (call) => json(await call.reach.whole.tokens.create(await call.json(request)), 201));

  api.route("get", "/v1/tokens", {
    id: "listTokens",
    summary: "List the live tokens, without their secrets",
    need: "admin",
    reply: z.object({ tokens: z.array(z.object({ id: z.string(), ...scope, expiresAt: z.string().nullable() })) }),
  }, async ({ reach }) => json({ tokens: await reach.whole.tokens.list() }));

  api.route("delete", "/v1/tokens/{id}", {
    id: "revokeToken",
    summary: "Revoke a token",
    need: "admin",
  }, (call) => call.reach.whole.tokens.revoke(call.param("id")).then(noContent));
}
