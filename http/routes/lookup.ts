// Lookups by key.
import { z } from "../../storage/schema/zod.ts";
import type { Api } from "../api.ts";
import { catchUp, freshField, freshQuery } from "./fresh.ts";
import { int64Form, OPEN_OBJECT, replyOpening, TABLE_PATH } from "./params.ts";
import { rowShape } from "./shapes.ts";
import { storedRowsReply } from "./stored_rows.ts";

export function addLookupRoute(api: Api): void {
  // The engine checks the keys, after it has checked how many there are.
  const keys = z.unknown().refine(Array.isArray, "give an array of keys").meta({ type: "array", items: OPEN_OBJECT });
  const lookup = z.strictObject({
    keys,
    insert: z.boolean().optional().describe("First inserts the missing keys."),
    staleMs: z.number().min(0).optional().describe("An answer that the server proved fresh this recently will do."),
    fresh: freshField,
  });
  api.route("post", `${TABLE_PATH}/lookup`, {
    id: "lookup",
    summary: "Read rows by key",
    need: ["read"],
    query: { int64: int64Form, ...freshQuery },
    body: lookup,
    reply: z.object({ rows: z.array(z.union([rowShape, z.null()])) }),
  }, async (call) => {
    const { keys, insert, staleMs, fresh: freshInBody } = await call.json(lookup);
    if (insert) call.demand(["insert"]);
    const fresh = call.query.fresh || freshInBody;
    if (fresh) await catchUp(call);
    const found = await call.table.lookup(keys as unknown[], { insert, staleMs: fresh ? 0 : staleMs });
    const opening = replyOpening(call, found.state.codecs.decoder.columns);
    return storedRowsReply(call, [`${opening}"rows":[`, found, "]}"], found.meter);
  });
}
