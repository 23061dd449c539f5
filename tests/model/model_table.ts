// A whole table in a Map and an array, with no buckets, runs or caches.
import type { Alteration, TableDefinition } from "../../storage/schema/definition_types.ts";
import { assert } from "../support/assert.ts";
import { type Step, takeTurn, type Turn } from "./conditions.ts";
import { expiryOfPartition, expiryOfRow, HOUR_MS, withWidened } from "./lifecycle_rules.ts";
import { meets } from "./queries.ts";
import { checkWrite, EMPTY, type ModelChange, Refusal, type Row, type Slot } from "./rules.ts";
import { keyOf, partitionOf, show } from "./shapes.ts";

/** A change, and the key or for a reset the partition that it is about. */
export interface Logged extends ModelChange {
  readonly key?: string;
  readonly partition: string;
  readonly expired?: true;
  /** Its id, bucket and offset, when it was first read. */
  readonly place?: string;
}

/** An erasure whose grace period began at `time`, and the places in the history of the changes whose rows matched. */
interface ModelErasure {
  readonly time: number;
  readonly befores: readonly number[];
  readonly afters: readonly number[];
}

const GRACE_MS = HOUR_MS;

/** One row of a write, or of a step of an atomic commit. */
export interface StepRow extends Omit<Step, "table" | "rows"> {
  readonly row: Row;
}

export class ModelTable {
  history: Logged[] = [];
  /** The values of each partition that exists, by their JSON. */
  readonly partitions = new Map<string, Row>();
  /** How many alters have added, dropped or renamed a column. */
  columnChanges = 0;
  /** How many steps may have changed the stored answer of an earlier call: erasures, and alters that widen. */
  rewrites = 0;
  /** The places in `history` of the changes that the feed must lack, and of those that it may lack. */
  readonly gone = new Set<number>();
  readonly doubtful = new Set<number>();
  /** The rows that have expired with `archive`, in order. Null where a primary-key table's partition has been reset since. */
  archived: ({ readonly row: Row; readonly partition: string } | null)[] = [];
  hasErased = false;
  #erasures: ModelErasure[] = [];
  #slots = new Map<string, Slot & { partition: string }>();
  #appended = 0;

  constructor(public definition: TableDefinition, private readonly now: () => number) {}

