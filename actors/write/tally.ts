// Puts the results of a call's shares together into its one answer.
import { FreshetError, hasCode } from "../../storage/errors.ts";
import type { RowOutcomes } from "../tablet/outcomes.ts";
import { type Call, NONE_SKIPPED, type ShareResult, type Skipped, wantsOutcomes } from "../tablet/share.ts";
import { reportOf, type RowReport } from "./returned.ts";

export interface Written extends RowReport {
  readonly rows: number;
  /** What earlier attempts with the same call id changed counts too, and they make it no duplicate. */
  readonly changed: number;
  readonly duplicate: boolean;
  /** Rows that a lenient call passed over, and how many its earlier tries did. */
  readonly skipped: readonly Skipped[];
  readonly skippedBefore: number;
  /** Those of `skippedBefore` that attempts with the same call id passed over. */
  readonly ownSkippedBefore: number;
  /** Whether its guard failed, so that some of it was not applied. */
  readonly superseded: boolean;
}

export class Tally {
  #changed = 0;
  #skipped = NONE_SKIPPED;
  #skippedBefore = 0;
  #ownSkippedBefore = 0;
  #applied = false;
  #duplicate = false;
  #superseded = false;
  #outcomes: RowOutcomes[] | undefined;
  #stale: (readonly number[])[] | undefined;
  #failures: { rows: readonly number[]; error: unknown }[] | undefined;

  constructor(private readonly rows: number) {}

  /** Whether any share has had its final result. */
  get started(): boolean {
    return this.#applied || this.#duplicate || this.#superseded || this.#failures !== undefined;
  }

  /** Whether every share with a final result has failed. Nothing then shows that the call's state was ever current. */
  get onlyFailed(): boolean {
    return this.#failures !== undefined && !this.#applied && !this.#duplicate;
  }

  add(rows: readonly number[], result: ShareResult): void {
    if (result.kind === "applied") {
      this.#applied = true;
      this.#changed += result.changed;
      if (result.skipped.length > 0) this.#skipped = this.#skipped.concat(result.skipped);
      if (result.outcomes) (this.#outcomes ??= []).push(result.outcomes);
    } else if (result.kind === "duplicate") {
      this.#duplicate = true;
      this.#skippedBefore += result.skipped;
      for (const { outcomes } of result.steps) if (outcomes) (this.#outcomes ??= []).push(outcomes);
      if (result.ownChanges === undefined) return;
      this.#applied = true;
      this.#changed += result.ownChanges;
      this.#ownSkippedBefore += result.skipped;
    } else if (result.kind === "failed") {
      this.#failures ??= [];
      this.#failures.push({ rows, error: result.error });
    } else if (result.kind === "stale") {
      this.#stale ??= [];
      this.#stale.push(rows);
    } else this.#superseded = true;
  }

  /**
   * The rows to route again, in order. The mark that a `marked` call leaves in a new bucket speaks for every row that
   * the old ones did not store, so failed rows go along; and if a share is in doubt, none go.
   */
  takeStale(marked: boolean): readonly number[] {
    if (marked && this.#stale && this.#failures) {
      if (this.#failures.some(({ error }) => hasCode(error, "unavailable"))) return NO_ROWS;
      this.#stale.push(...this.#failures.map(({ rows }) => rows));
      this.#failures = undefined;
    }
    const rows = this.#stale?.flat().sort((a, b) => a - b) ?? NO_ROWS;
    this.#stale = undefined;
    return rows;
  }

  /** The error for a call that could not be carried on. A refusal would hide that part of it is stored. */
  interrupted(error: unknown): unknown {
    if (!this.#applied || !(hasCode(error, "invalid") || hasCode(error, "too_large"))) return error;
    const mend = "Part of it is stored; send it again with the same idempotency key.";
    return new FreshetError("unavailable", `The table changed during the write: ${error.message} ${mend}`);
  }

  /** Whether some share had been applied before. */
  get metMark(): boolean {
    return this.#duplicate;
  }

  /** Returned rows are to be decoded by the state of `call`. */
  result(call: Call): Written {
    if (this.#failures) throw this.#failure(this.#failures.sort((a, b) => a.rows[0] - b.rows[0]));
    const written = {
      rows: this.rows,
      changed: this.#changed,
      duplicate: this.#duplicate && !this.#applied,
      skipped: this.#skipped,
      skippedBefore: this.#skippedBefore,
      ownSkippedBefore: this.#ownSkippedBefore,
      superseded: this.#superseded,
    };
    if (!wantsOutcomes(call)) return written;
    return Object.assign(written, reportOf(this.#outcomes ?? [], this.rows, call.returning && call.state));
  }

  #failure(failures: readonly { rows: readonly number[]; error: unknown }[]): unknown {
    const errors = failures.map(({ error }) => error);
    // Not knowing what was stored outranks knowing why something was not.
    const doubt = errors.find((error) => hasCode(error, "unavailable"));
    const cause = doubt ?? errors.find((error) => hasCode(error, "conflict")) ?? errors[0];
    if (doubt || !(cause instanceof FreshetError) || !(this.#applied || this.#duplicate)) return cause;
    const failedRows = failures.flatMap(({ rows }) => rows).sort((a, b) => a - b);
    const { code, message, details } = cause;
    if (code === "conflict") return new FreshetError(code, message, { ...details, failedRows });
    const told = `Stored ${this.rows - failedRows.length} of ${this.rows} rows; details.failedRows lists the others.`;
    return new FreshetError("partial", `${told} ${message}`, { cause: { code, message, details }, failedRows });
  }
}

const NO_ROWS: readonly number[] = [];
