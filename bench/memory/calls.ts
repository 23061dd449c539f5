// Atomic commits and writes with `returning` at their limits. Each is made embedded, and through the client.
import { type Database, FreshetError, type TableDefinition } from "../../mod.ts";
import {
  ATOMIC_BUCKETS_MAX,
  ATOMIC_BYTES_MAX,
  ATOMIC_STEPS_MAX,
  BODY_BYTES_MAX,
  RETURNED_BYTES_MAX,
  RETURNED_ROWS_MAX,
} from "../../storage/limits.ts";
import { importing, largeRow, scattered, times } from "./bodies.ts";
import type { Target } from "./target.ts";

type Row = { id: number; text?: string; note?: number };

export interface CallScenario {
  readonly name: string;
  readonly table: Omit<TableDefinition, "name">;
  /** Stores rows first. */
  fill?(target: Target): Promise<unknown>;
  readonly callers: number;
  /** Made once and shared by the callers, so that the peak is Freshet's and not theirs. */
  rows(): Row[];
  call(db: Database, rows: Row[], idempotencyKey: string): Promise<unknown>;
}

const ONE_BUCKET = { columns: { id: "int32", text: "string?", note: "int32?" }, primaryKey: ["id"] } as const;
const WIDEST = { ...ONE_BUCKET, buckets: ATOMIC_BUCKETS_MAX };

/** What the smallest row counts as, towards a commit's limit. */
const TINY_ROW_BYTES = 12;
const LARGE_ROW_BYTES = 100_000;
/** Leaves room under a limit in bytes for keys and framing. */
const NEARLY = 0.98;

/** A patch's change has the row before and the row after, so these make nearly as many bytes as a commit may. */
const PATCHED_ROWS = Math.floor(NEARLY * BODY_BYTES_MAX / 2 / LARGE_ROW_BYTES);
const RETURNED_ROW_BYTES = Math.floor(NEARLY * RETURNED_BYTES_MAX / RETURNED_ROWS_MAX);

function tinyRows(count: number): Row[] {
  return times(count, (n) => ({ id: scattered(n) }));
}

function largeRows(): Row[] {
  const text = "x".repeat(LARGE_ROW_BYTES);
  return times(Math.floor(ATOMIC_BYTES_MAX / LARGE_ROW_BYTES), (id) => ({ id, text }));
}

function committing(op: "upsert" | "patch", options?: { returning: true }): CallScenario["call"] {
  return (db, rows, idempotencyKey) => db.atomic()[op]("t", rows, options).commit({ idempotencyKey });
}

/** The repeat reads the returned rows back from what the first call stored with its key. */
function twice(call: CallScenario["call"]): CallScenario["call"] {
  return async (db, rows, idempotencyKey) => {
    await call(db, rows, idempotencyKey);
    await call(db, rows, idempotencyKey);
  };
}

/** Tiny patches of `count` stored rows of `bytes` each. */
function patchesOfStored(count: number, bytes: number): Pick<CallScenario, "fill" | "rows"> {
  const rowBytesMax = largeRow(bytes)(count).length + 1;
  return { fill: importing(count * rowBytesMax, largeRow(bytes)), rows: () => times(count, (id) => ({ id, note: 1 })) };
}

const RETURNED = patchesOfStored(RETURNED_ROWS_MAX, RETURNED_ROW_BYTES);

const SINGLE_CALLS: Omit<CallScenario, "callers">[] = [
  {
    name: "atomic: 4 MiB of tiny rows in 64 buckets",
    table: WIDEST,
    rows: () => tinyRows(Math.floor(ATOMIC_BYTES_MAX / TINY_ROW_BYTES)),
    call: committing("upsert"),
  },
  {
    name: "atomic: 10,000 steps in 64 buckets",
    table: WIDEST,
    rows: () => tinyRows(ATOMIC_STEPS_MAX),
    call: (db, rows, idempotencyKey) =>
      rows.reduce((atomic, row) => atomic.upsert("t", row, { if: { note: { isNull: true } } }), db.atomic())
        .commit({ idempotencyKey }),
  },
  { name: "atomic: 4 MiB in rows of 100 KB", table: WIDEST, rows: largeRows, call: committing("upsert") },
  {
    name: "atomic: tiny patches of 31 MiB of stored rows in 64 buckets",
    table: WIDEST,
    ...patchesOfStored(PATCHED_ROWS, LARGE_ROW_BYTES),
    call: committing("patch"),
  },
  {
    name: "atomic: tiny patches of 200 MB of stored rows, which is too much",
    table: WIDEST,
    ...patchesOfStored(2000, LARGE_ROW_BYTES),
    call: committing("patch"),
  },
  {
    name: "returning: 16 MiB from a patch with a key, and its repeat",
    table: ONE_BUCKET,
    ...RETURNED,
    call: twice((db, rows, idempotencyKey) => db.table("t").patch(rows, { returning: true, idempotencyKey })),
  },
  {
    name: "returning: 16 MiB from an atomic commit with a key, and its repeat",
    table: WIDEST,
    ...RETURNED,
    call: twice(committing("patch", { returning: true })),
  },
];

export const CALL_SCENARIOS: readonly CallScenario[] = SINGLE_CALLS.flatMap((scenario) => [
  { ...scenario, name: `${scenario.name}, alone`, callers: 1 },
  { ...scenario, name: `${scenario.name}, 16 at once`, callers: 16 },
]);

/** Gives "ok" or an error's code for each caller. */
export function makeCalls(db: Database, { callers, rows, call }: CallScenario): Promise<string[]> {
  const shared = rows();
  return Promise.all(times(callers, async (caller) => {
    try {
      await call(db, shared, `key ${caller}`);
      return "ok";
    } catch (error) {
      if (error instanceof FreshetError) return error.code;
      throw error;
    }
  }));
}
