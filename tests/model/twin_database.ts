// Two tables in one engine and in the model, and the steps that concern both: atomic commits, repeats, backups and reopening.
import type { EmbeddedDatabase } from "../../actors/api/database.ts";
import { openWith } from "../../actors/api/open.ts";
import type { Tuning } from "../../actors/context.ts";
import { systemHost } from "../../storage/host.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { assert } from "../support/assert.ts";
import { MemoryFile } from "../support/memory_file.ts";
import { answerToCommit, answerToStep, type CommitAnswer, type Step, withSteps } from "./conditions.ts";
import { HOUR_MS } from "./lifecycle_rules.ts";
import { checkIndexes, sorted } from "./query_checks.ts";
import { checkRepeat, Repeats } from "./repeats.ts";
import { checkWrite, Refusal } from "./rules.ts";
import { type Choose, START_MS } from "./shapes.ts";
import { TwinLifecycle } from "./twin_lifecycle.ts";
import { refusalOf, Twins } from "./twins.ts";

const TINY = { flushBytes: 600, flushEntries: 3, entryBytes: 400, blockBytes: 200 };
/** Room for most pieces of runs in memory; for few, and the rest in a file; and for few in either. */
export const CACHES = [
  { memoryBytes: 20_000, fileBytes: 0 },
  { memoryBytes: 1500, fileBytes: 1 << 20 },
  { memoryBytes: 1500, fileBytes: 5 * 4096 },
] as const;

/** With the first, a call of a few rows is packed, and its buckets stage runs. */
export const SLICES_BYTES = [800, 1 << 20, 1 << 20];

/** Idempotency keys last a day. */
const HOURS_MAX = 20;

/** Gives the step's first row the key that its table's last step ended with, so that it has to see that step. */
function onEarlierKey(step: Step, earlier: readonly Step[]): Step {
  const last = earlier.findLast(({ table }) => table === step.table)?.rows.at(-1);
  return last ? { ...step, rows: step.rows.with(0, { ...step.rows[0], region: last.region, id: last.id }) } : step;
}

export class TwinDatabase {
  readonly tables: readonly Twins[];
  readonly lifecycles: readonly TwinLifecycle[];
  /** How many pieces came from the cache's file, on the instances that have been closed. */
  fileHits = 0;
  /** What has become of its atomic commits. */
  readonly outcomes = new Set<string>();
  readonly #repeats = new Repeats();
  #db!: EmbeddedDatabase;
  /** Of the next commit that has one. Only a commit that is made uses it up. */
  #key = 0;
  /** The model's clock moves by half hours. The engine's is ahead of it by the moments that the run has taken. */
  #now = START_MS;
  readonly #startedAt = Date.now();
  readonly #host = { ...systemHost, now: () => this.#now + Date.now() - this.#startedAt };

