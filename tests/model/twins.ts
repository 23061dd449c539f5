// One table in the engine and in the model. Each step is taken on both, and they must then agree.
import type { EmbeddedDatabase } from "../../actors/api/database.ts";
import { openWith } from "../../actors/api/open.ts";
import type { Change, Table } from "../../actors/api/types.ts";
import { FreshetError } from "../../storage/errors.ts";
import type { Alteration, TableDefinition } from "../../storage/schema/definition_types.ts";
import { assert } from "../support/assert.ts";
import { MemoryFile } from "../support/memory_file.ts";
import { checkDense, readFeed, Replica } from "./feed_rules.ts";
import { type Logged, ModelTable } from "./model_table.ts";
import { type Op, Refusal, type Row, type Write } from "./rules.ts";
import {
  type Choose,
  functionsFor,
  keyOf,
  PARTITIONINGS,
  partitionOf,
  REGIONS,
  show,
  valueOf,
  VALUES,
} from "./shapes.ts";

const TINY = { flushBytes: 600, flushEntries: 3, entryBytes: 400, blockBytes: 200 };
/** Room for most pieces of runs in memory; for few, and the rest in a file; and for few in either. */
export const CACHES = [
  { memoryBytes: 20_000, fileBytes: 0 },
  { memoryBytes: 1500, fileBytes: 1 << 20 },
  { memoryBytes: 1500, fileBytes: 5 * 4096 },
] as const;
const IDS = [0, 1, 2, 3, 4, 5, -1];
const FIXED_COLUMNS = ["region", "id", "n", "v", "w", "note", "seq", "kind"];

function sorted(rows: readonly unknown[]): string[] {
  return rows.map(show).sort();
}

/** Each key's changes in order, with the resets of its partition. Order across buckets is not promised. */
function byKey(changes: readonly Logged[], ordered: boolean): Record<string, string[]> {
  const lists: Record<string, string[]> = {};
  const resets = new Map<string, number>();
  for (const { op, before, after, key, partition } of changes) {
    if (op === "reset") resets.set(partition, (resets.get(partition) ?? 0) + 1);
    else {(lists[`${key} in ${partition} after ${resets.get(partition) ?? 0} resets`] ??= []).push(
        show([op, before, after]),
      );}
  }
  return ordered ? lists : Object.fromEntries(Object.entries(lists).map(([key, list]) => [key, list.sort()]));
}

function logged({ op, before, after, partition }: Change): Logged {
  return { op, before, after, partition: JSON.stringify(partition.values), key: keyOf(after ?? before ?? {}) };
}

async function refusalOf(action: Promise<unknown>): Promise<FreshetError | undefined> {
  try {
    await action;
  } catch (error) {
    if (error instanceof FreshetError && (error.details.cause ?? error).code === "invalid") return error;
    throw error;
  }
}

export class Twins {
  readonly #model: ModelTable;
  readonly #keyed: boolean;
  readonly #ids = new Set<unknown>();
  /** How many pieces came from the cache's file, on the instances that have been closed. */
  fileHits = 0;
  #db!: EmbeddedDatabase;
  #table!: Table;
  #cursor = "earliest";
  #relaid = false;
  #names = 0;

  constructor(
    private readonly kv: Deno.Kv,
    definition: TableDefinition,
    private readonly cache: typeof CACHES[number],
  ) {
    this.#model = new ModelTable(definition);
    this.#keyed = definition.primaryKey !== undefined;
  }

  async start(): Promise<void> {
    await this.reopen();
    await this.#db.createTable(this.#model.definition);
  }

  async close(): Promise<void> {
    await this.#db?.close();
    this.fileHits += this.#db?.engine.context.cache.disk.hits ?? 0;
  }

  async reopen(): Promise<void> {
    await this.close();
    const { memoryBytes, fileBytes } = this.cache;
    const injected = { local: true, tuning: { ...TINY, cacheBytes: memoryBytes }, cacheFile: () => new MemoryFile() };
    this.#db = await openWith({ kv: this.kv, upkeep: false, cacheBytes: fileBytes }, injected);
    this.#table = this.#db.table("t");
  }

