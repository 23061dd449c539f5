// One long poll for many feeds, so that a client which follows many things needs one connection. It is answered as soon
// as any of them has changes. Its tables are in its body, so the caller's rights are checked for each feed.
import { changesIn } from "../../actors/feed/page.ts";
import { FreshetError } from "../../storage/errors.ts";
import { MIB } from "../../storage/limits.ts";
import { allOf } from "../../storage/map_concurrently.ts";
import { z } from "../../storage/schema/zod.ts";
import { demand } from "../access.ts";
import type { Api, RouteCall } from "../api.ts";
import { joinedReply, pageJson } from "../page_text.ts";
import { STATUS_OF_CODE, toWireError } from "../wire/errors.ts";
import { SHARED_FEEDS_MAX } from "../wire/limits.ts";
import { catchUp, freshField } from "./fresh.ts";
import { int64Form, untouchedObject } from "./params.ts";
import { pollPage, waitField, WAITING_BODY } from "./polls.ts";
import { changePageShape, errorShape } from "./shapes.ts";

/** Once the reply has this much, later pages are left out. */
const REPLY_BYTES = 8 * MIB;

const feedShape = z.strictObject({
  table: z.string(),
  from: z.string().optional(),
  columns: z.array(z.string()).optional(),
  where: untouchedObject.optional(),
  limit: z.number().optional(),
  fresh: freshField,
});
const pollShape = z.strictObject({ feeds: z.array(feedShape).min(1).max(SHARED_FEEDS_MAX), wait: waitField });

type Json = string | Uint8Array<ArrayBuffer>;

/** A feed's own mistake is its own result. Any other failure is the whole request's. */
function isOwnFault(error: unknown): boolean {
  return error instanceof FreshetError && STATUS_OF_CODE[error.code] < 429 && error.code !== "unauthorized";
}

async function results(call: RouteCall, { feeds, wait }: z.output<typeof pollShape>): Promise<Json[]> {
  const cut = new AbortController();
  let bytes = 0;
  const resultOf = async ({ table: name, fresh, ...feed }: z.output<typeof feedShape>): Promise<Json> => {
    try {
      demand(call.grant, ["read"], name);
      const table = call.reach.table(name);
      if (fresh) await catchUp(call, table);
      const page = await pollPage(call, wait, (waiting) => table.readChanges({ ...feed, ...waiting }), cut.signal);
      const hasChanges = changesIn(page) > 0;
      if (hasChanges || !page.caughtUp) cut.abort();
      if (hasChanges && bytes >= REPLY_BYTES) return "null";
      const text = pageJson(call, page);
      bytes += text.length;
      return text;
    } catch (error) {
      cut.abort();
      if (!isOwnFault(error)) throw error;
      return JSON.stringify({ error: toWireError(error, call.context.env.id) });
    }
  };
  return await allOf(feeds.map(resultOf));
}

export function addSharedPollRoute(api: Api): void {
  api.route("post", "/v1/changes", {
    id: "pollChanges",
    summary: "Read a page of each of several feeds, waiting until any has changes",
    need: "token",
    needText: "Needs a token that can read each feed's table. A feed that it cannot read has an error as its result.",
    query: { int64: int64Form },
    body: pollShape,
    reply: z.object({
      results: z.array(z.union([changePageShape, errorShape, z.null()]))
        .describe("One for each feed. Null where the reply had no room for the page: ask again."),
    }),
  }, async (call) => {
    const pages = await results(call, await call.json(pollShape, WAITING_BODY));
    return joinedReply(['{"results":[', ...pages.flatMap((page, at) => at === 0 ? [page] : [",", page]), "]}"]);
  });
}
