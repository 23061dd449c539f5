// One view: its query in the model, and the calls that make and change it.
import type { Database } from "../../../actors/api/types.ts";
import type { Row } from "../../model/rules.ts";
import { show } from "../../model/shapes.ts";
import { UNSTORABLE_CODES } from "../../model/view_checks.ts";
import {
  areStorable,
  type Columns,
  exactColumns,
  type Groups,
  naiveView,
  optionsOf,
  type ViewQuery,
  withColumnsRenamed,
} from "../../model/views.ts";
import type { Cluster, Span } from "../cluster.ts";
import { alterIndexes } from "../indexes.ts";
import type { ViewSource } from "./source.ts";

export class View {
  /** As the view was made, by place. */
  readonly #firstNames: string[];
  /** What its columns are called now. */
  #names: string[];
  #renames = 0;
  #turn: Promise<unknown> = Promise.resolve();
  #creating: Promise<Span> | undefined;
  /** Besides its query. */
  readonly settings: Row;

  /** With a `parent`, that view is its source. */
  constructor(
    private readonly cluster: Cluster,
    private readonly table: ViewSource,
    readonly name: string,
    readonly query: ViewQuery,
    readonly parent?: View,
  ) {
    const { random, setup } = cluster;
    this.#firstNames = this.#names = Object.keys({ ...query.groupBy, ...query.select });
    this.settings = {
      retention: random.chance(0.2) ? "2s" : "forever",
      ...random.chance(0.5) && { buckets: random.int(1, 3) },
      ...random.chance(0.3) && { indexes: { a: [random.choose(this.#names)] } },
      ...setup.tiered && random.chance(0.4) && { lake: { freshness: "1s" } },
    };
  }

  /** Those of its own that a view of it may use. */
  get columns(): Columns {
    return exactColumns(this.query, (this.parent ?? this.table).columns);
  }

  /** Codes that a call may meet which has to make it level. */
  get excuses(): string[] {
    return [...this.table.hasHazards ? UNSTORABLE_CODES : [], ...this.cluster.hasty ? ["cursor_expired"] : []];
  }

  /** Given the table's rows. Undefined if its parent cannot store a group, and so has rows that the model does not know. */
  groupsOf(rows: readonly Row[]): Groups | undefined {
    if (!this.parent) return naiveView(this.query, this.table.columns, rows);
    const source = this.parent.groupsOf(rows);
    if (!source || !areStorable(source)) return undefined;
    return naiveView(this.query, this.parent.columns, [...source.values()].map(({ row }) => row));
  }

  inFirstNames(row: Row): Row {
    return Object.fromEntries(Object.values(row).map((value, at) => [this.#firstNames[at], value]));
  }

  /** Runs `action` while the columns' names stand still. It is given each, by the name that the column had at first. */
  withNames<T>(action: (names: Record<string, string>) => Promise<T>): Promise<T> {
    const turn = this.#turn.then(() =>
      action(Object.fromEntries(this.#firstNames.map((name, at) => [name, this.#names[at]])))
    );
    this.#turn = turn;
    return turn;
  }

  /** Makes it, unless that has been begun. */
  create(): Promise<Span> {
    this.#creating ??= this.#create();
    return this.#creating;
  }

  async #create(): Promise<Span> {
    const { cluster, name } = this;
    const source = this.parent ?? this.table;
    await this.parent?.create();
    return await source.withNames(async (names) => {
      const options = { name, ...optionsOf(withColumnsRenamed(this.query, names)), ...this.settings };
      const span = cluster.begin();
      await cluster.get(`createView ${show(options)}`, (db) => db.table(source.name).createView(options));
      return cluster.finish(span);
    });
  }

  async drop(): Promise<void> {
    await this.cluster.insist(`dropView ${this.name}`, (db) => db.dropTable(this.name), ["not_found"]);
  }

  /** One column gets a new name, and at times another takes its old one. A repeat of that is invalid. */
  rename(): Promise<void> {
    return this.withNames(async () => {
      const { cluster, name } = this;
      const [first, second] = [cluster.random.choose(this.#names), cluster.random.choose(this.#names)];
      const renameColumns = { [second]: first, [first]: `renamed${this.#renames++}` };
      const alter = (db: Database) => db.table(name).alter({ renameColumns });
      await cluster.insist(`renameInView ${name} ${show(renameColumns)}`, alter, ["invalid"]);
      this.#names = this.#names.map((column) => renameColumns[column] ?? column);
    });
  }

  async rescale(): Promise<void> {
    const { cluster, name } = this;
    const buckets = cluster.random.int(1, 4);
    await cluster.call(`rescaleView ${name} ${buckets}`, (db) => db.table(name).rescale({ buckets }));
  }

  alterIndexes(): Promise<void> {
    return alterIndexes(this.cluster, this.name, this.#names.map((name) => [name]));
  }

  async maintain(): Promise<void> {
    const { cluster, name } = this;
    const options = cluster.random.choose([{}, { budgetMs: 0 }, { budgetMs: 20 }]);
    await cluster.call(`maintainView ${name}`, (db) => db.table(name).maintain(options), this.excuses);
  }
}
