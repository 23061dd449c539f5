// Random tables, and random steps to take on them. A step holds only numbers, so it fits any table and shrinks well.
import type { TableDefinition, TtlDefinition } from "../../storage/schema/definition_types.ts";
import * as fc from "../support/fast_check.ts";
import { someColumns } from "./random_queries.ts";
import { type Choose, ENGINES, functionsFor, KEY_COLUMNS, mergeOf, PARTITIONINGS, VALUE_COLUMNS } from "./shapes.ts";

export const KINDS = ["log", ...ENGINES] as const;

const STEP_WEIGHTS = {
  write: 10,
  commit: 6,
  repeat: 2,
  lookup: 2,
  scan: 5,
  aggregate: 1,
  maintain: 4,
  reopen: 2,
  alter: 2,
  alterIndexes: 3,
  buildAStep: 1,
  backUp: 1,
  dropPartitions: 1,
  rescale: 1,
  load: 1,
  createView: 3,
  readView: 3,
  rescaleView: 1,
};

const LIFECYCLE_STEP_WEIGHTS = {
  ...STEP_WEIGHTS,
  passTime: 5,
  passGracePeriod: 2,
  setTtl: 2,
  deleteWhere: 2,
  erase: 4,
  widen: 2,
  declareOlder: 3,
  declareNewer: 1,
};

const picks = (length: number) => fc.array(fc.noBias(fc.nat(839)), { minLength: length, maxLength: length });

const stepBy = (weights: Record<string, number>) =>
  fc.record({
    name: fc.noBias(fc.constantFrom(
      ...Object.entries(weights).flatMap(([name, weight]) => new Array<string>(weight).fill(name)),
    )),
    picks: picks(24),
    /** Most steps are taken on the first of the two tables. */
    table: fc.noBias(fc.constantFrom(0, 0, 0, 0, 1)),
    rows: fc.array(picks(12), { minLength: 1, maxLength: 12 }),
  });

export function scenarioOf(lifecycle = false) {
  return fc.record({
    tables: fc.tuple(picks(36), picks(36)),
    steps: fc.array(stepBy(lifecycle ? LIFECYCLE_STEP_WEIGHTS : STEP_WEIGHTS), { maxLength: 40, size: "max" }),
  });
}

/** Chooses by each of the numbers in turn, then by sums of them. */
export function chooser(numbers: readonly number[]): Choose {
  let turn = 0;
  return (options) => {
    const [lap, at] = [Math.floor(turn / numbers.length), turn++ % numbers.length];
    return options[(numbers[at] + (lap && numbers[(at + lap) % numbers.length] >> 2)) % options.length];
  };
}

export function definitionOf(name: string, kind: typeof KINDS[number], choose: Choose): TableDefinition {
  const values = {
    ...VALUE_COLUMNS,
    price: choose(["decimal(6,2)?", "decimal(6,2)?", "decimal(6,2)"]),
    ok: "boolean?",
    more: choose(["float64?", "date?", "string?"]),
  };
  const common = { name, columns: { ...KEY_COLUMNS, ...values }, partitionBy: choose(PARTITIONINGS) };
  if (kind === "log") {
    const spread = choose([{}, { bucketKey: ["id"] }, { assigner: "round_robin" } as const]);
    return { ...common, buckets: choose([1, 2, 3]), ...spread };
  }
  const functions = Object.fromEntries(
    Object.entries(values).map(([name, type]) => [name, choose(functionsFor(type))]),
  );
  const extra = choose([undefined, undefined, "autoIncrement", "rowKind"]);
  const changelog = choose(["full", "full", "wal"] as const);
  const indexNames = changelog === "full" ? choose([[], [], ["a"], ["a", "b"], ["a", "b", "c"]]) : [];
  const indexes = Object.fromEntries(indexNames.map((name) => [name, someColumns(common.columns, choose)]));
  return {
    ...common,
    primaryKey: ["region", "id"],
    merge: mergeOf(kind, functions),
    changelog,
    ...indexNames.length > 0 && { indexes },
    deletes: choose(["allow", "allow", "allow", "allow", "allow", "ignore", "reject"]),
    ...choose([{}, { buckets: 2 }, { buckets: 3, bucketKey: ["id"] }, POSTPONED]),
    ...extra === "autoIncrement" && { columns: { ...common.columns, seq: "int64" }, autoIncrement: "seq" },
    ...extra === "rowKind" && { columns: { ...common.columns, kind: "string" }, rowKind: "kind" },
    ...extra === "rowKind" && choose([{}, { updateBefore: "ignore" } as const]),
  };
}

export const TIME_FIELDS = ["hour(at)", "hour(at)", "day(at)"];

/** A log's is over the column that it is partitioned by. */
export function ttlFor({ columns, primaryKey }: TableDefinition, choose: Choose): TtlDefinition {
  const times = Object.keys(columns).filter((name) => /^(date|timestamp)/.test(columns[name]));
  return {
    column: primaryKey ? choose(["at", ...times]) : "at",
    after: choose(["0s", "30m", "1h", "2h"]),
    ...choose([{}, {}, { archive: true }]),
  };
}

/** Adds a time, and most often a ttl. */
export function withLifecycle(plain: TableDefinition, choose: Choose): TableDefinition {
  const definition = {
    ...plain,
    columns: { ...plain.columns, at: "timestamp?", ratio: "float32?" },
    ...!plain.primaryKey && { partitionBy: [...plain.partitionBy!, choose(TIME_FIELDS)] },
  };
  const hasTtl = plain.changelog !== "wal" && choose([true, true, true, false]);
  return hasTtl ? { ...definition, ttl: ttlFor(definition, choose) } : definition;
}

const POSTPONED = { buckets: "postpone", postpone: { targetRows: 4, maxBuckets: 4 } } as const;
