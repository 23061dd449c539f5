// The views of one of the twins' tables, and views of those. The model keeps only their queries.
import type { Database } from "../../actors/api/types.ts";
import { assert, failure } from "../support/assert.ts";
import type { ModelTable } from "./model_table.ts";
import { meets } from "./queries.ts";
import { checkIndexes } from "./query_checks.ts";
import { viewQueryFor } from "./random_views.ts";
import type { Row } from "./rules.ts";
import type { Choose } from "./shapes.ts";
import { checkGroups, checkView, checkViewFeed, someFreshRead, UNSTORABLE_CODES } from "./view_checks.ts";
import {
  areStorable,
  type Columns,
  columnsUsedBy,
  exactColumns,
  type Groups,
  naiveView,
  optionsOf,
  picksGroups,
  type ViewQuery,
  withColumnsRenamed,
} from "./views.ts";

interface ModelView {
  readonly name: string;
  /** If its source is a view. */
  readonly parent?: ModelView;
  query: ViewQuery;
  /** The places among the table's archived rows of those that it lacks: they are from before its time, or erased. */
  readonly uncounted: Set<number>;
}

const VIEWS_MAX = 3;

export class TwinViews {
  /** Each after its source. */
  #views: ModelView[] = [];
  #made = 0;

  /** `met` is told what has been compared. */
  constructor(
    private readonly db: () => Database,
    private readonly model: ModelTable,
    private readonly met: Set<string>,
  ) {}

  get #ofTable(): ModelView[] {
    return this.#views.filter(({ parent }) => !parent);
  }

  uses(column: string): boolean {
    return this.#ofTable.some(({ query }) => columnsUsedBy(query).includes(column));
  }

  renameColumns(renames: Readonly<Record<string, string>>): void {
    for (const view of this.#ofTable) view.query = withColumnsRenamed(view.query, renames);
  }

  eraseArchived(where: Row): void {
    const { archived, definition } = this.model;
    for (const { uncounted } of this.#ofTable.filter(({ query }) => picksGroups(query, where))) {
      for (const [at, one] of archived.entries()) {
        if (!one || uncounted.has(at) || !meets(definition, one.row, where)) continue;
        uncounted.add(at);
        this.met.add("an archived row erased from a view");
      }
    }
  }

  /** The plain columns that each view of the table groups by. */
  get groupColumns(): string[][] {
    return this.#ofTable
      .map(({ query }) => Object.values(query.groupBy).flatMap((term) => term.function ? [] : [term.column!]))
      .filter((names) => names.length > 0);
  }

  /** A view finds out which rows it starts with when it is first run. */
  async catchUp(views = this.#ofTable): Promise<void> {
    for (const { name } of views) {
      await this.db().table(name).page({ fresh: true }).catch((error) => {
        if (!UNSTORABLE_CODES.includes(error.code)) throw error;
      });
    }
  }

  /** Returns whether there are any. */
  async buildViewsOfViews(): Promise<boolean> {
    const views = this.#views.filter(({ parent }) => parent);
    await this.catchUp(views);
    return views.length > 0;
  }

  /** Of the table, or of that view. */
  #columnsOf(view?: ModelView): Columns {
    return view ? exactColumns(view.query, this.#columnsOf(view.parent)) : this.model.definition.columns;
  }

  /** Undefined if its source is a view that cannot store a group, and so has rows that the model does not know. */
  #groupsOf({ query, parent, uncounted }: ModelView): Groups | undefined {
    if (!parent) return naiveView(query, this.#columnsOf(), this.model.viewedRows(uncounted));
    const source = this.#groupsOf(parent);
    if (!source || !areStorable(source)) return undefined;
    return naiveView(query, this.#columnsOf(parent), [...source.values()].map(({ row }) => row));
  }

  /** It is left to later steps to build it. */
  async create(choose: Choose): Promise<void> {
    if (this.#views.length === VIEWS_MAX) return await this.#dropLast();
    const sources = this.#views.filter((view) => Object.keys(this.#columnsOf(view)).length > 0);
    const parent = choose([undefined, undefined, ...sources]);
    const { name: table, changelog, ttl } = this.model.definition;
    const query = viewQueryFor(this.#columnsOf(parent), choose);
    const view = { name: `${table}_v${this.#made++}`, parent, query, uncounted: new Set(this.model.archived.keys()) };
    const indexed = choose(Object.keys({ ...view.query.groupBy, ...view.query.select }));
    const options = choose([{}, { buckets: 3 }, { indexes: { a: [indexed] } }]);
    const create = () =>
      this.db().table(parent?.name ?? table).createView({ name: view.name, ...optionsOf(view.query), ...options });
    if (changelog === "wal") return void await failure("invalid", create);
    await create();
    this.#views.push(view);
    if (ttl?.archive) await this.catchUp();
  }

  async #dropLast(): Promise<void> {
    const { name, parent } = this.#views.pop()!;
    const source = parent?.name ?? this.model.definition.name;
    await failure("conflict", () => this.db().dropTable(source));
    await this.db().dropTable(name);
    const { dependents = [] } = await this.db().table(source).describe();
    assert.deepEqual(dependents, this.#views.filter((view) => view.parent === parent).map(({ name }) => name));
  }

  async rescale(choose: Choose): Promise<void> {
    if (this.#views.length > 0) await this.db().table(choose(this.#views).name).rescale({ buckets: choose([1, 2, 5]) });
  }

  /** Whether upkeep has a reason not to be done. */
  get isStuck(): boolean {
    return this.#views.map((view) => this.#groupsOf(view)).some((groups) => groups && !areStorable(groups));
  }

  /** Reads one view fresh, whatever its source has left undone. */
  async read(choose: Choose): Promise<void> {
    const view = this.#views.length > 0 ? choose(this.#views) : undefined;
    const groups = view && this.#groupsOf(view);
    if (!groups) return;
    const table = this.db().table(view.name);
    if (areStorable(groups) && choose([true, false, false])) {
      const keyOf = (row: Row) => Object.fromEntries(Object.keys(view.query.groupBy).map((name) => [name, row[name]]));
      const rows = await table.getMany([...groups.values()].map(({ row }) => keyOf(row)), { fresh: true });
      return checkGroups(view.name, view.query, groups, rows.filter((row) => row !== null));
    }
    await checkView(table, view.query, groups, someFreshRead(choose)[1]);
  }

  /** Compares the rows, changes and indexes of them all, in the database or in a restored copy. */
  async compare(db = this.db()): Promise<void> {
    for (const view of this.#views.toReversed()) {
      const groups = this.#groupsOf(view);
      if (!groups) continue;
      const table = db.table(view.name);
      const rows = await checkView(table, view.query, groups);
      if (!this.model.hasErased) await checkViewFeed(table, view.query, rows);
      await checkIndexes(table, rows);
      if (rows.length > 0 && this.model.rows().length > 1) this.met.add(view.parent ? "a view of a view" : "a view");
      if (this.model.archived.some((one, at) => one && !view.uncounted.has(at))) {
        this.met.add("a view of archived rows");
      }
      if (!areStorable(groups)) this.met.add("a view that cannot store a group");
    }
  }
}
