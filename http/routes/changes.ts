// The change feed, as a long poll or as server-sent events, and the named consumers that keep a place in it.
import { toChanges } from "../../actors/feed/changes.ts";
import { changesIn, type FeedPage } from "../../actors/feed/page.ts";
import { hasCode } from "../../storage/errors.ts";
import { jsonRows } from "../../storage/formats/write.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, type CallWith, json, JSON_HEADERS, noContent, type RouteCall } from "../api.ts";
import { errorEvent, EVENT_STREAM, EVENT_STREAM_HEADERS } from "../event_stream.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { streamOf } from "../wire/streams.ts";
import { columnList, int64Form, partitionWriter, replyOpening, TABLE_PATH, wholeNumber } from "./params.ts";
import { changePageShape } from "./shapes.ts";

const WAIT_SECONDS_MAX = 300;
/** Shorter than the idle limits of common proxies. It is also how a follower that vanished is noticed. */
const HEARTBEAT_MS = 15_000;

/** A `+` that was typed into a URL arrives as a space. Between a time and its offset it can mean nothing else. */
const LOST_PLUS = /(?<=\d:\d\d(?:\.\d+)?) (?=\d\d(?::?\d\d)?$)/;

const feedQuery = {
  from: z.string().transform((text) => text.replace(LOST_PLUS, "+")).optional().describe(
    "snapshot (the default), earliest, latest, an ISO time or a cursor.",
  ),
  columns: columnList,
  limit: wholeNumber.optional().describe("The most changes in a page. Default: 1000."),
  wait: z.string().regex(/^\d{1,9}(\.\d+)?$/, "give seconds").transform(Number).optional()
    .describe(`Seconds to wait for a change, of which at most ${WAIT_SECONDS_MAX} count. Default: 0.`),
  int64: int64Form,
};
type FeedCall = CallWith<typeof feedQuery>;

/** Rows come as JSON text, so the page is put together as text too. */
async function pageText(call: FeedCall, page: FeedPage): Promise<string> {
  const writePartition = await partitionWriter(call);
  const changes = toChanges(page, (batch) => jsonRows(batch, call.query.int64 === "string")).map((change) => {
    const { id, op, before, after, partition, bucket, offset, time, snapshot } = change;
    const place = `"partition":${JSON.stringify(writePartition(partition))},"bucket":${bucket},"offset":${offset}`;
    const when = `"time":"${time}"${snapshot ? ',"snapshot":true' : ""}`;
    return `{"id":${JSON.stringify(id)},"op":"${op}","before":${before},"after":${after},${place},${when}}`;
  });
  const end = `"cursor":${JSON.stringify(page.cursor)},"caughtUp":${page.caughtUp}}`;
  return `${replyOpening(call, page.columns)}"changes":[${changes.join()}],${end}`;
}

function read(call: FeedCall, from: string | undefined, waitMs = 0, signal?: AbortSignal): Promise<FeedPage> {
  return call.table.readChanges({ from, columns: call.query.columns, limit: call.query.limit, waitMs, signal });
}

/** The page after `cursor`, or null if the wait was ended. A token that lapsed meanwhile gets nothing. */
async function awaitPage(call: FeedCall, cursor: string, waitMs: number, ended: AbortSignal): Promise<FeedPage | null> {
  try {
    const page = await read(call, cursor, waitMs, ended);
    if (call.grant !== "admin") await call.services.authenticator.identify(call.request);
    return page;
  } catch (error) {
    if (ended.aborted) return null;
    throw error;
  }
}

async function poll(call: FeedCall): Promise<Response> {
  const { from, wait: seconds = 0 } = call.query;
  let page = await read(call, from);
  if (changesIn(page) === 0 && page.caughtUp && seconds > 0) {
    const { signal: left } = call.request;
    const wait = call.services.waits.enter();
    left.addEventListener("abort", () => wait.abort(), { signal: wait.signal });
    if (left.aborted) wait.abort();
    try {
      page = await awaitPage(call, page.cursor, Math.min(seconds, WAIT_SECONDS_MAX) * 1000, wait.signal) ?? page;
    } finally {
      wait.abort();
    }
  }
  return new Response(await pageText(call, page), { headers: JSON_HEADERS });
}

