// Sends atomic commits and plain writes, with their retries, and keeps what each try was told.
import type { EmbeddedDatabase } from "../../../actors/api/database.ts";
import { toAtomicResult } from "../../../actors/api/results.ts";
import { hasCode } from "../../../storage/errors.ts";
import { type CommitAnswer, type Step, withSteps } from "../../model/conditions.ts";
import { assert } from "../../support/assert.ts";
import type { Cluster, Span } from "../cluster.ts";
import type { Instance } from "../instance.ts";
import { type SchemaChanges, spareColumnsOf } from "../schema_changes.ts";
import { withRetries } from "../writers.ts";

/** A plain write's answer is given as that of a commit of one step. */
export type TryAnswer = CommitAnswer & { readonly duplicate?: boolean };

export interface Try {
  readonly span: Span;
  readonly instance: Instance;
  /** There is none if the outcome is unknown, or if it named a column or a table that was gone. */
  answer?: TryAnswer;
}

export interface Call {
  readonly label: string;
  readonly steps: readonly Step[];
  readonly isAtomic: boolean;
  readonly idempotencyKey?: string;
  /** With one, the tries are a client's attempts of one call. Without, they are a user's repeats. */
  readonly callId?: string;
  /** Whether a step on the scratch table goes before `steps`. The audit leaves that one out. */
  readonly usesScratch: boolean;
  readonly tries: Try[];
}

/** A table that is dropped and made again in mid-run. */
export const SCRATCH = { name: "scratch", columns: { id: "int32" }, buckets: 3, bucketKey: ["id"] } as const;
const SCRATCH_STEP: Step = { table: SCRATCH.name, op: "append", rows: [{ id: 0 }, { id: 1 }, { id: 2 }] };

async function commit(db: EmbeddedDatabase, call: Call): Promise<TryAnswer> {
  if (!call.usesScratch) return await commitSteps(db, call);
  const answer = await commitSteps(db, { ...call, steps: [SCRATCH_STEP, ...call.steps] });
  return answer.ok ? { ...answer, results: answer.results.slice(1) } : { ...answer, step: answer.step - 1 };
}

async function commitSteps(db: EmbeddedDatabase, { steps, idempotencyKey, callId }: Call): Promise<TryAnswer> {
  try {
    if (callId) return toAtomicResult(await db.commitSteps(steps, { idempotencyKey }, callId));
    return await withSteps(db.atomic(), steps).commit({ idempotencyKey });
  } catch (error) {
    // An overflow depends on the stored row, so it is an answer like any other.
    if (!hasCode(error, "invalid") || error.details.column !== "n") throw error;
    return { ok: false, step: error.details.step, row: error.details.row, invalid: true };
  }
}

async function write(db: EmbeddedDatabase, { steps: [step], idempotencyKey, callId }: Call): Promise<TryAnswer> {
  const { table: name, op, rows, ...options } = step;
  const table = callId ? db.table(name).forCall(callId) : db.table(name);
  const { duplicate, ...result } = await table[op](rows, { ...options, idempotencyKey });
  return { ok: true, duplicate, results: [result] };
}

function kindOf({ ok, invalid, duplicate }: TryAnswer): string {
  if (ok) return duplicate ? "a repeat" : "made";
  return invalid ? "an overflow" : "unmet";
}

export class Calls {
  readonly all: Call[] = [];

  constructor(private readonly cluster: Cluster, private readonly schemas: Record<string, SchemaChanges>) {}

  /** A call with a key is sent again until it is answered, and at times while it is still running. */
  async send(steps: readonly Step[], isAtomic: boolean, first?: Instance): Promise<void> {
    const { cluster, cluster: { random } } = this;
    const number = this.all.length;
    const keyed = random.chance(0.6);
    const call: Call = {
      label: `${isAtomic ? "atomic" : steps[0].op} #${number}`,
      steps,
      isAtomic,
      ...keyed && { idempotencyKey: `key ${number}`, ...random.chance(0.4) && { callId: `call-id-${number}` } },
      usesScratch: isAtomic && steps.some(({ op }) => op !== "check") && random.chance(0.2),
      tries: [],
    };
    this.all.push(call);
    const done = () => call.tries.some(({ span }) => span.outcome !== "unknown");
    const next = () => this.#try(call, first && call.tries.length === 0 ? first : cluster.pick());
    await withRetries(cluster, { keyed, done, quits: 0.1 }, next);
  }

  async #try(call: Call, instance: Instance): Promise<boolean> {
    const { cluster } = this;
    const attempt: Try = { span: cluster.begin(), instance };
    call.tries.push(attempt);
    const named = call.steps.flatMap(({ table, rows }) => spareColumnsOf(rows).map((column) => ({ table, column })));
    // An alter in the middle of a plain write that names its column leaves that in doubt.
    const expected = named.length === 0 ? [] : ["invalid", ...call.isAtomic ? [] : ["unavailable"]];
    if (call.usesScratch) expected.push("not_found");
    const answer = await cluster.call(
      call.label,
      (db) => (call.isAtomic ? commit : write)(db, call),
      expected,
      instance,
    );
    if (answer.ok) {
      attempt.answer = answer.value;
      cluster.finish(attempt.span);
      if (call.isAtomic) cluster.count(`atomic commit: ${kindOf(answer.value)}`);
    } else if (answer.code === "invalid") {
      const isGone = ({ table, column }) =>
        this.schemas[table].since(attempt.span.start).some((spare) => !spare.includes(column));
      assert.ok(named.some(isGone), `${call.label} was valid, and was refused`);
      cluster.finish(attempt.span, "refused");
    } else if (answer.code === "not_found") cluster.finish(attempt.span, "refused");
    return attempt.span.outcome !== "unknown";
  }
}
