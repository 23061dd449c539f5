// A handler on a fresh database, called with no socket.
import { openWith } from "../../actors/api/open.ts";
import { connect } from "../../http/client/mod.ts";
import { createHandler } from "../../http/handler.ts";
import { systemHost } from "../../storage/host.ts";
import { assert } from "../support/assert.ts";

export const ADMIN = "the-admins-secret";
export const BASE = "http://localhost";
export const equal = assert.deepEqual;

/** The database has a log `log` of `n`, and a primary-key table `users` of `id` and `name`. */
export async function served(options = {}, engine = {}) {
  const kv = await Deno.openKv(":memory:");
  const clock = { skewMs: 0 };
  const host = { ...systemHost, now: () => Date.now() + clock.skewMs };
  const injected = { host, local: true, tuning: engine.tuning, cacheFile: engine.cacheFile };
  const db = await openWith({ kv, upkeep: false, ...engine.options }, injected);
  await db.createTable({ name: "log", columns: { n: "int64" } });
  await db.createTable({ name: "users", columns: { id: "int64", name: "string?" }, primaryKey: ["id"] });
  const entries = [];
  const handler = createHandler(db, { token: ADMIN, log: (entry) => entries.push(entry), ...options });

  /** Text, bytes and streams are sent as they are, and anything else as JSON. A null `token` sends none. */
  function send(method, path, { body, token = ADMIN, headers, signal } = {}) {
    const isRaw = typeof body !== "object" || body instanceof Uint8Array || body instanceof ReadableStream;
    return handler(
      new Request(new URL(path, BASE), {
        method,
        body: isRaw ? body : JSON.stringify(body),
        headers: { "content-type": "application/json", ...token && { authorization: `Bearer ${token}` }, ...headers },
        signal,
      }),
    );
  }

  async function call(method, path, request) {
    const response = await send(method, path, request);
    const text = await response.text();
    const isJson = text !== "" && response.headers.get("content-type")?.startsWith("application/json");
    const body = isJson ? JSON.parse(text) : text;
    return { status: response.status, headers: response.headers, text, body, code: body.error?.code };
  }

  async function metric(name) {
    const { text } = await call("GET", "/metrics");
    return Number(text.split("\n").find((line) => line.startsWith(`${name} `)).slice(name.length));
  }

  return {
    db,
    kv,
    clock,
    entries,
    handler,
    send,
    call,
    metric,
    async [Symbol.asyncDispose]() {
      await db.close();
      kv.close();
    },
  };
}

/** A client whose next requests land and lose their replies. Each of `afterwards` runs before one such loss. */
export function losing(handler, options = {}) {
  const afterwards = [];
  async function fetch(request) {
    const response = await handler(request);
    if (afterwards.length === 0) return response;
    await response.bytes();
    await afterwards.shift()();
    throw new TypeError("the connection was cut");
  }
  const lose = (then = () => {}) => afterwards.push(then);
  return { db: connect(BASE, { token: ADMIN, fetch, ...options }), lose };
}

export function pause(ms = 0) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Polls until `check` gives something true. The limit is there only to turn a hang into a failure. */
export async function eventually(check, limitMs = 30_000) {
  for (const end = Date.now() + limitMs; Date.now() < end; await pause(10)) {
    const result = await check();
    if (result) return result;
  }
  assert.fail(`never true: ${check}`);
}

/** Server-sent events, each as its fields, with `data` parsed. */
export async function* eventsOf(response) {
  let text = "";
  const decoder = new TextDecoder();
  for await (const chunk of response.body) {
    const blocks = (text + decoder.decode(chunk, { stream: true })).split("\n\n");
    text = blocks.pop();
    for (const block of blocks) {
      const event = Object.fromEntries(block.split("\n").map((line) => /^(\w*): (.*)$/s.exec(line).slice(1)));
      yield event.data === undefined ? event : { ...event, data: JSON.parse(event.data) };
    }
  }
}
