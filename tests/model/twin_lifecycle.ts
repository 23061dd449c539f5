// The steps of expiry, erasure and migration, on one of the twins' tables.
import type { EmbeddedDatabase } from "../../actors/api/database.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { assert, failure } from "../support/assert.ts";
import { narrowerType, widerTypes } from "./lifecycle_rules.ts";
import { meets } from "./queries.ts";
import { someColumns, termFor } from "./random_queries.ts";
import type { Row } from "./rules.ts";
import { ttlFor } from "./scenarios.ts";
import { type Choose, FIXED_COLUMNS, functionsFor, KEY_COLUMNS, show } from "./shapes.ts";
import { refusalOf, type Twins } from "./twins.ts";

function only<T>(record: Readonly<Record<string, T>>, keeps: (name: string, value: T) => boolean): Record<string, T> {
  return Object.fromEntries(Object.entries(record).filter(([name, value]) => keeps(name, value)));
}

export class TwinLifecycle {
  #added = 0;

  constructor(private readonly db: () => EmbeddedDatabase, private readonly twins: Twins) {}

  /** Of the columns outside the key, which are also those that buckets and partitions go by. */
  get #widenable(): [name: string, type: string][] {
    const { columns, autoIncrement, rowKind } = this.twins.model.definition;
    return Object.entries(columns).filter(([name, type]) =>
      !(name in KEY_COLUMNS) && name !== autoIncrement && name !== rowKind && widerTypes(type).length > 0
    );
  }

  /** Most often one that a stored row meets. */
  #where(choose: Choose): Row {
    const { columns } = this.twins.model.definition;
    const stored = this.twins.model.viewedRows(new Set());
    const { groupColumns } = this.twins.views;
    const names = choose([
      ["region"],
      ["id"],
      ["v"],
      ["note"],
      ["at"],
      someColumns(columns, choose).slice(0, 2),
      ...groupColumns,
      ...groupColumns,
    ]);
    if (stored.length === 0 || choose([true, false, false])) {
      return Object.fromEntries(names.map((name) => [name, termFor(columns, name, choose)]));
    }
    const row = choose(stored);
    return Object.fromEntries(names.map((name) => [name, row[name] ?? { isNull: true }]));
  }

  async setTtl(choose: Choose): Promise<void> {
    const { model, views } = this.twins;
    const ttl = choose([true, true, true, false]) ? ttlFor(model.definition, choose) : null;
    if (ttl?.archive) await views.catchUp();
    await this.twins.follow([]);
    await this.twins.alterBoth({ ttl });
  }

  async widen(choose: Choose): Promise<void> {
    if (this.twins.model.definition.primaryKey) {
      await failure("invalid", () => this.twins.table.alter({ widenColumns: { id: "int64" } }));
    }
    if (this.#widenable.length === 0) return;
    const [name, type] = choose(this.#widenable);
    await this.twins.alterBoth({ widenColumns: { [name]: choose(widerTypes(type)) } });
    if (this.twins.model.storedRows().some((row) => row[name] !== null)) this.twins.met.add("a widened value");
    if (this.twins.views.uses(name)) this.twins.met.add("a widened column of a view");
  }

  async deleteWhere(choose: Choose): Promise<void> {
    const { twins, twins: { model, model: { definition } } } = this;
    const where = this.#where(choose);
    const call = twins.table.deleteWhere(where);
    const isRefused = await refusalOf(call) !== undefined;
    assert.equal(isRefused, !definition.primaryKey || definition.deletes === "reject", `deleteWhere ${show(where)}`);
    const matching = isRefused ? [] : model.rows().filter((row) => meets(definition, row, where));
    const turns = await twins.follow(matching.map(({ region, id }) => ({ op: "delete", row: { region, id } })));
    const changed = turns.filter(({ change }) => change).length;
    if (!isRefused) assert.deepEqual(await call, { changed });
    if (changed > 0) twins.met.add("rows deleted by a filter");
  }

  async erase(choose: Choose): Promise<void> {
    const { twins, twins: { model } } = this;
    const where = this.#where(choose);
    const answer = await twins.table.erase(where);
    let rows = 0;
    await twins.compareChangesOf(() => rows = model.erase(where));
    twins.views.eraseArchived(where);
    assert.deepEqual(answer, { rows }, `erase ${show(where)}`);
    assert.equal((await twins.table.describe()).erasing, true);
    assert.deepEqual(await twins.table.aggregate({ where, select: { left: "count()" } }), [{ left: 0n }]);
    if (rows > 0) twins.met.add("erased rows");
  }

  /** The present definition without some of its columns and indexes, and with some narrower types. */
  #older(choose: Choose): TableDefinition {
    const { definition, definition: { columns, merge, indexes = {}, ttl } } = this.twins.model;
    const mayLack = (name: string, type: string) =>
      type.endsWith("?") && !FIXED_COLUMNS.includes(name) && name !== ttl?.column;
    const known = only(columns, (name, type) => !mayLack(name, type) || choose([true, false, false]));
    for (const name of ["n", "price"]) {
      if (name in known && choose([true, false])) known[name] = narrowerType(known[name]);
    }
    return {
      ...definition,
      columns: known,
      indexes: only(indexes, (_, names) => names.every((name) => name in known) && choose([true, false])),
      ...merge?.engine === "aggregate" &&
        { merge: { ...merge, functions: only(merge.functions ?? {}, (name) => name in known) } },
    };
  }

  /** An older version of the program declares the table, and later steps write through its handle. */
  async declareOlder(choose: Choose, rowPicks: Choose[]): Promise<void> {
    const definition = this.#older(choose);
    const before = (await this.twins.table.describe()).definition;
    const table = await this.db().createTable(definition, { evolve: true });
    assert.deepEqual((await this.twins.table.describe()).definition, before, "an older definition changed the table");
    this.twins.olderVersion = { table, columns: definition.columns };
    await this.twins.write(choose, rowPicks);
  }

  /** A version that has a further column, and perhaps an index and a wider type. It may lack other columns. */
  async declareNewer(choose: Choose): Promise<void> {
    const { model, table } = this.twins;
    const base = choose([model.definition, this.#older(choose)]);
    const [name, type] = [`e${this.#added++}`, choose(["int32?", "float32?", "string?"])];
    const widenColumns = Object.fromEntries(
      this.#widenable.filter(([name]) => name in base.columns && choose([true, false, false]))
        .map(([name, type]) => [name, choose(widerTypes(type))]),
    );
    const functions = base.merge?.engine === "aggregate" && { [name]: choose(functionsFor(type)) };
    const addIndexes = base.changelog === "full" && choose([true, false]) && { [name]: [name] };
    const newer = {
      ...base,
      columns: { ...base.columns, ...widenColumns, [name]: type },
      ...addIndexes && { indexes: { ...base.indexes, ...addIndexes } },
      ...functions && { merge: { ...base.merge, functions: { ...base.merge.functions, ...functions } } },
    };
    const clashing = { ...newer, columns: { ...newer.columns, w: "int64?", extra: "string" } };
    await failure("conflict", () => this.db().createTable(clashing, { evolve: true }));
    assert.deepEqual((await table.describe()).definition.columns, model.definition.columns);
    await this.twins.alterBoth(
      { addColumns: { [name]: type }, widenColumns, ...functions && { functions }, ...addIndexes && { addIndexes } },
      () => this.db().createTable(newer, { evolve: true }),
    );
  }
}
