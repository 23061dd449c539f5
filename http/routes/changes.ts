// The change feed, as a long poll or as server-sent events.
import { BEHIND_WAIT_MS } from "../../actors/feed/follow.ts";
import { changesIn, type FeedPage } from "../../actors/feed/page.ts";
import { hasCode } from "../../storage/errors.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, type CallWith, JSON_HEADERS } from "../api.ts";
import { dataEvent, errorEvent, EVENT_STREAM, EVENT_STREAM_HEADERS } from "../event_stream.ts";
import { pageJson } from "../page_text.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { streamOf } from "../wire/streams.ts";
import { catchUp, freshQuery } from "./fresh.ts";
import { columnList, int64Form, TABLE_PATH, whereIn, whereParameter, wholeNumber } from "./params.ts";
import { pollPage, schemaField, type Waiting, waitParameter } from "./polls.ts";
import { changePageShape } from "./shapes.ts";

/** Shorter than the idle limits of common proxies. It is also how a follower that vanished is noticed. */
const HEARTBEAT_MS = 15_000;

/** A `+` that was typed into a URL arrives as a space. Between a time and its offset it can mean nothing else. */
const LOST_PLUS = /(?<=\d:\d\d(?:\.\d+)?) (?=\d\d(?::?\d\d)?$)/;

const feedQuery = {
  from: z.string().transform((text) => text.replace(LOST_PLUS, "+")).optional().describe(
    "snapshot (the default), earliest, latest, an ISO time or a cursor.",
  ),
  columns: columnList,
  where: whereParameter,
  limit: wholeNumber.optional().describe("The most changes in a page. Default: 1000."),
  wait: waitParameter,
  schema: schemaField,
  int64: int64Form,
  ...freshQuery,
};
type FeedCall = CallWith<typeof feedQuery>;

type Read = (from: string | undefined, waiting?: Partial<Waiting> & { schema?: string }) => Promise<FeedPage>;

function readerOf(call: FeedCall): Read {
  const { columns, limit } = call.query;
  const where = whereIn(call);
  return (from, waiting) => call.table.readChanges({ from, columns, where, limit, ...waiting });
}

async function poll(call: FeedCall, read: Read): Promise<Response> {
  const { from, wait, schema } = call.query;
  const page = await pollPage(call, wait, (waiting) => read(from, { ...waiting, schema }));
  return new Response(pageJson(call, page), { headers: JSON_HEADERS });
}

/** A stream's next page, or null if it was ended. A token that lapsed during the wait gets nothing. */
async function nextPage(
  call: FeedCall,
  read: Read,
  { cursor, caughtUp }: Pick<FeedPage, "cursor" | "caughtUp">,
  { ended, signal }: { ended: AbortSignal; signal: AbortSignal },
): Promise<FeedPage | null> {
  try {
    ended.throwIfAborted();
    const tokens = call.services.followerTokens;
    const began = tokens.now;
    const page = await read(cursor, { waitMs: caughtUp ? HEARTBEAT_MS : BEHIND_WAIT_MS, signal });
    if (call.grant !== "admin") await tokens.check(call.request, page, began);
    return page;
  } catch (error) {
    if (ended.aborted) return null;
    throw error;
  }
}

/** The next page is read only when the last one has been taken, so a slow follower costs one page. */
async function* events(
  call: FeedCall,
  read: Read,
  page: FeedPage | null,
  wait: AbortController,
): AsyncGenerator<string | Uint8Array> {
  try {
    const signal = call.reach.followerSignal(wait.signal);
    let wasCaughtUp = false;
    while (page !== null) {
      const { cursor, caughtUp }: FeedPage = page;
      const isNews = changesIn(page) > 0 || !wasCaughtUp;
      const chunks = isNews ? dataEvent(cursor, pageJson(call, page)) : [`id: ${cursor}\n: waiting\n\n`];
      page = null;
      yield* chunks;
      page = await nextPage(call, read, { cursor, caughtUp }, { ended: wait.signal, signal });
      wasCaughtUp = caughtUp;
    }
  } catch (error) {
    yield errorEvent(call.failedLate(error));
  } finally {
    wait.abort();
  }
}

async function follow(call: FeedCall, read: Read): Promise<Response> {
  const headers = EVENT_STREAM_HEADERS;
  let first: FeedPage;
  try {
    first = await read(call.header("last-event-id") || call.query.from);
  } catch (error) {
    // An EventSource cannot read a refusal, and it must learn this one to start over.
    if (hasCode(error, "cursor_expired")) return new Response(errorEvent(call.failedLate(error)), { headers });
    throw error;
  }
  const wait = call.services.waits.enter();
  return new Response(streamOf(events(call, read, first, wait), () => wait.abort()), { headers });
}

export function addChangeRoutes(api: Api): void {
  api.route(
    "get",
    `${TABLE_PATH}/changes`,
    {
      id: "readChanges",
      summary: "Read a page of changes, or follow them as server-sent events",
      need: ["read"],
      query: feedQuery,
      headers: { "Last-Event-ID": "For server-sent events: a cursor, which wins over from." },
      reply: { [MEDIA_TYPES.json]: changePageShape, [EVENT_STREAM]: null },
    },
    async (call) => {
      if (call.query.fresh) await catchUp(call);
      const isStream = call.accepted([MEDIA_TYPES.json, EVENT_STREAM]) === EVENT_STREAM;
      return (isStream ? follow : poll)(call, readerOf(call));
    },
  );
}
