// What the workloads on a log table and on a primary-key table share: tagged writes, scans, upkeep and the last feed.
import { createHash } from "node:crypto";
import type { Change, Database, Table } from "../../actors/api/types.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { checkDense, readFeed, type Replica } from "../model/feed_rules.ts";
import type { Query } from "../model/queries.ts";
import type { Op, Row } from "../model/rules.ts";
import { REGIONS } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import { restoredCopy } from "./backups.ts";
import type { Cluster, Span } from "./cluster.ts";
import { Consumer } from "./consumer.ts";
import { Import } from "./imports.ts";
import { auditCopiedIndexes } from "./indexes.ts";
import type { Instance } from "./instance.ts";
import { Live } from "./live/live.ts";
import type { Random } from "./random.ts";
import { SchemaChanges, spareColumnsOf } from "./schema_changes.ts";
import { type Draft, Sent } from "./sent.ts";
import { viewedValues } from "./views/columns.ts";
import type { Views } from "./views/views.ts";
import { Writers } from "./writers.ts";

export const IDS = [0, 1, 4, 5];

export const tagOf = (row: Row) => row.tag as string;

/** A step, and how often it is taken. */
export type Steps = [weight: number, step: () => Promise<void>][];

/** What a run needs of its workload. */
export interface Clients {
  readonly cluster: Cluster;
  /** Of the main table, which the audit of storage writes to. */
  readonly name: string;
  readonly definition: TableDefinition;
  readonly hasImportsInDoubt: boolean;
  /** In a run with views. */
  readonly views?: { level(): Promise<void>; auditEmptied?(): Promise<void> };
  /** In a run with live readers. */
  readonly live?: Live;
  table(db: Database): Table;
  create(): Promise<void>;
  /** The first is a write, which every run keeps. */
  steps(): Steps;
  /** Runs after the steps, before the faults stop. */
  windUp?(): Promise<void>;
  audit(): Promise<void>;
  resumeImports?(): Promise<void>;
}

export interface DraftOptions {
  /** For an import, which takes no list of columns. */
  readonly op?: Op;
  /** Whether to leave out the columns whose names change. */
  readonly lastingColumns?: boolean;
}

const NOISE = createHash("shake256", { outputLength: 700_000 }).digest("base64");

/** Text that hardly compresses. */
export function noise(length: number): string {
  return NOISE.slice(-length);
}

export abstract class Workload implements Clients {
  readonly random: Random;
  readonly name: string;
  readonly schema: SchemaChanges;
  readonly writers: Writers;
  views?: Views;
  live?: Live;
  /** Every call that writes, in the order in which they began. */
  readonly calls: Sent[] = [];
  /** Every row that is written has a tag of its own, by which its call is found. */
  readonly sent = new Map<string, Sent>();
  readonly #consumer = new Consumer(this);
  readonly #imports: Import[] = [];
  /** What `lastFeed` read, and whether it is all that ever happened. */
  #history: { changes: readonly Change[]; whole: boolean } = { changes: [], whole: false };
  /** Whether offsets may have restarted. */
  protected relaid = false;
  /** Whether some rows are too large for one KV value, or for one commit. */
  readonly #large: boolean;
  /** Whether some rows make groups that a view cannot store. */
  protected readonly hasHazards: boolean;
  #tags = 0;

  constructor(readonly cluster: Cluster, readonly definition: TableDefinition) {
    this.random = cluster.random;
    this.name = definition.name;
    this.#large = this.random.chance(0.03);
    this.hasHazards = !!cluster.setup.views && this.random.chance(0.25);
    this.schema = new SchemaChanges(cluster, this.name, cluster.setup.indexed && this.random.chance(0.5));
    this.writers = new Writers(this);
  }

  abstract steps(): Steps;

  /** A write that has yet to be sent. */
  abstract draft(options?: DraftOptions): Draft;

  /** Empty rows, for changes to be applied to. */
  abstract replica(): Replica;

