// JSON replies that hold stored rows. As JSON, rows can take a hundred times what they do as stored, so a large reply is
// streamed.
import { decodeRows } from "../../actors/read/columns.ts";
import type { ReturnedRows } from "../../actors/write/returned.ts";
import { FreshetError } from "../../storage/errors.ts";
import { jsonRowBytes, jsonRows, TEXT_BYTES } from "../../storage/formats/write.ts";
import { systemHost } from "../../storage/host.ts";
import { Pacer } from "../../storage/pacer.ts";
import { JSON_HEADERS, type RouteCall } from "../api.ts";
import { SILENCE_MS_MAX } from "../bodies.ts";

/** JSON text, or rows, which are written with commas between them and null for a missing one. */
export type ReplyPart = string | ReturnedRows;

/** The room that a reply's rows take in memory. Disposing of it gives that back. */
export interface RowsHold extends Disposable {
  /** Of the rows, as they are stored. */
  readonly bytes: number;
  readonly othersWait: boolean;
}

const RECHECK_MS = 1000;
/** Shorter pieces are joined, since each chunk costs a write to the socket. */
const CHUNK_LENGTH_MIN = 16_384;

function rowsJson(call: RouteCall, { state, values }: ReturnedRows): string {
  const present = values.filter((value) => value !== undefined);
  const texts = jsonRows(decodeRows(state.codecs.decoder, present), call.query.int64 === "string").values();
  return values.map((value) => value === undefined ? "null" : texts.next().value).join();
}

/** About how long a part is as JSON, besides the text in its rows. */
function frameBytes(part: ReplyPart): number {
  return typeof part === "string" ? part.length : part.values.length * jsonRowBytes(part.state.codecs.decoder.columns);
}

/** The text of the parts, in pieces of about `TEXT_BYTES` or less. */
function* pieces(call: RouteCall, parts: readonly ReplyPart[]): Generator<string> {
  for (const part of parts) {
    if (typeof part === "string") {
      yield part;
      continue;
    }
    const { state, values } = part;
    const rowBytes = jsonRowBytes(state.codecs.decoder.columns);
    for (let start = 0, end = 0; start < values.length; start = end) {
      for (let bytes = 0; end < values.length && bytes < TEXT_BYTES; end++) {
        bytes += rowBytes + (values[end]?.length ?? 0);
      }
      yield (start === 0 ? "" : ",") + rowsJson(call, { state, values: values.slice(start, end) });
    }
  }
}

/** `unsent` is its only way to the rows, so that letting go of that frees them. */
export function streamed(
  call: RouteCall,
  unsent: Iterator<string> | undefined,
  hold: RowsHold,
): ReadableStream<Uint8Array> {
  const pacer = new Pacer(systemHost);
  let cancelTimer = (): void => {};
  const letGo = (): void => {
    cancelTimer();
    unsent = undefined;
    hold[Symbol.dispose]();
  };
  // A reader may pause for any time while there is room. One that has vanished must not keep others waiting.
  const watch = (ms: number): void => {
    cancelTimer();
    cancelTimer = systemHost.timer(ms, () => hold.othersWait ? letGo() : watch(RECHECK_MS), true);
  };
  watch(SILENCE_MS_MAX);
  async function* chunks(): AsyncGenerator<string> {
    let text = "";
    try {
      for (;;) {
        await pacer.pause();
        if (!unsent) throw new FreshetError("unavailable", "Cannot finish a reply that nobody is reading.");
        const piece = unsent.next();
        if (piece.done) break;
        text += piece.value;
        if (text.length < CHUNK_LENGTH_MIN) continue;
        watch(SILENCE_MS_MAX);
        yield text;
        text = "";
      }
    } finally {
      letGo();
    }
    if (text !== "") yield text;
  }
  return call.stream(chunks(), letGo);
}

/** The parts, one after another. It disposes of `hold` when the rows have gone. */
export function storedRowsReply(call: RouteCall, parts: readonly ReplyPart[], hold: RowsHold): Response {
  if (parts.reduce((sum, part) => sum + frameBytes(part), hold.bytes) > TEXT_BYTES) {
    return new Response(streamed(call, pieces(call, parts), hold), { headers: JSON_HEADERS });
  }
  using _hold = hold;
  const texts = parts.map((part) => typeof part === "string" ? part : rowsJson(call, part));
  return new Response(texts.join(""), { headers: JSON_HEADERS });
}
