// Routes for the named consumers that keep a place in a table's feed.
import { z } from "../../storage/schema/zod.ts";
import { type Api, json, noContent, type RouteCall } from "../api.ts";
import { TABLE_PATH } from "./params.ts";

export const CONSUME_TEXT = "Needs a token that can consume, or both read and write.";

export function addConsumerRoutes(api: Api): void {
  // A consumer's place is stored state, which a read-only token must not be able to move.
  const need = ["consume"] as const;
  const needText = CONSUME_TEXT;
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
    api.route(
      "post",
      `${path}/${verb}`,
      { id: `${verb}Consumer`, summary, need, needText, body, reply },
      async (call) => {
        const result = await act(call.table.consumers, call.param("name"), await call.json(body));
        return reply ? json(result) : noContent();
      },
    );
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
  api.route("delete", path, { id: "dropConsumer", summary: "Forget a consumer", need, needText }, async (call) => {
    await call.table.dropConsumer(call.param("name"));
    return noContent();
  });
}