  constructor(
    private readonly kv: Deno.Kv,
    definitions: readonly TableDefinition[],
    private readonly cache: typeof CACHES[number],
    private readonly sliceBytes: number,
    /** Gives each instance its sizes for views. */
    private readonly viewTuning: () => Partial<Tuning>,
  ) {
    const db = () => this.#db;
    this.tables = definitions.map((definition) => new Twins(db, this.#repeats, definition, () => this.#now));
    this.lifecycles = this.tables.map((twins) => new TwinLifecycle(db, twins));
  }

  async start(): Promise<void> {
    await this.reopen();
    for (const { model } of this.tables) await this.#db.createTable(model.definition);
  }

  async close(): Promise<void> {
    await this.#db?.close();
    this.fileHits += this.#db?.engine.context.cache.disk.hits ?? 0;
  }

  async reopen(): Promise<void> {
    await this.close();
    for (const twins of this.tables) twins.olderVersion = undefined;
    const { memoryBytes, fileBytes } = this.cache;
    const tuning = { ...TINY, ...this.viewTuning(), cacheBytes: memoryBytes, sliceBytes: this.sliceBytes };
    const injected = { host: this.#host, local: true, tuning, cacheFile: () => new MemoryFile() };
    this.#db = await openWith({ kv: this.kv, upkeep: false, cacheBytes: fileBytes }, injected);
  }

  async compare(): Promise<void> {
    for (const table of this.tables) await table.compare();
  }

  passTime(choose: Choose): void {
    if (this.#now < START_MS + HOURS_MAX * HOUR_MS) this.#now += choose([0.5, 1, 1, 2]) * HOUR_MS;
  }

  /** One run of upkeep must then finish every erasure. */
  async passGracePeriod(): Promise<void> {
    this.#now += HOUR_MS;
    for (const twins of this.tables) await twins.maintain();
  }

  /** A restored copy has the rows, the indexes and the views, and finishes the builds that were under way. */
  async backUp(): Promise<void> {
    using kv = await Deno.openKv(":memory:");
    const tuning = { ...TINY, ...this.viewTuning() };
    await using copy = await openWith({ kv, upkeep: false, cacheBytes: 0 }, { host: this.#host, local: true, tuning });
    await copy.restore(this.#db.backup());
    for (const twins of this.tables) await twins.expireByViews();
    for (const { model, views } of this.tables) {
      await views.compare(copy);
      const { name, indexes = {} } = model.definition;
      const table = copy.table(name);
      assert.deepEqual(sorted(await Array.fromAsync(table.scan())), sorted(model.rows()));
      if ((await table.describe()).building?.length) await table.maintain();
      assert.equal(await checkIndexes(table, model.rows()), Object.keys(indexes).length);
    }
  }

  /** A repeat stores nothing, whatever has happened since the first call. */
  async repeat(choose: Choose): Promise<void> {
    await this.#repeats.repeatOne(choose);
    await this.#follow([]);
  }

  async commit(choose: Choose, rowPicks: Choose[]): Promise<void> {
    const steps: Step[] = [];
    for (const left = rowPicks.slice(0, choose([2, 4, 12])); left.length > 0;) {
      const step = choose(this.tables).draft(left[0], left.splice(0, choose([1, 1, 2, 5])), true);
      steps.push(choose([true, false]) ? onEarlierKey(step, steps) : step);
    }
    const idempotencyKey = choose([undefined, `commit ${this.#key}`]);
    const send = () => withSteps(this.#db.atomic(), steps).commit({ idempotencyKey });
    const expected = this.#tryOut(steps);
    const call = send();
    const refusal = await refusalOf(call);
    if (!expected.ok) {
      const { step, row, invalid } = expected;
      this.outcomes.add(invalid ? "invalid" : "unmet");
      if (!invalid) assert.deepEqual(await call, expected);
      else assert.deepEqual([refusal?.details.step, refusal?.details.row ?? 0], [step, row]);
      return void await this.#follow([]);
    }
    const results = await this.#follow(steps);
    assert.deepEqual(await call, { ok: true, duplicate: false, results });
    const written = new Set(steps.filter((_, step) => results[step].changed > 0).map(({ table }) => table));
    if (written.size > 1) this.outcomes.add("made in two tables");
    // A commit of only checks ignores its key.
    if (!idempotencyKey || steps.every(({ op }) => op === "check")) return;
    this.#key++;
    const repeated = { ok: true, duplicate: true, results: results.map((result) => ({ ...result, changed: 0 })) };
    const db = this.#db;
    await this.#repeats.add(this.tables.map(({ model }) => model), async (isRewritten) => {
      if (db === this.#db || steps.every(({ through }) => !through)) checkRepeat(await send(), repeated, isRewritten);
    });
  }

  /** What copies of the models make of the commit. What no stored row could make valid is refused first. */
  #tryOut(steps: readonly Step[]): CommitAnswer {
    const copies = new Map(this.tables.map(({ model }) => [model.definition.name, model.clone()]));
    for (const [index, step] of steps.entries()) {
      for (const [nth, row] of step.rows.entries()) {
        try {
          checkWrite(copies.get(step.table)!.definition, { ...step, row });
        } catch (error) {
          if (error instanceof Refusal) return { ok: false, step: index, row: nth, invalid: true };
          throw error;
        }
      }
    }
    return answerToCommit(steps, (step, row) => copies.get(step.table)!.write([{ ...step, row }])[0]);
  }

  /** Applies the steps to the models, and compares the changes of both tables. Returns each step's answer. */
  async #follow(steps: readonly Step[]) {
    const turnsByTable = new Map();
    for (const twins of this.tables) {
      const { name } = twins.model.definition;
      const own = steps.filter(({ table }) => table === name);
      turnsByTable.set(name, await twins.follow(own.flatMap((step) => step.rows.map((row) => ({ ...step, row })))));
    }
    return steps.map((step) => answerToStep(step, turnsByTable.get(step.table).splice(0, step.rows.length)));
  }
}
