// The events of a stream, and its ends. An EventSource connects again when a stream ends, but gives up for good at any status
// but 200, and its owner closes it at a `failure` event. So an error that will pass is told in neither way.
import { concat } from "../storage/codec/concat.ts";
import { isPassing } from "../storage/errors.ts";
import type { WireError } from "./wire/errors.ts";

export const EVENT_STREAM = "text/event-stream";
export const EVENT_STREAM_HEADERS = { "content-type": EVENT_STREAM, "x-accel-buffering": "no" } as const;

/** The least wait before an EventSource comes back. As much again is random, so that a crowd comes back spread out. */
const RETRY_MS = 1000;

/** What a follower that has stopped reading holds of an event, besides what its connection does. */
const CHUNK_BYTES = 16 << 10;

const encoder = new TextEncoder();

/** A message, as chunks that are copied from `json` one at a time. A short one is a single chunk. */
export function* dataEvent(id: string | undefined, json: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < json.length; at += CHUNK_BYTES) {
    const opening = at === 0 ? `${id === undefined ? "" : `id: ${id}\n`}data: ` : "";
    const ending = at + CHUNK_BYTES >= json.length ? "\n\n" : "";
    yield concat([encoder.encode(opening), json.subarray(at, at + CHUNK_BYTES), encoder.encode(ending)]);
  }
}

/** A stream's last event. */
export function errorEvent(error: WireError): string {
  const data = `data: ${JSON.stringify({ error })}\n\n`;
  if (!isPassing(error.code)) return `event: failure\n${data}`;
  return `retry: ${Math.round(RETRY_MS * (1 + Math.random()))}\nevent: interrupted\n${data}`;
}

/** A stream that only says `error`, if the request was for one and would otherwise never come back. */
export function interruptedStream({ method, url, headers }: Request, error: WireError): Response | undefined {
  const follows = method === "GET" && headers.get("accept") === EVENT_STREAM &&
    /\/(changes|watch)$/.test(new URL(url).pathname);
  if (!follows || !isPassing(error.code)) return undefined;
  // Every EventSource sends this header. Other followers can read a 429, and back off by it.
  if (error.code === "overloaded" && headers.get("cache-control") !== "no-cache") return undefined;
  // By the standard, an event with no id at the start of a stream clears the follower's place.
  const place = headers.get("last-event-id");
  return new Response(`${place ? `id: ${place}\n` : ""}${errorEvent(error)}`, { headers: EVENT_STREAM_HEADERS });
}