  /** With those that have expired, and have yet to be deleted. */
  storedRows(): Row[] {
    return [...this.#slots.values()].flatMap(({ row }) => row ? [row] : []);
  }

  rows(): Row[] {
    return this.storedRows().filter((row) => !this.#hasExpired(row));
  }

  /** What a view counts, if it lacks the archived rows in those places. */
  viewedRows(uncounted: ReadonlySet<number>): Row[] {
    return [...this.storedRows(), ...this.archived.flatMap((one, at) => one && !uncounted.has(at) ? [one.row] : [])];
  }

  get(key: Row): Row | null {
    const row = this.#slots.get(keyOf(key))?.row;
    return row && !this.#hasExpired(row) ? row : null;
  }

  #hasExpired(row: Row): boolean {
    return expiryOfRow(this.definition, row) <= this.now();
  }

  /** The keys and the partitions that upkeep has to expire. */
  due(): string[] {
    const partitions = [...this.partitions].filter(([, values]) => this.#isDue(values)).map(([name]) => name);
    return [...this.storedRows().filter((row) => this.#hasExpired(row)).map(keyOf), ...partitions];
  }

  #isDue(partition: Row): boolean {
    return expiryOfPartition(this.definition, partition) <= this.now();
  }

  #record(change: Logged): void {
    this.history.push(change);
    const { expired, before, partition } = change;
    if (expired && this.definition.ttl!.archive) this.archived.push({ row: before!, partition });
  }

  /** The engine chooses when it deletes a row that has expired. */
  expireRow(key: string): void {
    const { row, partition } = this.#slots.get(key) ?? { ...EMPTY, partition: "" };
    assert.ok(row && this.#hasExpired(row), `the key ${key} was expired, and had ${show(row)}`);
    this.#slots.delete(key);
    this.#record({ op: "delete", before: row, after: null, key, partition, expired: true });
  }

  expirePartition(partition: string): void {
    assert.ok(this.#isDue(JSON.parse(partition)), `the partition ${partition} was expired early`);
    const rows = [...this.#slots.values()].filter((slot) => slot.partition === partition);
    if (this.definition.ttl!.archive) this.archived.push(...rows);
    this.reset(partition);
  }

  /** Returns how many rows it takes. */
  erase(where: Row): number {
    const matches = (row: Row | null): boolean => row !== null && meets(this.definition, row, where);
    const erased = [...this.#slots].filter(([, { row }]) => matches(row));
    for (const [key, { row, partition }] of erased) {
      this.#slots.delete(key);
      if (this.definition.primaryKey) this.history.push({ op: "delete", before: row, after: null, key, partition });
    }
    const places = [...this.history.keys()];
    const [befores, afters] = ["before", "after"].map((image) =>
      places.filter((at) => matches(this.history[at][image]))
    );
    this.#erasures.push({ time: this.now(), befores, afters });
    this.rewrites++;
    this.hasErased = true;
    // A log loses its rows at once, but for those of dropped partitions.
    for (const at of this.definition.primaryKey ? [] : afters) if (!this.doubtful.has(at)) this.gone.add(at);
    return erased.length;
  }

  get isErasing(): boolean {
    return this.#erasures.length > 0;
  }

  get hasErasureToFinish(): boolean {
    return this.isErasing && this.#erasures[0].time + GRACE_MS <= this.now();
  }

  /** Upkeep is done. */
  finishErasures(): void {
    while (this.hasErasureToFinish) {
      const erasure = this.#erasures.shift()!;
      if (this.definition.primaryKey) this.#blankKeys(erasure);
      else for (const at of erasure.afters) this.gone.add(at);
    }
  }

  /** A key's history starts again after its last change that had a matching row. */
  #blankKeys({ befores, afters }: ModelErasure): void {
    const { history, gone } = this;
    const matched = [...afters, ...befores.filter((at) => history[at].before)].filter((at) => !gone.has(at));
    for (const [key, places] of Map.groupBy(matched, (at) => history[at].key)) {
      const last = Math.max(...places);
      for (let at = 0; at < last; at++) if (history[at].key === key) gone.add(at);
      if (!history[last].after || afters.includes(last)) gone.add(last);
      else history[last] = { ...history[last], op: "insert", before: null };
    }
  }

  /** Applies all the writes, or throws a Refusal and applies none. `idFor` is told how many changes the key has had. */
  write(writes: readonly StepRow[], idFor: (key: string, changes: number) => unknown = () => null): Turn[] {
    const { definition } = this;
    for (const write of writes) checkWrite(definition, write);
    const slots = new Map(this.#slots);
    const changes: Logged[] = [];
    const turns = writes.map((write) => {
      const [key, partition] = [keyOf(write.row), JSON.stringify(partitionOf(definition, write.row))];
      const place = write.op === "append" ? String(this.#appended++) : key;
      const stored = slots.get(place) ?? EMPTY;
      const expired = stored.row && this.#hasExpired(stored.row) ? stored.row : undefined;
      const nextId = () => idFor(key, changes.filter((change) => change.key === key).length + (expired ? 1 : 0));
      const turn = takeTurn(definition, expired ? EMPTY : stored, write, write.row, nextId);
      // A write that stores nothing may leave the expired row where it is.
      if (expired && turn.slot === EMPTY) return turn;
      if (expired) changes.push({ op: "delete", before: expired, after: null, key, partition, expired: true });
      slots.set(place, { ...turn.slot, partition });
      if (turn.change) changes.push({ ...turn.change, key, partition });
      return turn;
    });
    this.#slots = slots;
    for (const change of changes) this.#record(change);
    for (const { partition } of changes) this.partitions.set(partition, JSON.parse(partition));
    return turns;
  }

  /** Forgets a partition's rows, and its versioned deletes. */
  reset(partition: string): void {
    for (const [key, slot] of this.#slots) if (slot.partition === partition) this.#slots.delete(key);
    this.partitions.delete(partition);
    if (this.definition.primaryKey) {
      this.archived = this.archived.map((one) => one?.partition === partition ? null : one);
    } else {
      // The feed skips a log's dropped partition once that is swept.
      for (const [at, change] of this.history.entries()) {
        if (change.key && change.partition === partition) this.doubtful.add(at);
      }
    }
    this.history.push({ op: "reset", before: null, after: null, partition });
  }

  /** A copy to try something on. */
  clone(): ModelTable {
    const copy = new ModelTable(this.definition, this.now);
    copy.#slots = new Map(this.#slots);
    return copy;
  }

  /** The indexes after the change. It throws a Refusal if the manual does not allow that. */
  #indexesAfter(change: Alteration): Record<string, readonly string[]> {
    const { dropIndexes = [], addIndexes = {}, dropColumns = [], renameColumns = {} } = change;
    const { indexes = {}, primaryKey, changelog } = this.definition;
    if (dropIndexes.some((name) => !(name in indexes))) throw new Refusal("there is no such index");
    const kept = Object.entries(indexes).filter(([name]) => !dropIndexes.includes(name));
    for (const [name, columns] of kept) {
      if (name in addIndexes) throw new Refusal("an index has that name");
      if (columns.some((column) => dropColumns.includes(column))) throw new Refusal("the column is indexed");
    }
    if (change.addIndexes && (!primaryKey || changelog === "wal")) throw new Refusal("this table takes no index");
    const renamed = kept.map(([name, columns]) => [name, columns.map((column) => renameColumns[column] ?? column)]);
    return { ...Object.fromEntries(renamed), ...addIndexes };
  }

  /** The ttl after the change. It throws a Refusal if the manual does not allow that. */
  #ttlAfter({ ttl = this.definition.ttl, dropColumns = [], renameColumns = {} }: Alteration): TableDefinition["ttl"] {
    if (!ttl) return undefined;
    if (this.definition.changelog === "wal") throw new Refusal("this table takes no ttl");
    if (dropColumns.includes(ttl.column)) throw new Refusal("the ttl goes by the column");
    return { ...ttl, column: renameColumns[ttl.column] ?? ttl.column };
  }

  /** Rewrites every row, past and present, or throws a Refusal and changes nothing. */
  alter(change: Alteration): void {
    const indexes = this.#indexesAfter(change);
    const ttl = this.#ttlAfter(change);
    const { dropColumns = [], renameColumns = {}, addColumns = {}, functions, partitionBy, updateBefore } = change;
    const { widenColumns = {} } = change;
    const reshape = <T>(record: Readonly<Record<string, T>>, added: Record<string, T> = {}): Record<string, T> => ({
      ...Object.fromEntries(
        Object.entries(record).filter(([name]) => !dropColumns.includes(name))
          .map(([name, value]) => [renameColumns[name] ?? name, value]),
      ),
      ...added,
    });
    const nulls: Row = Object.fromEntries(Object.keys(addColumns).map((name) => [name, null]));
    const rewrite = (row: Row | null) => row && withWidened(reshape(row, nulls), widenColumns);
    if (change.addColumns || change.dropColumns || change.renameColumns) this.columnChanges++;
    if (change.widenColumns) this.rewrites++;
    const { columns, merge } = this.definition;
    this.definition = {
      ...this.definition,
      columns: { ...reshape(columns, addColumns), ...widenColumns },
      indexes,
      ttl,
      partitionBy: partitionBy ?? this.definition.partitionBy,
      updateBefore: updateBefore ?? this.definition.updateBefore,
      merge: merge?.engine === "aggregate" ? { ...merge, functions: reshape(merge.functions ?? {}, functions) } : merge,
    };
    for (const [key, slot] of this.#slots) this.#slots.set(key, { ...slot, row: rewrite(slot.row) });
    this.archived = this.archived.map((one) => one && { ...one, row: rewrite(one.row)! });
    this.history = this.history.map((one) => ({ ...one, before: rewrite(one.before), after: rewrite(one.after) }));
  }
}
