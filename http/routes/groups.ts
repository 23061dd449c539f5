// Routes for the workers of consumer groups. `actors/feed/groups/protocol.ts` says how they are used.
import { ALSO_DONE_MAX, type DeadLetter, KEY_SLOTS, RESET_SLOT, SLOTS } from "../../actors/feed/groups/protocol.ts";
import { FreshetError } from "../../storage/errors.ts";
import { z } from "../../storage/schema/zod.ts";
import { may } from "../access.ts";
import { type Api, type CallWith, json, noContent } from "../api.ts";
import { joinedReply, pageJson } from "../page_text.ts";
import { CONSUME_TEXT } from "./consumers.ts";
import { int64Form, TABLE_PATH, untouchedObject } from "./params.ts";
import { enterWait, waitField, WAITING_BODY, waitMsOf } from "./polls.ts";
import { changePageShape } from "./shapes.ts";

const where = untouchedObject.optional().describe("All of a group's workers must give the same.");
const slotCursor = { slot: z.int(), cursor: z.string() };
const slotPlace = {
  ...slotCursor,
  grant: z.string().max(128).describe("As the last sync gave it."),
  through: z.string().max(256).optional().describe("The id of the last change after the cursor that has been handled."),
  alsoDone: z.array(z.string().max(256)).max(ALSO_DONE_MAX).optional()
    .describe("The ids of later changes that have been handled too, in order. Given when a slot is handed over."),
};

const syncShape = z.strictObject({
  worker: z.string().describe("Names the worker, and is unique to it."),
  where,
  from: z.string().optional().describe("Where a new group starts."),
  leaseMs: z.number().optional(),
  progress: z.array(z.strictObject({ ...slotPlace, release: z.boolean().optional() })).max(SLOTS).optional(),
  leave: z.boolean().optional(),
});
const readShape = z.strictObject({ slots: z.array(z.strictObject(slotCursor)).max(SLOTS), where, wait: waitField });
const letterShape = z.strictObject({
  table: z.string().describe("The log table that takes it. It is made if need be."),
  letter: z.strictObject({
    change: z.strictObject({
      id: z.string(),
      op: z.string(),
      before: untouchedObject.nullable(),
      after: untouchedObject.nullable(),
      partition: untouchedObject,
      time: z.string(),
    }),
    error: z.string(),
    attempts: z.int(),
  }).optional().describe("Without it, only the table is made."),
});

async function readSlots(call: CallWith<{ int64: typeof int64Form }>): Promise<Response> {
  const { slots, where, wait: seconds } = await call.json(readShape, WAITING_BODY);
  const tokens = call.services.followerTokens;
  const began = tokens.now;
  const wait = enterWait(call);
  try {
    const request = { slots, where, waitMs: waitMsOf(seconds), signal: wait.signal };
    const { page, ...outcome } = await call.table.readGroup(call.param("name"), request);
    if (seconds && call.grant !== "admin") await tokens.check(call.request, page, began);
    return joinedReply([`${JSON.stringify(outcome).slice(0, -1)},"page":`, pageJson(call, page), "}"]);
  } catch (error) {
    if (!wait.signal.aborted) throw error;
    // The server is stopping, or the caller has left.
    return json({
      keyHashes: [],
      slots: [],
      isHeld: false,
      page: { changes: [], cursor: slots[0].cursor, caughtUp: false },
    });
  } finally {
    wait.abort();
  }
}

export function addGroupRoutes(api: Api): void {
  const path = `${TABLE_PATH}/groups/{name}`;
  const guarded = { need: ["consume"], needText: CONSUME_TEXT } as const;

  api.route("post", `${path}/sync`, {
    id: "syncGroup",
    summary: "Join a group or renew a worker's lease, store its progress, and learn its slots",
    ...guarded,
    body: syncShape,
    reply: z.object({
      slots: z.array(z.object(slotPlace)).describe("All that the worker owns now."),
      share: z.int().describe("How many it should own. It must release the others."),
      workers: z.int(),
    }),
  }, async (call) => json(await call.table.syncGroup(call.param("name"), await call.json(syncShape, WAITING_BODY))));

  api.route("post", `${path}/read`, {
    id: "readGroup",
    summary: "Read the next changes of some slots",
    ...guarded,
    query: { int64: int64Form },
    body: readShape,
    reply: z.object({
      page: changePageShape,
      keyHashes: z.array(z.int()).describe(
        `Of each change. Its slot is the remainder by ${KEY_SLOTS}. A reset has -1, and slot ${RESET_SLOT}.`,
      ),
      slots: z.array(z.int()).describe("Those that are at the page's cursor now."),
      isHeld: z.boolean().describe("They have come to a reset. Sync, pause, and read again."),
    }),
  }, readSlots);

  api.route("post", `${path}/dead-letters`, {
    id: "keepDeadLetter",
    summary: "Keep a change that its handler has failed on",
    need: ["consume"],
    needText: "Needs a token with no where that can consume, and names the dead-letter table too.",
    body: letterShape,
  }, async (call) => {
    if (call.grant !== "admin" && call.grant.rows) {
      const why = "their table could not be held to its where. Leave deadLetter out, or use a token with no where";
      throw new FreshetError("forbidden", `Cannot keep dead letters with a row token: ${why}.`);
    }
    const source = call.wholeTable;
    const { table, letter } = await call.json(letterShape);
    if (!may(call.grant, "consume", table)) {
      const why = `it does not name the table ${JSON.stringify(table.slice(0, 128))}. Add that to its tables`;
      throw new FreshetError("forbidden", `Cannot keep dead letters with this token: ${why}.`);
    }
    await source.keepDeadLetter(call.param("name"), table, letter as DeadLetter | undefined);
    return noContent();
  });

  api.route("delete", path, { id: "dropGroup", summary: "Forget a group", ...guarded }, async (call) => {
    await call.table.dropGroup(call.param("name"));
    return noContent();
  });
}