/** The next page is read only when the last one has been taken, so a slow follower costs one page. */
async function* events(call: FeedCall, page: FeedPage | null, wait: AbortController): AsyncGenerator<string> {
  try {
    let wasCaughtUp = false;
    while (page !== null) {
      const isNews = changesIn(page) > 0 || !wasCaughtUp;
      const { cursor, caughtUp }: FeedPage = page;
      const event = `id: ${cursor}\n${isNews ? `data: ${await pageText(call, page)}` : ": waiting"}\n\n`;
      page = null;
      yield event;
      if (!wait.signal.aborted) page = await awaitPage(call, cursor, caughtUp ? HEARTBEAT_MS : 0, wait.signal);
      wasCaughtUp = caughtUp;
    }
  } catch (error) {
    yield errorEvent(call.failedLate(error));
  } finally {
    wait.abort();
  }
}

async function follow(call: FeedCall): Promise<Response> {
  const headers = EVENT_STREAM_HEADERS;
  let first: FeedPage;
  try {
    first = await read(call, call.header("last-event-id") || call.query.from);
  } catch (error) {
    // An EventSource cannot read a refusal, and it must learn this one to start over.
    if (hasCode(error, "cursor_expired")) return new Response(errorEvent(call.failedLate(error)), { headers });
    throw error;
  }
  const wait = call.services.waits.enter();
  return new Response(streamOf(events(call, first, wait), () => wait.abort()), { headers });
}

export function addChangeRoutes(api: Api): void {
  api.route("get", `${TABLE_PATH}/changes`, {
    id: "readChanges",
    summary: "Read a page of changes, or follow them as server-sent events",
    need: ["read"],
    query: feedQuery,
    headers: { "Last-Event-ID": "For server-sent events: a cursor, which wins over from." },
    reply: { [MEDIA_TYPES.json]: changePageShape, [EVENT_STREAM]: null },
  }, (call) => call.accepted([MEDIA_TYPES.json, EVENT_STREAM]) === EVENT_STREAM ? follow(call) : poll(call));
  addConsumerRoutes(api);
}

function addConsumerRoutes(api: Api): void {
  // A consumer's place is stored state, which a read-only token must not be able to move.
  const need = ["read", "write"] as const;
  const path = `${TABLE_PATH}/consumers/{name}`;
  const holder = z.string().min(1).max(128).describe("Names the worker, and is unique to it.");
  const leaseMs = z.number().optional();

  function action<T>(
    verb: string,
    summary: string,
    body: z.ZodType<T>,
    act: (consumers: RouteCall["table"]["consumers"], name: string, request: T) => Promise<{ cursor: string } | void>,
    reply?: z.ZodType,
  ): void {
    api.route("post", `${path}/${verb}`, { id: `${verb}Consumer`, summary, need, body, reply }, async (call) => {
      const result = await act(call.table.consumers, call.param("name"), await call.json(body));
      return reply ? json(result) : noContent();
    });
  }

  action(
    "acquire",
    "Take a consumer's lease, and learn its place",
    z.strictObject({ holder, from: z.string().optional(), leaseMs }),
    (consumers, name, request) => consumers.acquire(name, request),
    z.object({ cursor: z.string() }),
  );
  action(
    "renew",
    "Extend a consumer's lease",
    z.strictObject({ holder, leaseMs }),
    (consumers, name, request) => consumers.renew(name, request.holder, request.leaseMs),
  );
  action(
    "ack",
    "Store a consumer's place",
    z.strictObject({ holder, cursor: z.string() }),
    (consumers, name, request) => consumers.ack(name, request.holder, request.cursor),
  );
  action(
    "release",
    "Give up a consumer's lease",
    z.strictObject({ holder }),
    (consumers, name, request) => consumers.release(name, request.holder),
  );
  api.route("delete", path, { id: "dropConsumer", summary: "Forget a consumer", need }, async (call) => {
    await call.table.dropConsumer(call.param("name"));
    return noContent();
  });
}