  /** The steps of every workload. The first is the plain write. */
  protected commonSteps(): Steps {
    const { jumps } = this.cluster;
    return [
      [10, () => this.writers.write()],
      [1.2, () => this.writers.writeMany()],
      [this.cluster.local ? 0.25 : 0, () => this.writers.race()],
      [1.5, () => this.#import()],
      [1.5, async () => void await this.#consumer.work()],
      [2, () => this.maintain()],
      [1.3, () => this.schema.alter()],
      [jumps.msMax > 0 ? 3 : 0, () => Promise.resolve(jumps.jump())],
      ...this.views?.steps() ?? [],
    ];
  }

  /** Reads everything once more, and checks the whole history. */
  abstract audit(): Promise<void>;

  /** Codes that any call on the table may meet. */
  get excuses(): string[] {
    return [];
  }

  get #longReadExcuses(): string[] {
    return [...this.excuses, ...this.cluster.hasty ? ["cursor_expired"] : []];
  }

  /** Whether retention may have trimmed the changes. */
  get trimmed(): boolean {
    return this.definition.retention !== "forever";
  }

  /** Whether the feed may skip the changes of dropped partitions. */
  get forgets(): boolean {
    return false;
  }

  table(db: Database): Table {
    return db.table(this.name);
  }

  async create(): Promise<void> {
    await this.cluster.get(`createTable ${this.name}`, (db) => db.createTable(this.definition));
    if (this.cluster.setup.live) this.live = new Live(this);
  }

  protected key(): Row {
    return { region: this.random.choose(REGIONS), id: this.random.choose(IDS) };
  }

  protected tagged(row: Row, { op, lastingColumns }: DraftOptions = {}): Row {
    // An import may be resumed after the audit has taken the hazards out.
    if (this.views) Object.assign(row, viewedValues(this.random, this.hasHazards && !op));
    const tag = `t${this.#tags++}`;
    const spare = lastingColumns ? [] : this.schema.spare;
    if (this.#large && this.random.chance(0.08)) row.pad = noise(this.random.int(30_000, 900_000));
    return { ...row, tag, ...spare.length > 0 && this.random.chance(0.5) && { [this.random.choose(spare)]: tag } };
  }

  begin(draft: Draft): Sent {
    const sent = new Sent(this.cluster, draft);
    this.calls.push(sent);
    for (const { tag } of draft.rows) if (tag) this.sent.set(tag as string, sent);
    return sent;
  }

  /** What a write of those rows may meet. An alter in the middle of one that names its column leaves it in doubt. */
  refusalsOf(rows: readonly Row[]): string[] {
    return [...this.excuses, ...spareColumnsOf(rows).length > 0 ? ["invalid", "unavailable"] : []];
  }

  /** `invalid`, if a column that the rows name may be gone. */
  checkRefusal({ span, rows }: Sent, code: string): void {
    const named = spareColumnsOf(rows);
    const gone = this.schema.since(span.start).some((spare) => named.some((name) => !spare.includes(name)));
    assert.ok(code !== "invalid" || gone, `a valid write was refused (@${span.start})`);
  }

  #import(): Promise<void> {
    const run = new Import(this);
    this.#imports.push(run);
    return run.run();
  }

  get hasImportsInDoubt(): boolean {
    return this.#imports.some(({ inDoubt }) => inDoubt);
  }

  /** After the audit, runs the imports that were abandoned once more. */
  async resumeImports(): Promise<void> {
    const { changes, whole } = this.#history;
    for (const run of this.#imports) if (run.inDoubt) await run.resume(changes, whole);
  }

  /** The rows of one scan, or of pages that each come from any instance. Undefined if it failed. */
  protected async scan(query: Query, limit?: number): Promise<{ span: Span; rows: Row[] } | undefined> {
    const { cluster } = this;
    const span = cluster.begin();
    const rows: Row[] = [];
    let after: string | null | undefined;
    while (after !== null) {
      const options = { ...query, limit, after };
      const answer = await cluster.call(`scan ${this.name}`, async (db) => {
        if (limit) return await this.table(db).page(options);
        return { rows: await Array.fromAsync(this.table(db).scan(options)), next: null };
      }, this.#longReadExcuses);
      if (!answer.ok) return undefined;
      rows.push(...answer.value.rows);
      after = answer.value.next;
    }
    for (const row of rows) this.schema.checkRead(span, row);
    return { span: cluster.finish(span), rows: rows.map((row) => this.schema.withoutDropped(span, row)) };
  }

  /** The table's rows in a backup, which makes that a read like any other. Undefined if it failed. */
  protected async backedUp(instance?: Instance): Promise<{ span: Span; rows: Row[] } | undefined> {
    const span = this.cluster.begin();
    // A backup ends if one of its tables is dropped, as views are.
    const copy = await restoredCopy(
      this.cluster,
      span,
      this.views ? ["cursor_expired"] : this.#longReadExcuses,
      instance,
    );
    if (!copy || (this.excuses.length > 0 && !(await copy.listTables()).includes(this.name))) return undefined;
    const rows = await Array.fromAsync(this.table(copy).scan());
    if (!this.trimmed) {
      const { changes } = await readFeed(this.table(copy), { from: "earliest" });
      const replayed = this.replica().apply(changes).rows;
      assert.deepEqual(replayed.map(tagOf).sort(), rows.map(tagOf).sort(), "a backup's changes are not its rows");
    }
    if (this.cluster.setup.indexed) await auditCopiedIndexes(copy, this.name);
    await this.views?.auditCopy(copy, span);
    return { span, rows };
  }

  protected async maintain(): Promise<void> {
    const options = this.random.choose([{}, {}, { budgetMs: 20 }]);
    const whole = this.random.chance(0.3);
    await this.cluster.call(
      `maintain ${this.name}`,
      (db) => (whole ? db : this.table(db)).maintain(options),
      this.excuses,
    );
  }

  /** All the changes that are kept. Those that a call made are in the order in which calls were acknowledged. */
  protected async lastFeed(whole: boolean): Promise<Change[]> {
    await this.#consumer.finish();
    const { changes } = await this.cluster.get(
      `feed ${this.name}`,
      (db) => readFeed(this.table(db), { from: "earliest" }),
    );
    this.#history = { changes, whole };
    this.#consumer.check(changes);
    if (!this.trimmed) await this.#checkFromTime(changes);
    if (whole) checkDense(changes, this.relaid);
    const seen = new Set<unknown>();
    let latestStart = 0;
    for (const { after } of changes) {
      if (!whole || !after || seen.has(after.tag)) continue;
      seen.add(after.tag);
      const { span, repeats } = this.sent.get(after.tag as string)!;
      assert.ok(span.outcome !== "refused", `${after.tag} was refused, and is in the feed`);
      assert.ok(
        span.end > latestStart || repeats.length > 0,
        `${after.tag} is in the feed after a row that was sent later`,
      );
      latestStart = Math.max(latestStart, span.start);
    }
    return changes;
  }

  /** A feed from a time starts with the first change at or after it, whatever the clocks have done. */
  async #checkFromTime(feed: readonly Change[]): Promise<void> {
    if (feed.length === 0 || this.forgets) return;
    const ms = Date.parse(this.random.choose(feed).time) + this.random.choose([0, 0, 1, -60_000, 60_000]);
    const from = new Date(ms).toISOString();
    const { changes } = await this.cluster.get("feedFromTime", (db) => readFeed(this.table(db), { from }));
    const first = feed.findIndex(({ time }) => Date.parse(time) >= ms);
    const idsOf = (changes: readonly Change[]) => changes.map(({ id }) => id);
    assert.deepEqual(
      idsOf(changes),
      idsOf(first < 0 ? [] : feed.slice(first)),
      `a feed from ${from} has other changes`,
    );
  }
}
