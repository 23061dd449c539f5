// What clients have asked for and what has been committed, and from those, the rows that a read may find.
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import { meets } from "../../model/queries.ts";
import type { Op, Row } from "../../model/rules.ts";
import { keyOf, show } from "../../model/shapes.ts";
import type { Cluster, Span } from "../cluster.ts";
import { type History, lastRowOf, type Life, statesOf } from "./history.ts";
import type { Ticks, Ttl } from "./ttl.ts";

/** A write, with all its tries. No key is in it twice. */
export interface Write {
  readonly span: Span;
  readonly op: Op;
  readonly rows: readonly Row[];
  /** The columns that its version of the program does not know. */
  readonly kept: readonly string[];
  readonly overwrites?: boolean;
  tries: number;
}

/** One call of `erase` or `deleteWhere`. If it failed, its span has no end: upkeep may finish an erasure at any time. */
export interface Removal {
  readonly kind: "erase" | "deleteWhere";
  readonly span: Span;
  readonly where: Row;
  /** What it answered. */
  rows?: number;
}

/** Where rows are looked for. A follower's `mirror` keeps a log's erased rows, and a `view` or the `lake` archived ones. */
export type Place = "table" | "mirror" | "view" | "lake";

/** What one key, or one row of a log or an archive, may be read as. Null stands for no row. */
export type Options = readonly (Row | null)[];

const CALL_MS_MAX = 600_000;

type Erased = "surely" | "perhaps" | "not";
type Reach = (where: Row) => boolean;

/** What an erasure does to a matching row that came at that tick. Its cut is somewhere in its span. */
function effectOnEarlier({ span }: Removal, tick: number): Erased {
  return tick < span.start ? "surely" : tick < span.end ? "perhaps" : "not";
}

export class Ledger {
  readonly writes: Write[] = [];
  readonly removals: Removal[] = [];
  /** Of each row of a log that an erasure may or may not have taken, once a scan has shown whether it did. */
  readonly #settled = new Map<Life, boolean>();
  #settledAt = Infinity;

  constructor(
    readonly cluster: Cluster,
    readonly definition: TableDefinition,
    readonly history: History,
    readonly ttl: Ttl,
  ) {}

  get isKeyed(): boolean {
    return this.definition.primaryKey !== undefined;
  }

  get erasures(): Removal[] {
    return this.removals.filter(({ kind }) => kind === "erase");
  }

  /** Of a long read that begins now. An erasure that ends does not wait for it a second time. */
  get excuses(): string[] {
    const { cluster, erasures } = this;
    const ageMs = erasures.length > 0 ? cluster.msBetween(erasures[0].span.start, cluster.tick()) : 0;
    return cluster.hasty || ageMs + CALL_MS_MAX >= cluster.tuning.graceMs ? ["cursor_expired"] : [];
  }

  matches(where: Row, row: Row | null): boolean {
    return row !== null && meets(this.definition, row, where);
  }

  isArchived({ end }: Life): boolean {
    return end?.expired === true && this.definition.ttl?.archive === true;
  }

  /** No erasure is open, and a scan has those rows. */
  settle(rows: readonly Row[]): void {
    this.#settledAt = this.cluster.tick();
    const found = new Set(rows.map(({ tag }) => tag));
    for (const [tag, [life, ...others]] of Map.groupBy(this.history.lives, (life) => lastRowOf(life).tag)) {
      if (!this.isKeyed && others.length === 0 && !life.end) this.#settled.set(life, !found.has(tag));
    }
  }

  /** Whether a scan has shown that the row was erased. */
  wasFoundErased(life: Life): boolean {
    return this.#settled.get(life) === true;
  }

  /** `reaches` says which conditions can take archived rows out of a view. */
  optionsIn(place: Place, span: Ticks, reaches: Reach = () => true): Options[] {
    const { lives } = this.history;
    if (!this.isKeyed) return lives.map((life) => this.#optionsOfLogRow(life, place, span, reaches));
    const stored = [...Map.groupBy(lives, (life) => keyOf(lastRowOf(life))).values()].map((own) => statesOf(own, span));
    if (place === "table") return stored.map((states) => states.flatMap((row) => this.ttl.readings(row, span)));
    const archived = place === "mirror" ? [] : lives.filter((life) => this.isArchived(life));
    return [...stored, ...archived.map((life) => this.#optionsOfArchived(life, span, reaches))];
  }

  /** The tick of the first reset of an archived row's partition that took the archive too. */
  #resetOf({ versions: [{ partition }], end }: Life): number | undefined {
    return this.history.changes.find((change) =>
      change.op === "reset" && !change.expired && change.tick > end!.tick && show(change.partition) === show(partition)
    )?.tick;
  }

  /** Of a row that is there from one tick to another, unless it is `erased`. */
  #between(
    row: Row,
    from: number,
    until: number,
    { start, end }: Ticks,
    erased: Erased,
  ): Options {
    const mayHave = erased !== "surely" && from < end && until > start;
    const mayLack = erased !== "not" || from > start || until < end;
    return [...mayHave ? [row] : [], ...mayLack ? [null] : []];
  }

  /** Whether a read finds the row erased, if each erasure that it matches does that to it. */
  #erased(life: Life, read: Ticks, effectOf: (erasure: Removal) => Erased): Erased {
    const effects = this.erasures.filter(({ span, where }) =>
      span.start < read.end && this.matches(where, lastRowOf(life))
    )
      .map((erasure) =>
        effectOf(erasure) === "surely" && erasure.span.end > read.start ? "perhaps" : effectOf(erasure)
      );
    if (effects.includes("surely")) return "surely";
    if (!effects.includes("perhaps")) return "not";
    if (read.start < this.#settledAt || !this.#settled.has(life)) return "perhaps";
    return this.#settled.get(life) ? "surely" : "not";
  }

  #optionsOfArchived(life: Life, span: Ticks, reaches: Reach): Options {
    const { tick } = life.end!;
    const erased = this.#erased(
      life,
      span,
      (erasure) => reaches(erasure.where) ? effectOnEarlier(erasure, tick) : "not",
    );
    return this.#between(lastRowOf(life), tick, this.#resetOf(life) ?? Infinity, span, erased);
  }

  #optionsOfLogRow(life: Life, place: Place, span: Ticks, reaches: Reach): Options {
    const [{ tick, after }] = life.versions;
    const lasts = this.isArchived(life) && (place === "view" || place === "lake");
    const erased = this.#erased(life, span, (erasure) => {
      const effect = effectOnEarlier(erasure, tick);
      if (!lasts || effect === "not" || reaches(erasure.where) || erasure.span.end < life.end!.tick) return effect;
      return erasure.span.start > life.end!.tick ? "not" : "perhaps";
    });
    const mayStay = place === "mirror" && erased !== "not";
    return this.#between(
      after!,
      tick,
      (lasts ? undefined : life.end?.tick) ?? Infinity,
      span,
      mayStay ? "perhaps" : erased,
    );
  }
}
