// Adds, renames and drops a table's spare columns, and knows which of them a call may have met.
import type { Alteration } from "../../storage/schema/definition_types.ts";
import type { Row } from "../model/rules.ts";
import { assert } from "../support/assert.ts";
import type { Cluster, Span } from "./cluster.ts";
import { isMoving } from "./moving_columns.ts";

/** The model has them all from the start, under the first two letters of any name that they get. */
export const SPARE_COLUMNS = { x0: "string?", x1: "string?", x2: "string?" };

const isSpare = (name: string) => name[0] === "x";

export function spareColumnsOf(rows: readonly Row[]): string[] {
  return rows.flatMap(Object.keys).filter(isSpare);
}

export function inModelNames(row: Row): Row {
  return Object.fromEntries(
    Object.entries(row).map(([name, value]) => [isSpare(name) ? name.slice(0, 2) : name, value]),
  );
}

/** Whether a row that was read has the model's value in each column that both know by one name. */
export function agrees(read: Row | null, model: Row | null): boolean {
  if (!read || !model) return read === model;
  for (const name in read) {
    if (isMoving(name)) continue;
    const value = model[isSpare(name) ? name.slice(0, 2) : name];
    if (value !== undefined && !Object.is(value, read[name])) return false;
  }
  return true;
}

/** Like `agrees`, for a read that takes only the rows that it `covers`. */
export function mayHaveSeen(read: Row | null, model: Row | null, covers?: (row: Row) => boolean): boolean {
  return model && covers && !covers(model) ? read === null : agrees(read, model);
}

export class SchemaChanges {
  /** The spare columns after each change. */
  readonly #versions: { span: Span; spare: readonly string[] }[] = [
    { span: { start: 0, end: 0, outcome: "done" }, spare: [] },
  ];
  readonly #unused = Object.keys(SPARE_COLUMNS);
  /** The model's name of a spare column that is renamed, and never dropped. */
  #kept: string | undefined;
  #turn: Promise<unknown> = Promise.resolve();

  /** With `indexes`, each spare column comes and goes together with an index on it. */
  constructor(private readonly cluster: Cluster, private readonly table: string, private readonly indexes = false) {}

  /** As of the last change that was acknowledged. */
  get spare(): readonly string[] {
    return this.#versions.findLast(({ span }) => span.outcome === "done")!.spare;
  }

  /** Each list of spare columns that the table may have had at some time since the tick. */
  since(tick: number): (readonly string[])[] {
    return this.#versions.filter((_, index) => (this.#versions[index + 1]?.span.end ?? Infinity) > tick)
      .map(({ spare }) => spare);
  }

  checkRead({ start }: Span, row: Row): void {
    const spare = Object.keys(row).filter(isSpare).join();
    assert.ok(this.since(start).some((names) => names.join() === spare), `a read has the stale columns [${spare}]`);
  }

  /** A scan keeps the columns that it began with. One that is dropped meanwhile is null in rows written after that. */
  withoutDropped({ start }: Span, row: Row): Row {
    const lasts = (name: string) => this.since(start).at(-1)!.some((kept) => kept.startsWith(name.slice(0, 2)));
    return Object.fromEntries(
      Object.entries(row).filter(([name, value]) => !isSpare(name) || value !== null || lasts(name)),
    );
  }

  /** Changes take turns, so that the audit knows their order. */
  #inTurn<T>(change: () => Promise<T>): Promise<T> {
    const turn = this.#turn.then(change);
    this.#turn = turn;
    return turn;
  }

  /** Adds the first spare column for good, so that views can use it. */
  async addKeptColumn(): Promise<void> {
    await this.alter();
    [this.#kept] = this.spare;
  }

  /** Runs `action` while the names stand still. It is given each spare column's, by the model's name for it. */
  withNames<T>(action: (names: Record<string, string>) => Promise<T>): Promise<T> {
    return this.#inTurn(() => action(Object.fromEntries(this.spare.map((name) => [name.slice(0, 2), name]))));
  }

  /** `recreate` drops the table and makes it again, with no spare column. */
  reset(recreate: () => Promise<void>): Promise<void> {
    return this.#inTurn(async () => {
      const span = this.cluster.begin();
      this.#versions.push({ span, spare: [] });
      await recreate();
      this.cluster.finish(span);
    });
  }

  alter(): Promise<void> {
    return this.#inTurn(() => this.#alter());
  }

  async #alter(): Promise<void> {
    const { cluster, spare } = this;
    if (spare.length + this.#unused.length === 0) return;
    const dropped = spare.find((name) => name.slice(0, 2) !== this.#kept);
    let change: Alteration;
    let next: string[];
    if (this.#unused.length > 0 && (spare.length === 0 || cluster.random.chance(0.3))) {
      const name = this.#unused.shift()!;
      [change, next] = [{ addColumns: { [name]: "string?" } }, [...spare, name]];
      if (this.indexes) change = { ...change, addIndexes: { [name]: [name] } };
    } else if (!dropped || cluster.random.chance(0.5)) {
      [change, next] = [{ renameColumns: { [spare[0]]: spare[0] + "r" } }, spare.with(0, spare[0] + "r")];
    } else {
      [change, next] = [{ dropColumns: [dropped] }, spare.filter((name) => name !== dropped)];
      if (this.indexes) change = { ...change, dropIndexes: [dropped.slice(0, 2)] };
    }
    const span = cluster.begin();
    this.#versions.push({ span, spare: next });
    // A repeat of a change that did land is invalid.
    await cluster.insist(`alter ${JSON.stringify(change)}`, (db) => db.table(this.table).alter(change), ["invalid"]);
    cluster.finish(span);
  }
}
