// Sends the outcome of a write with `if` or `returning`, alone or as a step of a commit.
import type { StepWritten } from "../../actors/write/atomic/commit.ts";
import type { Room } from "../../storage/room.ts";
import type { RouteCall } from "../api.ts";
import { replyOpening } from "./params.ts";
import { type ReplyPart, type RowsHold, storedRowsReply } from "./stored_rows.ts";

/** One result, as a JSON object. */
export function outcomeParts(call: RouteCall, { returned, ...counts }: StepWritten): ReplyPart[] {
  const countsJson = JSON.stringify(counts);
  if (!returned) return [countsJson];
  const opening = replyOpening(call, returned.state.codecs.decoder.columns);
  return [`${opening}${countsJson.slice(1, -1)},"returned":[`, returned, "]}"];
}

/**
 * Returned rows count against the room for lookups' rows until they are sent. The write has been made, so they never
 * wait for it, and may overfill it.
 */
export function outcomeReply(call: RouteCall, parts: readonly ReplyPart[]): Response {
  let bytes = 0;
  for (const part of parts) {
    if (typeof part !== "string") { for (const value of part.values) bytes += value?.length ?? 0; }
  }
  return storedRowsReply(call, parts, holdIn(call.reach.repliesRoom, bytes));
}

function holdIn(room: Room, bytes: number): RowsHold {
  const reservation = room.take(bytes);
  return {
    bytes,
    get othersWait(): boolean {
      return room.waiting > 0 || room.bytes > room.bytesMax;
    },
    [Symbol.dispose]: () => reservation[Symbol.dispose](),
  };
}
