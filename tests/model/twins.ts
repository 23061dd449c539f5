// One table in the engine and in the model. Each step is taken on both, and they must then agree.
import type { EmbeddedDatabase } from "../../actors/api/database.ts";
import type { Change, Table } from "../../actors/api/types.ts";
import { FreshetError } from "../../storage/errors.ts";
import type { Alteration, TableDefinition } from "../../storage/schema/definition_types.ts";
import { assert, failure } from "../support/assert.ts";
import { answerToStep, type Step, type Turn } from "./conditions.ts";
import { checkDense, readFeed, Replica } from "./feed_rules.ts";
import { checkFilteredFeed, checkWatch } from "./live_checks.ts";
import { type Logged, ModelTable, type StepRow } from "./model_table.ts";
import { meets, type Query } from "./queries.ts";
import { checkIndexes, checkOrder, sorted } from "./query_checks.ts";
import { queryFor, someColumns, termFor } from "./random_queries.ts";
import { checkRepeat, type Repeats } from "./repeats.ts";
import { type Op, Refusal, type Row } from "./rules.ts";
import { TIME_FIELDS } from "./scenarios.ts";
import {
  type Choose,
  conditionFor,
  FIXED_COLUMNS,
  functionsFor,
  keyOf,
  PARTITIONINGS,
  partitionOf,
  REGIONS,
  show,
  valueOf,
  VALUES,
} from "./shapes.ts";
import { TwinViews } from "./twin_views.ts";

const IDS = [0, 1, 2, 3, 4, 5, -1];
const INDEX_NAMES = ["a", "b", "c", "d"];

/** Each key's changes in order, with the resets of its partition. Order across buckets is not promised. */
function byKey(changes: readonly Logged[], ordered: boolean): Record<string, string[]> {
  const lists: Record<string, string[]> = {};
  const resets = new Map<string, number>();
  for (const { op, before, after, key, partition, expired } of changes) {
    if (op === "reset") resets.set(partition, (resets.get(partition) ?? 0) + 1);
    else {(lists[`${key} in ${partition} after ${resets.get(partition) ?? 0} resets`] ??= []).push(
        show([op, before, after, expired]),
      );}
  }
  return ordered ? lists : Object.fromEntries(Object.entries(lists).map(([key, list]) => [key, list.sort()]));
}

function logged({ op, before, after, partition, expired, id, bucket, offset }: Change): Logged {
  const key = keyOf(after ?? before ?? {});
  return {
    op,
    before,
    after,
    partition: JSON.stringify(partition.values),
    key,
    expired,
    place: show([id, bucket, offset]),
  };
}

export async function refusalOf(action: Promise<unknown>): Promise<FreshetError | undefined> {
  try {
    await action;
  } catch (error) {
    if (error instanceof FreshetError && (error.details.cause ?? error).code === "invalid") return error;
    throw error;
  }
}

export class Twins {
  readonly model: ModelTable;
  /** The ways in which it has been read, and the states that its indexes were met in. */
  readonly met = new Set<string>();
  readonly views: TwinViews;
  /** The handle that an older definition was given, and its columns. */
  olderVersion?: { readonly table: Table; readonly columns: TableDefinition["columns"] };
  readonly #keyed: boolean;
  /** Every change, as it was read when it was new. */
  readonly #followed: Change[] = [];
  readonly #ids = new Set<unknown>();
  #cursor = "earliest";
  #relaid = false;
  #names = 0;

  constructor(
    private readonly db: () => EmbeddedDatabase,
    private readonly repeats: Repeats,
    definition: TableDefinition,
    now: () => number,
  ) {
    this.model = new ModelTable(definition, now);
    this.views = new TwinViews(db, this.model, this.met);
    this.#keyed = definition.primaryKey !== undefined;
  }

  get table(): Table {
    return this.db().table(this.model.definition.name);
  }

