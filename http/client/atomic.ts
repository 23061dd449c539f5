// An atomic commit as one request.
import type { SentStep } from "../../actors/api/atomic.ts";
import type { AtomicResult, StepResult } from "../../actors/api/atomic_types.ts";
import type { WriteOptions } from "../../actors/api/types.ts";
import { atStep } from "../../storage/errors.ts";
import { ATOMIC_BODY_BYTES_MAX, commitTooLarge } from "../wire/limits.ts";
import { toTypedJson } from "../wire/typed_json.ts";
import { idempotent } from "./asks.ts";
import { arrowBytes, isArrow, plainRows, withReturnedRead } from "./rows.ts";
import type { Ask, Transport } from "./transport.ts";

/** How deep a step lies in the body. */
const STEP_DEPTH = 2;

/** Objects are copied before this returns, so that changing them later has no effect. */
async function stepJson(step: SentStep, index: number, declared: string[] | number | undefined): Promise<string> {
  try {
    const rows = isArrow(step.rows) ? await arrowBytes(step.rows) : plainRows(step.rows);
    const given = Object.entries({ ...step, rows, declared }).filter(([, value]) => value !== undefined);
    return toTypedJson(Object.fromEntries(given), STEP_DEPTH);
  } catch (error) {
    throw atStep(error, index);
  }
}

async function carryingSteps(ask: Ask, steps: readonly SentStep[]): Promise<Ask> {
  // Only the first step through a handle lists its columns, and the others point to that one.
  const firstSteps = new Map<SentStep["declared"], number>();
  const texts = await Promise.all(steps.map((step, index) => {
    const first = firstSteps.get(step.declared);
    if (!step.declared || first !== undefined) return stepJson(step, index, first);
    firstSteps.set(step.declared, index);
    return stepJson(step, index, [...step.declared as ReadonlySet<string>]);
  }));
  // The server would refuse it unread, and a sender that is cut off in mid-body may never hear why.
  if (texts.reduce((sum, text) => sum + text.length, 0) > ATOMIC_BODY_BYTES_MAX) throw commitTooLarge();
  return { ...ask, body: `{"steps":[${texts.join()}]}` };
}

export async function commitSteps(
  transport: Transport,
  steps: readonly SentStep[],
  { idempotencyKey, signal }: WriteOptions,
): Promise<AtomicResult> {
  const ask: Ask = { method: "POST", path: "/v1/atomic", query: { typed: true }, repeat: "always", signal };
  const result = await transport.json<AtomicResult>(carryingSteps(idempotent(ask, idempotencyKey), steps));
  return result.ok ? { ...result, results: result.results.map((step: StepResult) => withReturnedRead(step)) } : result;
}