  async maintain(): Promise<void> {
    this.#relaid ||= this.#model.definition.buckets === "postpone";
    assert.deepEqual(await this.#table.maintain(), { done: true });
  }

  #row(op: Op, choose: Choose): Row {
    const { columns, autoIncrement, rowKind } = this.#model.definition;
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

  async write(choose: Choose, rowPicks: Choose[]): Promise<void> {
    const op = this.#keyed ? choose<Op>(["upsert", "upsert", "upsert", "insert", "patch", "delete"]) : "append";
    const columns = op === "delete" ? choose([undefined, undefined, ["note"], ["n", "w", "note"]]) : undefined;
    const rows = rowPicks.map((choose) => this.#row(op, choose));
    const writes = rows.map((row) => ({ op, row, columns }));
    const options = { columns, idempotencyKey: choose([undefined, `call ${this.#names++}`]) };
    const call = this.#table[op](rows, options);
    const refusal = await refusalOf(call);
    const failed = refusal && (refusal.details.failedRows ?? rows.map((_, index) => index));
    const refused = writes.filter((_, index) => failed?.includes(index));
    if (refusal) assert.throws(() => this.#model.clone().write(refused), Refusal, `refused: ${refusal.message}`);
    const changed = await this.#follow(writes.filter((write) => !refused.includes(write)));
    if (refusal) return;
    assert.deepEqual(await call, { rows: rows.length, changed, duplicate: false });
    if (!options.idempotencyKey) return;
    assert.deepEqual(await this.#table[op](rows, options), { rows: rows.length, changed: 0, duplicate: true });
  }

  /** Applies the writes to the model, and compares the changes that they make. Returns how many there are. */
  async #follow(writes: readonly Write[]): Promise<number> {
    const { changes, cursor } = await readFeed(this.#table, { from: this.#cursor });
    this.#cursor = cursor;
    const seen = changes.map(logged).filter(({ op }) => op !== "reset");
    const from = this.#model.history.length;
    this.#model.write(writes, (key, index) => {
      const id = seen.filter((change) => change.key === key)[index]?.after?.seq as bigint;
      assert.ok(id > 0n && !this.#ids.has(id), `${id} is no fresh id`);
      this.#ids.add(id);
      return id;
    });
    this.#compareChanges(seen, this.#model.history.slice(from));
    return seen.length;
  }

  #compareChanges(actual: readonly Logged[], expected: readonly Logged[]): void {
    const ordered = this.#keyed || this.#model.definition.assigner !== "round_robin";
    assert.deepEqual(byKey(actual, ordered), byKey(expected, ordered));
  }

  async lookup(choose: Choose, rowPicks: Choose[]): Promise<void> {
    if (!this.#keyed) return;
    const keys = rowPicks.map((choose) => ({ region: choose(REGIONS), id: choose(IDS) }));
    const expected = keys.map((key) => show(this.#model.get(key)));
    const getEach = (staleMs: number) => Promise.all(keys.map((key) => this.#table.get(key, { staleMs })));
    // Only this instance writes, so `staleMs` may hide nothing. Whichever goes first finds the caches cold.
    const ways = [() => this.#table.getMany(keys), () => getEach(0), () => getEach(60_000)];
    const first = choose([0, 1, 2]);
    for (const way of [...ways.slice(first), ...ways.slice(0, first)]) {
      assert.deepEqual((await way()).map(show), expected);
    }
  }

  async scan(choose: Choose): Promise<void> {
    const [region, id, limit] = [choose(REGIONS), choose(IDS), choose([1, 3, 1000])];
    const [where, passes] = choose<[Row, (row: Row) => boolean]>([
      [{}, () => true],
      [{ region }, (row) => row.region === region],
      [{ region, id: { gt: id } }, (row) => row.region === region && row.id as number > id],
      [{ id: { lte: id } }, (row) => row.id as number <= id],
      [{ n: { gt: 2n ** 55n } }, (row) => row.n !== null && row.n as bigint > 2n ** 55n],
      [{ w: { isNull: true }, id }, (row) => row.w === null && row.id === id],
      [
        { v: { ne: 1 }, id: { in: [id, 2] } },
        (row) => row.v !== null && row.v !== 1 && [id, 2].includes(row.id as number),
      ],
    ]);
    const rows: Row[] = [];
    let after: string | null | undefined;
    while (after !== null) {
      const page = await this.#table.page({ where, limit, after });
      rows.push(...page.rows);
      after = page.next;
    }
    assert.deepEqual(sorted(rows), sorted(this.#model.rows().filter(passes)));
    if (!this.#keyed) return;
    const order = (row: Row) => [...REGIONS].sort().indexOf(row.region as string) * 100 + (row.id as number);
    for (const part of Map.groupBy(rows, (row) => show(partitionOf(this.#model.definition, row))).values()) {
      assert.deepEqual(part, part.toSorted((a, b) => order(a) - order(b)));
    }
  }

  async alter(choose: Choose): Promise<void> {
    const { columns, merge, rowKind, updateBefore } = this.#model.definition;
    const free = Object.keys(columns).filter((name) => !FIXED_COLUMNS.includes(name));
    // A name that was given up is taken again, and must not bring its old values back.
    const name = ["ok", "price", `c${this.#names++}`].find((name) => !(name in columns))!;
    const type = choose(Object.keys(VALUES)) + "?";
    const functions = merge?.engine === "aggregate" && { functions: { [name]: choose(functionsFor(type)) } };
    const change = choose<Alteration>([
      { addColumns: { [name]: type }, ...functions },
      ...free.length > 0 ? [{ dropColumns: [choose(free)] }, { renameColumns: { [choose(free)]: name } }] : [],
      ...this.#keyed ? [] : [{ partitionBy: choose(PARTITIONINGS) }],
      ...rowKind ? [{ updateBefore: updateBefore === "ignore" ? "delete" : "ignore" } as const] : [],
    ]);
    await this.#table.alter(change);
    this.#model.alter(change);
  }

  async dropPartitions(choose: Choose): Promise<void> {
    if (!this.#model.definition.partitionBy!.includes("region")) return;
    const region = choose(REGIONS);
    const dropped = (await this.#table.dropPartitions({ region })).map(({ values }) => JSON.stringify(values));
    const expected = [...this.#model.partitions].filter(([, values]) => values.region === region).map(([name]) => name);
    // A write that changes nothing may still have made its partition.
    assert.deepEqual(dropped.filter((name) => expected.includes(name)).sort(), expected.sort());
    for (const name of dropped) {
      assert.equal(JSON.parse(name).region, region);
      this.#model.reset(name);
    }
    this.#relaid = true;
    await this.#follow([]);
  }

  async rescale(choose: Choose): Promise<void> {
    if (!this.#keyed) return;
    const buckets = choose([1, 2, 5]);
    await this.#table.rescale({ buckets });
    this.#relaid = true;
    for (const partition of await this.#table.partitions()) assert.equal(partition.buckets, buckets);
    await this.#follow([]);
  }

  async load(choose: Choose, rowPicks: Choose[]): Promise<void> {
    if (!this.#keyed) return;
    const { definition } = this.#model;
    const mode = choose(["append", "overwrite"] as const);
    const writes = rowPicks.map((choose) => ({ op: "upsert" as const, row: this.#row("upsert", choose) }));
    const touched = new Set(writes.map(({ row }) => JSON.stringify(partitionOf(definition, row))));
    const existing = (await this.#table.partitions()).map(({ values }) => JSON.stringify(values));
    const replaced = mode === "overwrite" ? existing.filter((name) => touched.has(name)) : [];
    const refusal = await refusalOf(this.#table.load(writes.map(({ row }) => row), { mode }));
    const model = refusal ? this.#model.clone() : this.#model;
    for (const name of replaced) model.reset(name);
    if (refusal) assert.throws(() => model.write(writes), Refusal, `refused: ${refusal.message}`);
    this.#relaid = true;
    await this.#follow(refusal ? [] : writes);
  }

  /** Compares everything: the rows, the count, the whole history and a snapshot. */
  async compare(): Promise<void> {
    const rows = sorted(this.#model.rows());
    assert.deepEqual(sorted(await Array.fromAsync(this.#table.scan())), rows);
    assert.equal((await this.#table.stats()).rows, rows.length);
    const { changes } = await readFeed(this.#table, { from: "earliest", limit: 7 });
    checkDense(changes, this.#relaid);
    this.#compareChanges(changes.map(logged), this.#model.history);
    if (!this.#keyed) return;
    const snapshot = await readFeed(this.#table, { limit: 5 });
    assert.deepEqual(sorted(new Replica(keyOf).apply(snapshot.changes).rows), rows);
  }
}
