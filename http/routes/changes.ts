// The change feed, as a long poll or as server-sent events, and the named consumers that keep a place in it.
import { BEHIND_WAIT_MS } from "../../actors/feed/follow.ts";
import { changesIn, type FeedPage } from "../../actors/feed/page.ts";
import type { AwaitOptions } from "../../actors/feed/waiting.ts";
import { hasCode } from "../../storage/errors.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, type CallWith, json, JSON_HEADERS, noContent, type RouteCall } from "../api.ts";
import { dataEvent, errorEvent, EVENT_STREAM, EVENT_STREAM_HEADERS } from "../event_stream.ts";
import { FollowerTokens } from "../follower_tokens.ts";
import { pageJson } from "../page_text.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { streamOf } from "../wire/streams.ts";
import { catchUp, freshQuery } from "./fresh.ts";
import { columnList, int64Form, TABLE_PATH, wholeNumber } from "./params.ts";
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
  ...freshQuery,
};
type FeedCall = CallWith<typeof feedQuery>;

function read(call: FeedCall, from: string | undefined, waiting?: AwaitOptions): Promise<FeedPage> {
  return call.table.readChanges({ from, columns: call.query.columns, limit: call.query.limit, ...waiting });
}

/** Takes a place among the replies that stay open. It is given back if the caller leaves. */
function enterWait({ request: { signal: left }, services }: FeedCall, onEnd: () => void): AbortController {
  const wait = services.waits.enter();
  left.addEventListener("abort", () => wait.abort(), { signal: wait.signal });
  wait.signal.addEventListener("abort", onEnd);
  if (left.aborted || wait.signal.aborted) {
    wait.abort();
    onEnd();
  }
  return wait;
}

/** A poll takes a place only once it has to sleep. If the sleep is ended, it is answered with the page that it had. */
async function pollPage(call: FeedCall, tokens: FollowerTokens): Promise<FeedPage> {
  const { from, wait: seconds = 0 } = call.query;
  if (seconds === 0) return read(call, from);
  const began = tokens.now;
  const ended = new AbortController();
  let wait: AbortController | undefined;
  let idlePage: FeedPage | undefined;
  let hasWaited = false;
  const onPause = (): void => {
    hasWaited = true;
  };
  const onIdle = (page: FeedPage): void => {
    hasWaited = true;
    idlePage = page;
    wait ??= enterWait(call, () => ended.abort());
  };
  try {
    const waitMs = Math.min(seconds, WAIT_SECONDS_MAX) * 1000;
    const page = await read(call, from, { waitMs, signal: ended.signal, onIdle, onPause });
    if (hasWaited && call.grant !== "admin") await tokens.check(call.request, page, began);
    return page;
  } catch (error) {
    if (ended.signal.aborted) return idlePage!;
    throw error;
  } finally {
    wait?.abort();
  }
}

async function poll(call: FeedCall, tokens: FollowerTokens): Promise<Response> {
  return new Response(await pageJson(call, await pollPage(call, tokens)), { headers: JSON_HEADERS });
}

/** A stream's next page, or null if it was ended. A token that lapsed during the wait gets nothing. */
async function nextPage(
  call: FeedCall,
  tokens: FollowerTokens,
  { cursor, caughtUp }: Pick<FeedPage, "cursor" | "caughtUp">,
  ended: AbortSignal,
): Promise<FeedPage | null> {
  try {
    ended.throwIfAborted();
    const began = tokens.now;
    const page = await read(call, cursor, { waitMs: caughtUp ? HEARTBEAT_MS : BEHIND_WAIT_MS, signal: ended });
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
  tokens: FollowerTokens,
  page: FeedPage | null,
  wait: AbortController,
): AsyncGenerator<string | Uint8Array> {
  try {
    let wasCaughtUp = false;
    while (page !== null) {
      const { cursor, caughtUp }: FeedPage = page;
      const isNews = changesIn(page) > 0 || !wasCaughtUp;
      const chunks = isNews ? dataEvent(cursor, await pageJson(call, page)) : [`id: ${cursor}\n: waiting\n\n`];
      page = null;
      yield* chunks;
      page = await nextPage(call, tokens, { cursor, caughtUp }, wait.signal);
      wasCaughtUp = caughtUp;
    }
  } catch (error) {
    yield errorEvent(call.failedLate(error));
  } finally {
    wait.abort();
  }
}

async function follow(call: FeedCall, tokens: FollowerTokens): Promise<Response> {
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
  return new Response(streamOf(events(call, tokens, first, wait), () => wait.abort()), { headers });
}

export function addChangeRoutes(api: Api): void {
  const tokens = new FollowerTokens(api.services.authenticator);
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
      return isStream ? follow(call, tokens) : poll(call, tokens);
    },
  );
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
