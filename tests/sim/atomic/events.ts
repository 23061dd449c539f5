// Turns calls and reads into events: things that must each have happened at one moment, and what the model has to say
// at that moment. An atomic commit is one event. A plain write or a read is one for each of its keys.
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import {
  answerToCommit,
  answerToStep,
  type CommitAnswer,
  type Step,
  type StepAnswer,
  takeTurn,
  type Turn,
} from "../../model/conditions.ts";
import type { Row } from "../../model/rules.ts";
import { show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import type { Span } from "../cluster.ts";
import type { Instance } from "../instance.ts";
import { agrees, inModelNames, mayHaveSeen } from "../schema_changes.ts";
import type { Call, Try } from "./calls.ts";
import { nameOf } from "./history.ts";
import type { KeyChange, Rows, SerialEvent } from "./serialize.ts";

type Definitions = Record<string, TableDefinition>;

/** An answer whose `changed` may be missing: a repeat does not tell it, nor a plain write for each key. */
type Told = CommitAnswer | undefined;

interface WriteEvent extends SerialEvent {
  /** The names of the keys that it writes or checks. */
  readonly keys: ReadonlySet<string>;
}

export function readEvent(span: Span, name: string, row: Row | null, covers?: (row: Row) => boolean): SerialEvent {
  return {
    span,
    follows: [],
    isExact: true,
    changesOn: (rows) => mayHaveSeen(row, rows.get(name) ?? null, covers) ? [] : undefined,
    describe: (rows) => `a read of ${name} saw ${show(row)}, and the model has ${show(rows.get(name) ?? null)}`,
  };
}

function stepAgrees(told: StepAnswer, model: StepAnswer): boolean {
  return told.rows === model.rows && (told.changed ?? model.changed) === model.changed &&
    show(told.unchanged) === show(model.unchanged) && told.returned?.length === model.returned?.length &&
    (told.returned ?? []).every((row, index) => agrees(row, model.returned![index]));
}

function answerAgrees(told: CommitAnswer, model: CommitAnswer): boolean {
  if (told.ok && model.ok) return model.results.every((result, step) => stepAgrees(told.results[step], result));
  return told.ok === model.ok && told.step === model.step && told.row === model.row && told.invalid === model.invalid;
}

function runModel(definitions: Definitions, steps: readonly Step[], isAtomic: boolean, rows: Rows) {
  const written = new Map<string, Row | null>();
  const changes: KeyChange[] = [];
  const turnOf = (step: Step, row: Row): Turn => {
    const name = nameOf(step.table, row);
    const slot = { row: written.has(name) ? written.get(name)! : rows.get(name) ?? null };
    const turn = takeTurn(definitions[step.table], slot, step, inModelNames(row));
    written.set(name, turn.slot.row);
    if (turn.change) changes.push({ ...turn.change, name });
    return turn;
  };
  const answer: CommitAnswer = isAtomic
    ? answerToCommit(steps, turnOf)
    : { ok: true, results: steps.map((step) => answerToStep(step, step.rows.map((row) => turnOf(step, row)))) };
  return { answer, changes: answer.ok ? changes : [] };
}

function writeEvent(definitions: Definitions, call: Call, steps: readonly Step[], span: Span, told: Told): WriteEvent {
  const run = (rows: Rows) => runModel(definitions, steps, call.isAtomic, rows);
  return {
    span,
    follows: [],
    keys: new Set(steps.flatMap(({ table, rows }) => rows.map((row) => nameOf(table, row)))),
    isExact: !!told &&
      (!told.ok || told.results.every(({ changed, unchanged }) => (changed ?? unchanged) !== undefined)),
    changesOn(rows) {
      const { answer, changes } = run(rows);
      return !told || answerAgrees(told, answer) ? changes : undefined;
    },
    describe: (rows) =>
      `${call.label} ${show(steps)}\n  was told ${show(told)}\n  the model: ${show(run(rows).answer)}`,
  };
}

/** The part of a plain write's answer that is about the rows with those indexes. */
function partOf({ rows, changed, unchanged, returned }: StepAnswer, indexes: readonly number[]): StepAnswer {
  return {
    rows: indexes.length,
    changed: indexes.length === rows ? changed : undefined,
    unchanged: unchanged && indexes.flatMap((index, nth) => unchanged.includes(index) ? [nth] : []),
    returned: returned && indexes.map((index) => returned[index]),
  };
}

/** For the one time that a call took effect, or may have. */
function effectEvents(definitions: Definitions, call: Call, span: Span, told: Told): WriteEvent[] {
  if (call.isAtomic) return [writeEvent(definitions, call, call.steps, span, told)];
  const [step] = call.steps;
  const byKey = Map.groupBy(step.rows.keys(), (index) => nameOf(step.table, step.rows[index]));
  return [...byKey.values()].map((indexes) => {
    const part = { ...step, rows: indexes.map((index) => step.rows[index]) };
    return writeEvent(
      definitions,
      call,
      [part],
      span,
      told && { ok: true, results: [partOf(told.results[0], indexes)] },
    );
  });
}

/** Whether the try's `changed` is all that the call did. A plain write's repeat may have stored what the first left. */
function tellsChanges(call: Call, { answer }: Try): boolean {
  return !answer.duplicate && (call.isAtomic || call.callId !== undefined || call.tries.length === 1);
}

/** All the tries that were told `ok` must tell one story. */
function checkRepeats(call: Call, made: readonly Try[]): void {
  const { label, isAtomic, callId, tries } = call;
  const outcomesOf = ({ answer }: Try) =>
    show(answer.results.map(({ unchanged, returned }) => [unchanged, returned?.map((row) => row && row.tag)]));
  assert.equal(new Set(made.map(outcomesOf)).size, 1, `a repeat of ${label} was told other outcomes`);
  const [repeats, firsts] = [true, false].map((duplicate) =>
    made.filter(({ answer }) => answer.duplicate === duplicate)
  );
  assert.ok(repeats.every(({ answer }) => answer.results.every(({ changed }) => changed === 0)), `${label} miscounts`);
  if (callId) {
    assert.equal(repeats.length, 0, `${label} took its own attempt for another call`);
    const countsOf = ({ answer }: Try) => answer.results.map(({ changed }) => changed).join();
    assert.equal(new Set(made.map(countsOf)).size, 1, `two attempts of ${label} were told other counts`);
    return;
  }
  assert.ok(!isAtomic || firsts.length <= 1, `${label} was applied again`);
  const isInDoubt = tries.some(({ span }) => span.outcome === "unknown");
  assert.ok(firsts.length > 0 || isInDoubt, `${label} was a repeat of nothing`);
}

/** With `keysExpire`, a wrong clock may have let any try of a call be applied again, so their answers prove nothing. */
function eventsOf(definitions: Definitions, call: Call, keysExpire: boolean): WriteEvent[] {
  const tries = call.tries.filter(({ span }) => span.outcome !== "refused");
  const inDoubt = ({ span }: Try): Span => ({ start: span.start, end: Infinity, outcome: "unknown" });
  // A commit of only checks ignores its key.
  if (call.steps.every(({ op }) => op === "check")) {
    return tries.flatMap(({ span, answer }) => answer ? effectEvents(definitions, call, span, answer) : []);
  }
  if (keysExpire && tries.length > 1) return tries.flatMap((one) => effectEvents(definitions, call, inDoubt(one)));

  const unmet = tries.filter(({ answer }) => answer?.ok === false)
    .flatMap(({ span, answer }) => effectEvents(definitions, call, span, answer));
  const made = tries.filter(({ answer }) => answer?.ok);
  const [first] = tries.filter(({ answer }) => answer?.ok !== false);
  if (!first) return unmet;
  let span = inDoubt(first);
  let told: Told;
  if (made.length > 0) {
    checkRepeats(call, made);
    const counted = made.find((one) => tellsChanges(call, one));
    const start = (call.isAtomic && !call.callId && counted ? counted : first).span.start;
    span = { start, end: Math.min(...made.map(({ span }) => span.end)), outcome: "done" };
    told = counted?.answer ??
      { ok: true, results: made[0].answer.results.map((result) => ({ ...result, changed: undefined })) };
    for (const { rows, changed, unchanged } of told.results) {
      if (unchanged && counted) assert.equal(changed, rows - unchanged.length, `${call.label} miscounts`);
    }
  }
  // Once a commit is made, a try with its key is a repeat, whatever the rows are by then.
  return [...unmet, ...effectEvents(definitions, call, span, told).map((event) => ({ ...event, follows: [...unmet] }))];
}

/** A request's commit has no place among its instance's calls, and a retry may have gone to another instance. */
function isInOrder({ isAtomic, callId, tries }: Call): boolean {
  return tries.length === 1 && !(isAtomic && callId);
}

/** The calls are in the order in which they began. Those that one instance answers reach each key in that order. */
export function writeEvents(definitions: Definitions, calls: readonly Call[], keysExpire: boolean): SerialEvent[] {
  const answered = new Map<Instance, WriteEvent[]>();
  return calls.flatMap((call) => {
    const events = eventsOf(definitions, call, keysExpire);
    const [{ instance, answer }] = call.tries;
    if (!isInOrder(call) || !answer) return events;
    const earlier = answered.get(instance) ?? [];
    for (const { follows, keys } of events) {
      follows.push(...earlier.filter((other) => !keys.isDisjointFrom(other.keys)));
    }
    answered.set(instance, [...earlier, ...events]);
    return events;
  });
}
