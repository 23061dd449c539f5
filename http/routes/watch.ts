// `watch`, as server-sent events. Each message is the whole result, so a stream that connects again needs no place.
import { watchPortOf } from "../../actors/api/live.ts";
import { type WatchEvent, watchEvents } from "../../actors/feed/watch/watch.ts";
import { cellReader, jsonTextWriter } from "../../storage/schema/values.ts";
import type { Api, RouteCall } from "../api.ts";
import { dataEvent, errorEvent, EVENT_STREAM, EVENT_STREAM_HEADERS } from "../event_stream.ts";
import { started, streamOf } from "../wire/streams.ts";
import { catchUp, freshQuery } from "./fresh.ts";
import { int64Form, replyOpening, rowsQuery, TABLE_PATH, whereIn, wholeNumber } from "./params.ts";
import { enterWait } from "./polls.ts";

const encoder = new TextEncoder();

function resultJson(call: RouteCall, { columns, rows }: Exclude<WatchEvent, "waiting">): Uint8Array {
  const members = columns.map(({ name, type }) => {
    const [label, read, write] = [
      JSON.stringify(name),
      cellReader(type),
      jsonTextWriter(type, call.query.int64 === "string"),
    ];
    return (row: Record<string, unknown>): string => `${label}:${row[name] === null ? "null" : write(read(row[name]))}`;
  });
  const texts = rows.map((row) => `{${members.map((member) => member(row)).join()}}`);
  return encoder.encode(`${replyOpening(call, columns)}"rows":[${texts.join()}]}`);
}

/** The next result is looked for only when the last has been taken, so a slow reader skips states. */
async function* messages(
  call: RouteCall,
  events: AsyncIterable<WatchEvent>,
  wait: AbortController,
): AsyncGenerator<string | Uint8Array> {
  const tokens = call.services.followerTokens;
  try {
    let began = tokens.now;
    for await (const event of events) {
      const isWaiting = event === "waiting";
      if (call.grant !== "admin") await tokens.check(call.request, isWaiting ? "nothing" : "rows", began);
      yield* isWaiting ? [": waiting\n\n"] : dataEvent(undefined, resultJson(call, event));
      began = tokens.now;
    }
  } catch (error) {
    yield errorEvent(call.failedLate(error));
  } finally {
    wait.abort();
  }
}

export function addWatchRoute(api: Api): void {
  api.route("get", `${TABLE_PATH}/watch`, {
    id: "watch",
    summary: "Follow a scan's result as server-sent events, each of which is {rows}",
    need: ["read"],
    query: {
      ...rowsQuery,
      limit: wholeNumber.optional().describe("The most rows in a result, up to 10,000."),
      int64: int64Form,
      ...freshQuery,
    },
    reply: { [EVENT_STREAM]: null },
  }, async (call) => {
    const { columns, orderBy, reverse, limit, fresh } = call.query;
    const query = { columns, where: whereIn(call), orderBy, reverse, limit };
    if (fresh) await catchUp(call);
    const wait = enterWait(call);
    try {
      const port = watchPortOf(call.table, call.reach.host, call.reach.followerSignal(wait.signal));
      // The first result is read before the status is sent, so that a mistake gets its own.
      const events = await started(watchEvents(port, query, wait.signal));
      return new Response(streamOf(messages(call, events, wait), () => wait.abort()), {
        headers: EVENT_STREAM_HEADERS,
      });
    } catch (error) {
      wait.abort();
      throw error;
    }
  });
}
