// Lookups by key. As JSON, rows can take a hundred times what they do as stored, so a large reply is streamed.
import { decodeRows } from "../../actors/read/columns.ts";
import type { FoundRows } from "../../actors/read/lookup.ts";
import type { ByteString } from "../../storage/byte_string.ts";
import { FreshetError } from "../../storage/errors.ts";
import { jsonRowBytes, jsonRows, TEXT_BYTES } from "../../storage/formats/write.ts";
import { systemHost } from "../../storage/host.ts";
import { Pacer } from "../../storage/pacer.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, JSON_HEADERS, type RouteCall } from "../api.ts";
import { SILENCE_MS_MAX } from "../bodies.ts";
import { int64Form, OPEN_OBJECT, replyOpening, TABLE_PATH } from "./params.ts";
import { rowShape } from "./shapes.ts";

type StoredRows = readonly (ByteString | undefined)[];

const RECHECK_MS = 1000;

function rowsJson(call: RouteCall, { state }: FoundRows, values: StoredRows): string {
  const present = values.filter((value) => value !== undefined);
  const texts = jsonRows(decodeRows(state.codecs.decoder, present), call.query.int64 === "string").values();
  return values.map((value) => value === undefined ? "null" : texts.next().value).join();
}

/** Where the slice of `values` that starts at `start` ends. */
function sliceEnd(values: StoredRows, start: number, rowBytes: number): number {
  let end = start;
  for (let bytes = 0; end < values.length && bytes < TEXT_BYTES; end++) bytes += rowBytes + (values[end]?.length ?? 0);
  return end;
}

function streamed(call: RouteCall, found: FoundRows, opening: string, rowBytes: number): ReadableStream<Uint8Array> {
  const { values } = found;
  const count = values.length;
  const pacer = new Pacer(systemHost);
  let cancelTimer = (): void => {};
  const letGo = (): void => {
    cancelTimer();
    values.length = 0;
    found.meter[Symbol.dispose]();
  };
  // A reader may pause for any time while there is room. One that has vanished must not keep others waiting.
  const watch = (ms: number): void => {
    cancelTimer();
    cancelTimer = systemHost.timer(ms, () => found.meter.othersWait ? letGo() : watch(RECHECK_MS), true);
  };
  watch(SILENCE_MS_MAX);
  async function* chunks(): AsyncGenerator<string> {
    try {
      for (let start = 0, end = 0; start < count; start = end) {
        await pacer.pause();
        if (values.length === 0) throw new FreshetError("unavailable", "Cannot finish a reply that nobody is reading.");
        watch(SILENCE_MS_MAX);
        end = sliceEnd(values, start, rowBytes);
        yield (start === 0 ? opening : ",") + rowsJson(call, found, values.slice(start, end));
      }
    } finally {
      letGo();
    }
    yield "]}";
  }
  return call.stream(chunks(), letGo);
}

/** It gives the lookup's room back when the rows have gone. */
function lookupReply(call: RouteCall, found: FoundRows): Response {
  const { columns } = found.state.codecs.decoder;
  const opening = `${replyOpening(call, columns)}"rows":[`;
  const rowBytes = jsonRowBytes(columns);
  if (found.meter.bytes + found.values.length * rowBytes > TEXT_BYTES) {
    return new Response(streamed(call, found, opening, rowBytes), { headers: JSON_HEADERS });
  }
  using _meter = found.meter;
  return new Response(`${opening}${rowsJson(call, found, found.values)}]}`, { headers: JSON_HEADERS });
}

export function addLookupRoute(api: Api): void {
  // The engine checks the keys, after it has checked how many there are.
  const keys = z.unknown().refine(Array.isArray, "give an array of keys").meta({ type: "array", items: OPEN_OBJECT });
  const lookup = z.strictObject({
    keys,
    insert: z.boolean().optional().describe("First inserts the missing keys."),
    staleMs: z.number().min(0).optional().describe("An answer that the server proved fresh this recently will do."),
  });
  api.route("post", `${TABLE_PATH}/lookup`, {
    id: "lookup",
    summary: "Read rows by key",
    need: ["read"],
    query: { int64: int64Form },
    body: lookup,
    reply: z.object({ rows: z.array(z.union([rowShape, z.null()])) }),
  }, async (call) => {
    const { keys, insert, staleMs } = await call.json(lookup);
    if (insert) call.demand(["write"]);
    return lookupReply(call, await call.table.lookup(keys as unknown[], { insert, staleMs }));
  });
}
