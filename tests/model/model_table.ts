// A whole table in a Map and an array, with no buckets, runs or caches.
import type { Alteration, TableDefinition } from "../../storage/schema/definition_types.ts";
import { type Step, takeTurn, type Turn } from "./conditions.ts";
import { checkWrite, EMPTY, type ModelChange, Refusal, type Row, type Slot } from "./rules.ts";
import { keyOf, partitionOf } from "./shapes.ts";

/** A change, and the key or for a reset the partition that it is about. */
export interface Logged extends ModelChange {
  readonly key?: string;
  readonly partition: string;
}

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
  #slots = new Map<string, Slot & { partition: string }>();
  #appended = 0;

  constructor(public definition: TableDefinition) {}

  rows(): Row[] {
    return [...this.#slots.values()].flatMap(({ row }) => row ? [row] : []);
  }

  get(key: Row): Row | null {
    return this.#slots.get(keyOf(key))?.row ?? null;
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
      const nextId = () => idFor(key, changes.filter((change) => change.key === key).length);
      const turn = takeTurn(definition, slots.get(place) ?? EMPTY, write, write.row, nextId);
      slots.set(place, { ...turn.slot, partition });
      if (turn.change) changes.push({ ...turn.change, key, partition });
      return turn;
    });
    this.#slots = slots;
    this.history.push(...changes);
    for (const { partition } of changes) this.partitions.set(partition, JSON.parse(partition));
    return turns;
  }

  /** Forgets a partition's rows, and its versioned deletes. */
  reset(partition: string): void {
    for (const [key, slot] of this.#slots) if (slot.partition === partition) this.#slots.delete(key);
    this.partitions.delete(partition);
    this.history.push({ op: "reset", before: null, after: null, partition });
  }

  /** A copy to try something on. */
  clone(): ModelTable {
    const copy = new ModelTable(this.definition);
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

  /** Rewrites every row, past and present, or throws a Refusal and changes nothing. */
  alter(change: Alteration): void {
    const indexes = this.#indexesAfter(change);
    const { dropColumns = [], renameColumns = {}, addColumns = {}, functions, partitionBy, updateBefore } = change;
    const reshape = <T>(record: Readonly<Record<string, T>>, added: Record<string, T> = {}): Record<string, T> => ({
      ...Object.fromEntries(
        Object.entries(record).filter(([name]) => !dropColumns.includes(name))
          .map(([name, value]) => [renameColumns[name] ?? name, value]),
      ),
      ...added,
    });
    const nulls: Row = Object.fromEntries(Object.keys(addColumns).map((name) => [name, null]));
    const rewrite = (row: Row | null) => row && reshape(row, nulls);
    if (change.addColumns || change.dropColumns || change.renameColumns) this.columnChanges++;
    const { columns, merge } = this.definition;
    this.definition = {
      ...this.definition,
      columns: reshape(columns, addColumns),
      indexes,
      partitionBy: partitionBy ?? this.definition.partitionBy,
      updateBefore: updateBefore ?? this.definition.updateBefore,
      merge: merge?.engine === "aggregate" ? { ...merge, functions: reshape(merge.functions ?? {}, functions) } : merge,
    };
    for (const [key, slot] of this.#slots) this.#slots.set(key, { ...slot, row: rewrite(slot.row) });
    this.history = this.history.map((one) => ({ ...one, before: rewrite(one.before), after: rewrite(one.after) }));
  }
}
