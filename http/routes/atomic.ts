// The route of atomic commits. Its tables are in its body, so the caller's rights are checked once that has been read.
import type { SentStep } from "../../actors/api/atomic.ts";
import type { Right } from "../../actors/metadata/tokens.ts";
import type { Committed } from "../../actors/write/atomic/commit.ts";
import { atStep } from "../../storage/errors.ts";
import { demand, type Grant, rightFor } from "../access.ts";
import { type Api, json, type RouteCall } from "../api.ts";
import { commitShape, withSteps } from "./atomic_body.ts";
import { outcomeParts, outcomeReply } from "./outcomes.ts";
import { int64Form } from "./params.ts";
import { atomicResultShape } from "./shapes.ts";
import { idempotencyKeyOf, KEY_HEADER, keyQuery } from "./writes.ts";

/** `if` and `returning` tell of stored rows. That an `insert` did not hold tells no more than a plain one's `changed`. */
function rightsFor(step: SentStep): Right[] {
  if (step.op === "check") return ["read"];
  const right = rightFor(step.op);
  return step.if !== undefined || step.returning ? [right, "read"] : [right];
}

function demandEvery(grant: Grant, steps: readonly SentStep[]): void {
  steps.forEach((step, index) => {
    try {
      demand(grant, rightsFor(step), step.table);
    } catch (error) {
      throw atStep(error, index);
    }
  });
}

function commitReply(call: RouteCall, committed: Committed): Response {
  if (!committed.ok || !committed.results.some(({ returned }) => returned)) return json(committed);
  const results = committed.results.flatMap((result, step) => [step === 0 ? "" : ",", ...outcomeParts(call, result)]);
  return outcomeReply(call, [`{"ok":true,"duplicate":${committed.duplicate},"results":[`, ...results, "]}"]);
}

export function addAtomicRoute(api: Api): void {
  api.route("post", "/v1/atomic", {
    id: "commitAtomic",
    summary: "Check and write rows of several tables, all or nothing",
    need: "token",
    needText:
      "Needs a token that covers every step: read for a check, insert or write for a write, and read too for if or returning.",
    query: { ...keyQuery, int64: int64Form },
    headers: KEY_HEADER,
    body: commitShape,
    reply: atomicResultShape,
  }, async (call) => {
    const { callId, grant, reach } = call;
    const options = { idempotencyKey: idempotencyKeyOf(call) };
    const committed = await withSteps(
      call,
      (steps) => demandEvery(grant, steps),
      (steps) => reach.commitSteps(steps, options, callId),
    );
    return commitReply(call, committed);
  });
}
