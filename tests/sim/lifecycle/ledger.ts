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

  matches(where: Row, row: Row | null): boolean {
    return row !== null && meets(this.definition, row, where);
  }

  isArchived({ end }: Life): boolean {
    return end?.expired === true && this.definition.ttl?.archive === true;
  }

  /** No erasure is open, and a scan has those rows. */
  settle(rows: readonly Row[]): void {
    this.#settledAt = this.cluster.tick();
    const found = Map.groupBy(rows, ({ tag }) => tag);
    const copies = Map.groupBy(this.history.lives, (life) => lastRowOf(life).tag);
    for (const [tag, [life, ...others]] of copies) {
      const isReadable = !life.end ||
        this.isArchived(life) && this.#resetOf(life) === undefined && this.definition.lake;
      if (!this.isKeyed && others.length === 0 && isReadable) this.#settled.set(life, !found.has(tag));
    }
  }

  /** Whether a scan has shown that the row was erased. */
  wasFoundErased(life: Life): boolean {
    return this.#settled.get(life) === true;
  }

  optionsIn(place: Place, span: Ticks): Options[] {
    if (!this.isKeyed) return this.history.lives.map((life) => this.#optionsOfLogRow(life, place, span));
    const keys = [...Map.groupBy(this.history.lives, (life) => keyOf(lastRowOf(life))).values()];
    const stored = keys.map((lives) => statesOf(lives, span));
    if (place === "table") return stored.map((states) => states.flatMap((row) => this.ttl.readings(row, span)));
    const archived = place === "mirror" ? [] : this.history.lives.filter((life) => this.isArchived(life));
    return [...stored, ...archived.map((life) => this.#optionsOfArchived(life, place, span))];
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
    erased: "surely" | "perhaps" | "not",
  ): Options {
    const mayHave = erased !== "surely" && from < end && until > start;
    const mayLack = erased !== "not" || from > start || until < end;
    return [...mayHave ? [row] : [], ...mayLack ? [null] : []];
  }

  /** `sure` says which erasures must take it. Those that are under way when it is written may. */
  #erased(life: Life, read: Ticks, sure: (erasure: Span) => boolean): "surely" | "perhaps" | "not" {
    const spans = this.erasures.filter(({ where }) => this.matches(where, lastRowOf(life))).map(({ span }) => span);
    if (spans.some((span) => sure(span) && span.end < read.start)) return "surely";
    if (!spans.some(({ start, end }) => start < read.end && end > life.versions[0].tick)) return "not";
    if (read.start < this.#settledAt || !this.#settled.has(life)) return "perhaps";
    return this.#settled.get(life) ? "surely" : "not";
  }

  #optionsOfArchived(life: Life, place: Place, span: Ticks): Options {
    const isErasable = place === "lake" || this.definition.lake;
    const erased = isErasable ? this.#erased(life, span, ({ start }) => start > life.end!.tick) : "not";
    return this.#between(lastRowOf(life), life.end!.tick, this.#resetOf(life) ?? Infinity, span, erased);
  }

  #optionsOfLogRow(life: Life, place: Place, span: Ticks): Options {
    const [{ tick, after }] = life.versions;
    const { lake } = this.definition;
    const lasts = this.isArchived(life) && (place === "view" || (lake && place !== "mirror"));
    const until = (lasts ? this.#resetOf(life) : life.end?.tick) ?? Infinity;
    // With no lake, nothing knows an archived row any more, so no erasure can take it out of a view.
    const unknownFrom = lasts && !lake ? life.end!.tick : Infinity;
    const erased = this.#erased(life, span, ({ start, end }) => start > tick && end < unknownFrom);
    const mayStay = place === "mirror" && erased !== "not";
    return this.#between(after!, tick, until, span, mayStay ? "perhaps" : erased);
  }
}
