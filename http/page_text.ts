// A page of changes as JSON. Followers that were given the same page share its text, so a write is turned into JSON once
// for each form that is asked for, and a follower that is slow to take it holds no copy of its own.
import { toChanges } from "../actors/feed/changes.ts";
import { type FeedPage, schemaNameOf } from "../actors/feed/page.ts";
import { jsonRows } from "../storage/formats/write.ts";
import { JSON_HEADERS, type RouteCall } from "./api.ts";
import { partitionWriter, replyOpening } from "./routes/params.ts";

const encoder = new TextEncoder();
const written = new WeakMap<FeedPage, Map<string, Uint8Array<ArrayBuffer>>>();

/** Rows come as JSON text, so the page is put together as text too. */
function pageText(call: RouteCall, page: FeedPage): string {
  const writePartition = partitionWriter(call, page.state.metadata);
  const changes = toChanges(page, (batch) => jsonRows(batch, call.query.int64 === "string")).map((change) => {
    const { id, op, before, after, partition, bucket, offset, time, snapshot, expired } = change;
    const place = `"partition":${JSON.stringify(writePartition(partition))},"bucket":${bucket},"offset":${offset}`;
    const when = `"time":"${time}"${snapshot ? ',"snapshot":true' : ""}${expired ? ',"expired":true' : ""}`;
    return `{"id":${JSON.stringify(id)},"op":"${op}","before":${before},"after":${after},${place},${when}}`;
  });
  const end = `"cursor":${JSON.stringify(page.cursor)},"caughtUp":${page.caughtUp}}`;
  const schema = call.query.typed ? `"schema":"${schemaNameOf(page)}",` : "";
  return `${replyOpening(call, page.columns)}${schema}"changes":[${changes.join()}],${end}`;
}

/** The bytes are shared, so hand on only copies of them. */
export function pageJson(call: RouteCall, page: FeedPage): Uint8Array<ArrayBuffer> {
  if (!written.has(page)) written.set(page, new Map());
  const forms = written.get(page)!;
  const form = `${call.query.int64} ${call.query.typed}`;
  if (!forms.has(form)) forms.set(form, encoder.encode(pageText(call, page)));
  return forms.get(form)!;
}

/** A JSON reply of text and of what `pageJson` gave. */
export function joinedReply(parts: readonly (string | Uint8Array<ArrayBuffer>)[]): Response {
  return new Response(new Blob([...parts]), { headers: JSON_HEADERS });
}