  async maintain(): Promise<void> {
    this.#relaid ||= this.model.definition.buckets === "postpone";
    let { done } = await this.table.maintain();
    // An erasure waits for a view that is being built, and a table's upkeep runs only its own views.
    if (!done && this.model.hasErasureToFinish && await this.views.buildViewsOfViews()) {
      ({ done } = await this.table.maintain());
    }
    const wasStuck = this.views.isStuck;
    await this.follow([]);
    assert.ok(done || wasStuck || this.views.isStuck, "upkeep is not done");
    assert.deepEqual(this.model.due(), [], "upkeep left what has expired");
    this.model.finishErasures();
    const { building = [], erasing = false } = await this.table.describe();
    assert.deepEqual({ building, erasing }, { building: [], erasing: this.model.isErasing });
  }

  #row(op: Op, choose: Choose): Row {
    const { columns, autoIncrement, rowKind } = this.model.definition;
    const row: Row = { region: choose(REGIONS), id: choose(IDS) };
    for (const [name, type] of Object.entries(columns)) {
      if (name in row || name === autoIncrement) continue;
      if (name === rowKind) row[name] = choose(op === "upsert" ? ["+I", "+u", "+U", "-U", "-d"] : ["+I"]);
      else if (op === "delete" && name !== "v") continue;
      else if (!(op === "patch" || type.endsWith("?")) || choose([true, true, false])) {
        row[name] = valueOf(type, choose);
      }
    }
    return row;
  }

  /** A write of those rows, at times with a condition or `returning`. In an atomic commit it may be a check. */
  draft(choose: Choose, rowPicks: Choose[], mayCheck = false): Step {
    const step = this.#draft(choose, rowPicks, mayCheck);
    if (!this.olderVersion || choose([false, false, true])) return step;
    const { table: through, columns } = this.olderVersion;
    const rows = step.rows.map((row) => Object.fromEntries(Object.entries(row).filter(([name]) => name in columns)));
    const kept = Object.keys(this.model.definition.columns).filter((name) => !(name in columns));
    const keepsValue = (row: Row) => kept.some((name) => (this.model.get(row)?.[name] ?? null) !== null);
    if (step.op === "upsert" && rows.some(keepsValue)) this.met.add("an older upsert of a newer row");
    return { ...step, rows, through, declared: columns, kept };
  }

  #draft(choose: Choose, rowPicks: Choose[], mayCheck: boolean): Step {
    const { name: table, columns: types } = this.model.definition;
    if (!this.#keyed) return { table, op: "append", rows: rowPicks.map((choose) => this.#row("append", choose)) };
    const op = choose<Step["op"]>([
      "upsert",
      "upsert",
      "upsert",
      "insert",
      "patch",
      "delete",
      mayCheck ? "check" : "upsert",
    ]);
    const where = conditionFor(types, choose);
    // Conditions seldom hold on keys that are picked blindly.
    const stored = choose([true, false]) && op !== "insert" ? this.model.storedRows() : [];
    const keyFor = (choose: Choose): Row => {
      const { region, id } = stored.length > 0 ? choose(stored) : { region: choose(REGIONS), id: choose(IDS) };
      return { region, id };
    };
    if (op === "check") return { table, op, rows: rowPicks.map(keyFor), if: stored.length > 0 ? where : null };
    return {
      table,
      op,
      rows: rowPicks.map((choose) => ({ ...this.#row(op, choose), ...keyFor(choose) })),
      columns: op === "delete" ? choose([undefined, undefined, ["note"], ["n", "w", "note"]]) : undefined,
      ...op !== "insert" && choose([{}, {}, { if: where }]),
      returning: choose([undefined, undefined, true]),
    };
  }

  async write(choose: Choose, rowPicks: Choose[]): Promise<void> {
    const step = this.draft(choose, rowPicks);
    const { through, op, rows, columns, if: condition, returning } = step;
    const writes = rows.map((row) => ({ ...step, row }));
    const options = { columns, if: condition, returning, idempotencyKey: choose([undefined, `call ${this.#names++}`]) };
    const call = (through ?? this.table)[op](rows, options);
    const refusal = await refusalOf(call);
    const failed = refusal && (refusal.details.failedRows ?? rows.map((_, index) => index));
    const refused = writes.filter((_, index) => failed?.includes(index));
    if (refusal) assert.throws(() => this.model.clone().write(refused), Refusal, `refused: ${refusal.message}`);
    const turns = await this.follow(writes.filter((write) => !refused.includes(write)));
    if (refusal) return;
    const answer = answerToStep(step, turns);
    assert.deepEqual(await call, { ...answer, duplicate: false });
    if (!options.idempotencyKey) return;
    const db = this.db();
    await this.repeats.add([this.model], async (isRewritten) => {
      if (through && db !== this.db()) return;
      const repeated = await (through ?? this.table)[op](rows, options);
      checkRepeat(repeated, { ...answer, changed: 0, duplicate: true }, isRewritten);
    });
  }

  /** Applies the writes to the model, and compares the changes that they make. */
  follow(writes: readonly StepRow[]): Promise<Turn[]> {
    return this.compareChangesOf((seen) =>
      this.model.write(writes, (key, index) => {
        const id = seen.filter((change) => change.key === key)[index]?.after?.seq as bigint;
        assert.ok(id > 0n && !this.#ids.has(id), `${id} is no fresh id`);
        this.#ids.add(id);
        return id;
      })
    );
  }

  /** The new changes must be those that `step` makes in the model, and after them, expiries that are due. */
  async compareChangesOf<T>(step: (seen: readonly Logged[]) => T): Promise<T> {
    const { model } = this;
    const { changes, cursor } = await readFeed(this.table, { from: this.#cursor });
    this.#cursor = cursor;
    this.#followed.push(...changes);
    for (const { op, expired, partition } of changes.map(logged)) {
      if (op !== "reset" || !expired) continue;
      model.expirePartition(partition);
      this.#relaid = true;
      this.met.add("an expired partition");
    }
    const seen = changes.map(logged).filter(({ op }) => op !== "reset");
    const from = model.history.length;
    const result = step(seen);
    if (model.history.slice(from).some(({ expired }) => expired)) this.met.add("a write to an expired row");
    for (const [key, own] of Map.groupBy(seen, ({ key }) => key!)) {
      const expected = model.history.slice(from).filter((change) => change.key === key);
      if (own.length === expected.length || !own.at(-1)!.expired) continue;
      model.expireRow(key);
      this.met.add("an expired row");
    }
    this.#compareChanges(seen, model.history.slice(from));
    model.history.splice(from, Infinity, ...seen);
    return result;
  }

  #compareChanges(actual: readonly Logged[], expected: readonly Logged[]): void {
    const ordered = this.#keyed || this.model.definition.assigner !== "round_robin";
    assert.deepEqual(byKey(actual, ordered), byKey(expected, ordered));
  }

  async lookup(choose: Choose, rowPicks: Choose[]): Promise<void> {
    if (!this.#keyed) return;
    const keys = rowPicks.map((choose) => ({ region: choose(REGIONS), id: choose(IDS) }));
    const expected = keys.map((key) => show(this.model.get(key)));
    const getEach = (staleMs: number) => Promise.all(keys.map((key) => this.table.get(key, { staleMs })));
    // Only this instance writes, so `staleMs` may hide nothing. Whichever goes first finds the caches cold.
    const ways = [() => this.table.getMany(keys), () => getEach(0), () => getEach(60_000)];
    const first = choose([0, 1, 2]);
    for (const way of [...ways.slice(first), ...ways.slice(0, first)]) {
      assert.deepEqual((await way()).map(show), expected);
    }
  }

  /** Most often one that fits an index or the key. */
  #query(choose: Choose): Query {
    const { columns, indexes = {} } = this.model.definition;
    const indexed = Object.values(indexes);
    const names = choose([...indexed, ...indexed, ["region", "id"], someColumns(columns, choose)]);
    return queryFor(columns, names, choose);
  }

  #matching({ where }: Query): Row[] {
    return this.model.rows().filter((row) => meets(this.model.definition, row, where));
  }

  /** `meanwhile` runs after the first page, if there is another. */
  async #pages(query: Query, limit: number, meanwhile?: () => Promise<void>): Promise<Row[]> {
    let page = await this.table.page({ ...query, limit });
    const rows = [...page.rows];
    if (page.next !== null) await meanwhile?.();
    while (page.next !== null) {
      assert.equal(page.rows.length, limit);
      page = await this.table.page({ ...query, limit, after: page.next });
      rows.push(...page.rows);
    }
    return rows;
  }

  async scan(choose: Choose, [chooseNext]: Choose[]): Promise<void> {
    const { definition } = this.model;
    // Upkeep between two pages must not take rows.
    if (!this.#keyed && this.model.due().length > 0) await this.maintain();
    const query = this.#query(choose);
    const limit = choose([1, 2, 3, 1000]);
    const { index, sorts } = await this.table.explain({ ...query, limit });
    const { building = [] } = await this.table.describe();
    assert.ok(index === null || (index in definition.indexes! && !building.includes(index)), `${index} is not in use`);
    if (index !== null) this.met.add(sorts ? "an index and a sort" : "an index");
    else if (sorts) this.met.add("a sort");
    if (building.length > 0) this.met.add("an unfinished build");

    const opposite = await this.#pages({ ...query, reverse: !query.reverse }, 1000);
    const needsLimit = (await this.table.explain(query)).sorts;
    const refusal = await refusalOf(Array.fromAsync(this.table.scan(query)));
    assert.equal(refusal !== undefined, needsLimit, `with no limit, ${show(query)} met ${refusal}`);

    const meanwhile = choose([
      undefined,
      () => this.alterIndexes(chooseNext),
      () => this.rescale(chooseNext),
      () => this.maintain(),
    ]);
    const rows = await this.#pages(query, limit, meanwhile);
    assert.deepEqual(sorted(rows), sorted(this.#matching(query)), `${show(query)} has other rows`);
    checkOrder(definition, query, index, rows);
    assert.deepEqual(rows, opposite.toReversed(), `${show(query)} is not the opposite of its reverse`);
  }

  async aggregate(choose: Choose): Promise<void> {
    const { where } = this.#query(choose);
    const column = choose(Object.keys(this.model.definition.columns));
    const groups = Map.groupBy(this.#matching({ where }), (row) => row[column]);
    const expected = [...groups].map(([value, rows]) => ({ [column]: value, count: BigInt(rows.length) }));
    const found = await this.table.aggregate({ where, groupBy: [column], select: { count: "count()" } });
    assert.deepEqual(sorted(found), sorted(expected));
  }

  /** A step that changes the rows, or where they are. */
  #disturb(rowPicks: Choose[]): Promise<void> {
    const [choose] = rowPicks;
    const step = choose(["write", "write", "write", "write", "load", "dropPartitions", "rescale"] as const);
    return this[step](choose, rowPicks);
  }

  async filterFeed(choose: Choose, rowPicks: Choose[]): Promise<void> {
    const { columns, changelog } = this.model.definition;
    const keyed = [[choose(["region", "id"])], ["region", "id"]];
    const others = [[choose(["v", "w", "n", "note"])], someColumns(columns, choose).slice(0, 2)];
    const names = choose([...keyed, ...others, ...changelog === "wal" ? keyed : others]);
    const where = Object.fromEntries(names.map((name) => [name, termFor(columns, name, choose)]));
    const options = { where, limit: choose([1, 2, 3, 1000]) };
    const changes = await checkFilteredFeed(this.table, this.model, options, () => this.#disturb(rowPicks));
    if (changes.some(({ op }) => op !== "reset")) this.met.add("a filtered change");
  }

  async watch(choose: Choose, rowPicks: Choose[]): Promise<void> {
    const { where, ...order } = this.#query(choose);
    const query = {
      ...order,
      where: choose([where, undefined]),
      limit: choose([undefined, 1, 3]),
      columns: choose([undefined, undefined, someColumns(this.model.definition.columns, choose)]),
    };
    const halves = [rowPicks.slice(0, 3), rowPicks.slice(3)].filter((picks) => picks.length > 0);
    const steps = halves.map((picks) => () => this.#disturb(picks));
    if (await checkWatch(this.table, this.model, query, steps) > 1) this.met.add("a watch that changed");
  }

  /** Both must take the change, or both refuse it. `send` asks the engine for it. */
  async alterBoth(change: Alteration, send = (): Promise<unknown> => this.table.alter(change)): Promise<void> {
    if (change.dropColumns?.some((name) => this.views.uses(name))) {
      return void await failure("invalid", () => this.table.alter(change));
    }
    const refusal = await refusalOf(send());
    if (refusal) assert.throws(() => this.model.alter(change), Refusal, `refused: ${refusal.message}`);
    else {
      this.model.alter(change);
      this.views.renameColumns(change.renameColumns ?? {});
      if (change.renameColumns || change.dropColumns) this.olderVersion = undefined;
    }
    // It may have run upkeep.
    if (this.model.due().length > 0) await this.follow([]);
    const { definition } = await this.table.describe();
    const { columns, indexes = {}, ttl } = this.model.definition;
    assert.deepEqual([definition.columns, definition.indexes ?? {}, definition.ttl], [columns, indexes, ttl]);
  }

  /** Half of the time the build is left to later steps, as if the instance had died just after the change. */
  async alterIndexes(choose: Choose): Promise<void> {
    const { columns, indexes = {} } = this.model.definition;
    const name = choose(INDEX_NAMES);
    const add = { addIndexes: { [name]: someColumns(columns, choose) } };
    const drop = { dropIndexes: [name] };
    const change = choose(name in indexes ? [drop, drop, { ...drop, ...add }, add] : [add, add, add, add, add, drop]);
    const { upkeep } = this.db().engine;
    const { startIndexing } = upkeep;
    if (choose([true, false])) upkeep.startIndexing = () => Promise.resolve();
    await this.alterBoth(change);
    upkeep.startIndexing = startIndexing;
  }

  /** A pass with no time does one step of a build. */
  async buildAStep(): Promise<void> {
    this.#relaid ||= this.model.definition.buckets === "postpone";
    await this.table.maintain({ budgetMs: 0 });
    await this.follow([]);
    // The model knows a changelog only before an erasure blanks it, and after.
    if (this.model.hasErasureToFinish) await this.maintain();
  }

  async alter(choose: Choose): Promise<void> {
    const { columns, merge, rowKind, updateBefore } = this.model.definition;
    const free = Object.keys(columns).filter((name) => !FIXED_COLUMNS.includes(name));
    // A name that was given up is taken again, and must not bring its old values back.
    const name = ["ok", "price", `c${this.#names++}`].find((name) => !(name in columns))!;
    const type = choose(Object.keys(VALUES)) + "?";
    const functions = merge?.engine === "aggregate" && { functions: { [name]: choose(functionsFor(type)) } };
    const byTime = "at" in columns ? [choose(TIME_FIELDS)] : [];
    const change = choose<Alteration>([
      { addColumns: { [name]: type }, ...functions },
      { addColumns: { [name]: type }, ...functions, addIndexes: { [choose(INDEX_NAMES)]: [name] } },
      ...free.length > 0 ? [{ dropColumns: [choose(free)] }, { renameColumns: { [choose(free)]: name } }] : [],
      ...this.#keyed ? [] : [{ partitionBy: [...choose(PARTITIONINGS), ...byTime] }],
      ...rowKind ? [{ updateBefore: updateBefore === "ignore" ? "delete" : "ignore" } as const] : [],
    ]);
    await this.alterBoth(change);
  }

  async dropPartitions(choose: Choose): Promise<void> {
    if (!this.model.definition.partitionBy!.includes("region")) return;
    const region = choose(REGIONS);
    const dropped = (await this.table.dropPartitions({ region })).map(({ values }) => JSON.stringify(values));
    const expected = [...this.model.partitions].filter(([, values]) => values.region === region).map(([name]) => name);
    // A write that changes nothing may still have made its partition.
    assert.deepEqual(dropped.filter((name) => expected.includes(name)).sort(), expected.sort());
    for (const name of dropped) {
      assert.equal(JSON.parse(name).region, region);
      this.model.reset(name);
    }
    this.#relaid = true;
    await this.follow([]);
  }

  async rescale(choose: Choose): Promise<void> {
    if (!this.#keyed) return;
    const buckets = choose([1, 2, 5]);
    await this.table.rescale({ buckets });
    this.#relaid = true;
    for (const partition of await this.table.partitions()) assert.equal(partition.buckets, buckets);
    await this.follow([]);
  }

  async load(choose: Choose, rowPicks: Choose[]): Promise<void> {
    if (!this.#keyed) return;
    const { definition } = this.model;
    const mode = choose(["append", "overwrite"] as const);
    const writes = rowPicks.map((choose) => ({ op: "upsert" as const, row: this.#row("upsert", choose) }));
    const touched = new Set(writes.map(({ row }) => JSON.stringify(partitionOf(definition, row))));
    const existing = (await this.table.partitions()).map(({ values }) => JSON.stringify(values));
    const replaced = mode === "overwrite" ? existing.filter((name) => touched.has(name)) : [];
    const refusal = await refusalOf(this.table.load(writes.map(({ row }) => row), { mode }));
    const model = refusal ? this.model.clone() : this.model;
    for (const name of replaced) model.reset(name);
    if (refusal) assert.throws(() => model.write(writes), Refusal, `refused: ${refusal.message}`);
    this.#relaid = true;
    await this.follow(refusal ? [] : writes);
  }

  /** A fresh read of a view first deletes the rows of its source that have expired. */
  async expireByViews(): Promise<void> {
    if (this.model.due().length === 0) return;
    await this.views.catchUp();
    await this.follow([]);
  }

  async createView(choose: Choose): Promise<void> {
    await this.views.create(choose);
    if (this.model.due().length > 0) await this.follow([]);
  }

  async readView(choose: Choose): Promise<void> {
    await this.expireByViews();
    await this.views.read(choose);
  }

  rescaleView(choose: Choose): Promise<void> {
    return this.views.rescale(choose);
  }

  /** Compares everything: the views, the rows, the count, the indexes, the whole history and a snapshot. */
  async compare(): Promise<void> {
    await this.expireByViews();
    await this.views.compare();
    const rows = sorted(this.model.rows());
    assert.deepEqual(sorted(await Array.fromAsync(this.table.scan())), rows);
    assert.equal((await this.table.stats()).rows, this.model.storedRows().length);
    const { changes } = await readFeed(this.table, { from: "earliest", limit: 7 });
    checkDense(this.#followed, this.#relaid);
    this.#compareHistory(changes.map(logged));
    if (!this.#keyed) return;
    await checkIndexes(this.table, this.model.rows());
    const snapshot = await readFeed(this.table, { limit: 5 });
    assert.deepEqual(sorted(new Replica(keyOf).apply(snapshot.changes).rows), sorted(this.model.storedRows()));
  }

  /** The feed has each change in the place where it first had it, but for those that were erased or swept. */
  #compareHistory(actual: readonly Logged[]): void {
    const { history, gone, doubtful } = this.model;
    const placesOf = (changes: readonly Logged[]) => changes.flatMap(({ op, place }) => op === "reset" ? [] : [place]);
    const places = new Set(placesOf(actual));
    const expected = history.filter(({ place }, at) => !gone.has(at) && (!doubtful.has(at) || places.has(place)));
    // The feed of a log with a ttl starts after its swept partitions, and so may lack the first resets.
    const resetsIn = (changes: readonly Logged[]) => changes.filter(({ op }) => op === "reset").length;
    while (!this.#keyed && expected[0]?.op === "reset" && resetsIn(expected) > resetsIn(actual)) expected.shift();
    this.#compareChanges(actual, expected);
    assert.deepEqual(placesOf(actual), placesOf(expected));
    if (gone.size > 0 && places.size > 0) this.met.add("a feed with gaps");
  }
}
