// A view whose state and rows are maps, fed by the engine's own deltas and folds.
import { KeyCodec } from "../../storage/codec/sort_keys.ts";
import { sortedPart } from "../../storage/runs/index_keys.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { parseDefinition } from "../../storage/schema/definition.ts";
import { typeName } from "../../storage/schema/types.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import { parseViewTable, viewMetadata } from "../../storage/views/definition.ts";
import { DeltaBuilder } from "../../storage/views/deltas.ts";
import { foldGroups } from "../../storage/views/fold.ts";
import { ViewPlan } from "../../storage/views/plan.ts";
import { HELD_PREFIX, totalsPrefix } from "../../storage/views/state_keys.ts";
import { OVERFLOW } from "../query/scenarios.ts";

const indexesOf = (list) => [...list.keys()];

export class MemoryView {
  readonly state = new Map();
  /** How many keys of the state it has read and written, and in how many waves it read them. */
  cost = { read: 0, written: 0, waves: 0 };
  readonly #rows = new Map();
  readonly #metadata;
  readonly #codec;

  /** Rows are arrays of cells, and `columns` have the ids 1, 2 and so on. */
  constructor(columns, query, readonly settings: { isOfLog?: boolean; nodeValues: number; deltaWeight: number }) {
    const types = columns.map(({ name, type, nullable }) => [name, typeName(type) + (nullable ? "?" : "")]);
    const keyed = settings.isOfLog ? {} : { primaryKey: ["key"] };
    const definition = { name: "source", columns: { ...Object.fromEntries(types), key: "int32" }, ...keyed };
    const metadata = TableMetadata.create(parseDefinition(definition));
    this.#metadata = viewMetadata(parseViewTable({ name: "view", view: { from: "source", ...query } }), {
      id: "",
      metadata,
    });
    this.#codec = new KeyCodec(this.#metadata.primaryKey.map((index) => sortedPart(this.#metadata.columns[index])));
  }

  /** Each change is a weight, rows and their partition. Every `pieceRows` of the deltas are one write. */
  async apply(changes, pieceRows = Infinity): Promise<void> {
    const plan = ViewPlan.of(this.#metadata);
    const builder = new DeltaBuilder(plan);
    for (const [weight, rows, partition] of changes) {
      const vectors = plan.query.sources.map((source) => ({ ...source, cells: rows.map((row) => row[source.id - 1]) }));
      builder.add(partition, new Batch(rows.length, vectors), indexesOf(rows), weight);
    }
    const steps = builder.finish(this.settings.deltaWeight);
    let step = steps.next();
    while (!step.done) step = steps.next();
    const { deltas, keyColumns } = step.value;
    const keys = this.#codec.encodeColumns(keyColumns, deltas.length);
    for (const left = indexesOf(deltas); left.length > 0;) {
      await this.#fold({ kind: "add", deltas, holdsRows: false }, left.splice(0, pieceRows), keys, keyColumns);
    }
  }

  async drain(partition, valuesMax): Promise<void> {
    for (let groups; (groups = this.#groups(totalsPrefix(partition))).length > 0;) {
      await this.#foldGroups({ kind: "drain", partition, valuesMax }, groups);
    }
  }

  /** Publishes what was held back, and gives the rows in the order of their groups. */
  async rows() {
    const held = this.#codec.parts.length > 0 ? this.#groups(HELD_PREFIX) : [""];
    const faults = held.length > 0 ? await this.#foldGroups({ kind: "publish" }, held) : [];
    return faults.length > 0 ? OVERFLOW : [...this.#rows.keys()].sort().map((key) => this.#rows.get(key));
  }

  #groups(prefix) {
    return [...this.state.keys()].filter((key) => key.startsWith(prefix)).map((key) => key.slice(prefix.length));
  }

  #foldGroups(fold, keys) {
    const keyColumns = this.#codec.parts.map((_, column) => keys.map((key) => this.#codec.decode(key)[column]));
    return this.#fold(fold, indexesOf(keys), keys, keyColumns);
  }

  async #fold(fold, rows, keys, keyColumns) {
    const lookup = (wanted) => {
      this.cost.waves++;
      this.cost.read += wanted.length;
      return wanted.map((key) => this.state.get(key));
    };
    const folded = await foldGroups(this.#metadata, { fold, rows, keys, keyColumns }, lookup, this.settings.nodeValues);
    this.cost.written += folded.state.keys.length;
    folded.state.keys.forEach((key, at) => {
      if (folded.state.values[at] === "") this.state.delete(key);
      else this.state.set(key, folded.state.values[at]);
    });
    for (const { row, cells } of folded.rows) {
      if (cells) this.#rows.set(keys[row], cells);
      else this.#rows.delete(keys[row]);
    }
    return folded.faults;
  }
}
