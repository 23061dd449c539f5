// Gathers the steps of an atomic commit, for the embedded engine and the HTTP client alike. It uses nothing of Deno.
// Each step is copied, so a caller may fill one object again for the next. What is wrong with its table or its rows
// is found when it is committed.
import { invalid } from "../../storage/errors.ts";
import type { WriteOp } from "../../storage/schema/batch.ts";
import { copyOf, copyOfRows } from "../../storage/schema/copy.ts";
import type { DeclaredColumns } from "../../storage/schema/declared_columns.ts";
import type { AtomicResult } from "./atomic_types.ts";
import { withReturnedAsDeclared } from "./declared_reads.ts";
import { checkOptionNames } from "./options.ts";
import type { WriteOptions } from "./types.ts";

/** A step as its caller gave it. */
export interface SentStep {
  readonly table: string;
  readonly op: WriteOp | "check";
  /** One row, an array of rows, or Arrow data. */
  readonly rows: unknown;
  /** For a `check`, null says that the keys must be absent. */
  readonly if?: unknown;
  readonly columns?: readonly string[];
  readonly returning?: boolean;
  /** For an upsert through a handle that came from `evolve`. */
  readonly declared?: DeclaredColumns;
}

type SentOptions = Pick<SentStep, "if" | "columns" | "returning">;

/** What the builder needs of its database. */
export interface AtomicPort {
  /** Whether this is a handle on one of its own tables. */
  owns(table: unknown): boolean;
  commit(steps: readonly SentStep[], options: WriteOptions): Promise<AtomicResult>;
}

/** Its rows are untyped. The types that users see come from `Atomic`. */
export class AtomicBuilder {
  readonly #port: AtomicPort;
  readonly #steps: SentStep[] = [];
  /** Each step's table, as it was given. */
  readonly #tables: unknown[] = [];

  constructor(port: AtomicPort) {
    this.#port = port;
  }

  check(table: unknown, keys: unknown, where: unknown): this {
    return this.#add("check", table, keys, { if: where });
  }

  append(table: unknown, rows: unknown, options?: SentOptions): this {
    return this.#add("append", table, rows, options);
  }

  upsert(table: unknown, rows: unknown, options?: SentOptions): this {
    return this.#add("upsert", table, rows, options);
  }

  insert(table: unknown, rows: unknown, options?: SentOptions): this {
    return this.#add("insert", table, rows, options);
  }

  patch(table: unknown, rows: unknown, options?: SentOptions): this {
    return this.#add("patch", table, rows, options);
  }

  delete(table: unknown, keys: unknown, options?: SentOptions): this {
    return this.#add("delete", table, keys, options);
  }

  async commit(options: WriteOptions = {}): Promise<AtomicResult> {
    checkOptionNames("commit", options);
    const result = await this.#port.commit(this.#steps.slice(), options ?? {});
    if (!result.ok) return result;
    return { ...result, results: result.results.map((one, step) => withReturnedAsDeclared(this.#tables[step], one)) };
  }

  #add(op: SentStep["op"], table: unknown, rows: unknown, options: SentOptions | undefined): this {
    const step = this.#steps.length;
    if (typeof table !== "string" && !this.#port.owns(table)) {
      const mend = "Give the table's name, or a handle that came from this database.";
      throw invalid(`Cannot add a step to ${op} rows: its first argument is none of this database's tables. ${mend}`, {
        step,
      });
    }
    checkStepOptions(op, options, step);
    this.#tables.push(table);
    this.#steps.push({
      table: typeof table === "string" ? table : (table as { name: string }).name,
      op,
      rows: copyOfRows(rows),
      if: copyOf(options?.if),
      columns: copyOf(options?.columns),
      returning: options?.returning,
      declared: op === "upsert" ? (table as Pick<SentStep, "declared">).declared : undefined,
    });
    return this;
  }
}

/** An idempotency key that was dropped in silence would let a commit be made twice. */
function checkStepOptions(op: SentStep["op"], options: unknown, step: number): void {
  if (options === undefined || options === null) return;
  const isObject = typeof options === "object" && !Array.isArray(options);
  const stray = isObject && Object.keys(options).find((name) => !["if", "returning", "columns"].includes(name));
  if (stray === undefined) return;
  const what = stray === false ? "options that are no object" : `the option ${JSON.stringify(stray.slice(0, 80))}`;
  const mend = "A step takes if, returning and columns. Give idempotencyKey and signal to commit().";
  throw invalid(`Cannot add a step to ${op} rows with ${what}. ${mend}`, { step, ...stray && { option: stray } });
}
