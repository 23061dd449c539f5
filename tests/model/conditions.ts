// What `if`, `returning` and the steps of an atomic commit do, as the manual says it. It shares no code with the engine.
import type { Table } from "../../actors/api/types.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { meets } from "./queries.ts";
import { applyWrite, isDelete, type ModelChange, type Op, Refusal, type Row, type Slot, wholeRow } from "./rules.ts";

/** A plain write, or one step of an atomic commit. */
export interface Step {
  readonly table: string;
  readonly op: Op | "check";
  readonly rows: readonly Row[];
  /** For a check, null says that the keys must be absent. */
  readonly if?: Row | null;
  readonly columns?: readonly string[];
  readonly returning?: boolean;
  /** The handle of an older definition that it is sent through, that one's columns, and the table's other columns. */
  readonly through?: Table;
  readonly declared?: TableDefinition["columns"];
  readonly kept?: readonly string[];
}

/** What one row of a step did to its key. */
export interface Turn {
  readonly slot: Slot;
  readonly change?: ModelChange;
  /** An atomic commit is made only if every row holds. */
  readonly holds: boolean;
}

export interface StepAnswer {
  readonly rows: number;
  readonly changed: number;
  readonly unchanged?: readonly number[];
  readonly returned?: readonly (Row | null)[];
}

export type CommitAnswer =
  | { readonly ok: true; readonly results: readonly StepAnswer[] }
  /** With `invalid`, the commit throws. */
  | { readonly ok: false; readonly step: number; readonly row: number; readonly invalid?: true };

/** It throws a Refusal for a row that cannot be stored. */
export function takeTurn(
  definition: TableDefinition,
  slot: Slot,
  step: Omit<Step, "table" | "rows">,
  row: Row,
  nextId?: () => unknown,
): Turn {
  const { op, if: where, columns, kept } = step;
  if (op === "check") {
    return { slot, holds: where === null ? !slot.row : !!slot.row && meets(definition, slot.row, where) };
  }
  if (op === "append") {
    const after = wholeRow(definition, row);
    return { slot: { row: after }, change: { op: "insert", before: null, after }, holds: true };
  }
  const write = { op, row, columns, kept };
  const inserts = op === "upsert" && !isDelete(definition, write);
  if (where && !(slot.row ? meets(definition, slot.row, where) : inserts)) return { slot, holds: false };
  const next = applyWrite(definition, slot, write, nextId);
  return { ...next, holds: op !== "insert" || next.change !== undefined };
}

/** A handle gives numbers where its definition has int32, if they are exact. */
function asDeclared({ declared = {} }: Step, row: Row | null): Row | null {
  const isNumber = (name: string, value: unknown): boolean =>
    declared[name]?.startsWith("int32") && typeof value === "bigint" && Number.isSafeInteger(Number(value));
  return row &&
    Object.fromEntries(
      Object.entries(row).map(([name, value]) => [name, isNumber(name, value) ? Number(value) : value]),
    );
}

export function answerToStep(step: Step, turns: readonly Turn[]): StepAnswer {
  const unchanged = turns.flatMap(({ change }, index) => change ? [] : [index]);
  const counts = { rows: turns.length, changed: turns.length - unchanged.length };
  if (step.op === "check" || (!step.if && !step.returning)) return counts;
  return {
    ...counts,
    unchanged,
    ...step.returning && { returned: turns.map(({ slot }) => asDeclared(step, slot.row)) },
  };
}

/** `turnOf` applies a row. Unless the answer is `ok`, the caller must throw away all that it did. */
export function answerToCommit(steps: readonly Step[], turnOf: (step: Step, row: Row) => Turn): CommitAnswer {
  const results: StepAnswer[] = [];
  for (const [index, step] of steps.entries()) {
    const turns: Turn[] = [];
    for (const row of step.rows) {
      const failure = { ok: false, step: index, row: turns.length } as const;
      try {
        turns.push(turnOf(step, row));
      } catch (error) {
        if (error instanceof Refusal) return { ...failure, invalid: true };
        throw error;
      }
      if (!turns.at(-1)!.holds) return failure;
    }
    results.push(answerToStep(step, turns));
  }
  return { ok: true, results };
}

/** Adds the steps to a builder from `db.atomic()`. */
export function withSteps<Builder>(builder: Builder, steps: readonly Step[]): Builder {
  for (const { table, through = table, declared: _, kept: __, op, rows, ...options } of steps) {
    builder[op](through, rows, op === "check" ? options.if : options);
  }
  return builder;
}
