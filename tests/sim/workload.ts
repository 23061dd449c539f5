// What the workloads on a log table and on a primary-key table share: tagged writes, scans, upkeep and the last feed.
import { createHash } from "node:crypto";
import type { Change, Database, Table, WriteResult } from "../../actors/api/types.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { checkDense, readFeed, Replica } from "../model/feed_rules.ts";
import type { Op, Row } from "../model/rules.ts";
import { keyOf, REGIONS } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import { restoredCopy } from "./backups.ts";
import type { Cluster, Span } from "./cluster.ts";
import type { Random } from "./random.ts";
import { SchemaChanges, spareColumnsOf } from "./schema_changes.ts";

export const IDS = [0, 1, 4, 5];

export const tagOf = (row: Row) => row.tag as string;

/** A step, and how often it is taken. */
export type Steps = [weight: number, step: () => Promise<void>][];

export interface Sent {
  readonly span: Span;
  readonly rows: readonly Row[];
  /** Of a write that was answered at the first try. */
  result?: WriteResult;
  /** The tick by which every try had been answered. */
  quietAt?: number;
}

const NOISE = createHash("shake256", { outputLength: 700_000 }).digest("base64");

/** Text that hardly compresses. */
function noise(length: number): string {
  return NOISE.slice(-length);
}

export abstract class Workload {
  readonly random: Random;
  readonly name: string;
  readonly schema: SchemaChanges;
  /** Every row that is written has a tag of its own, by which its call is found. */
  protected readonly sent = new Map<string, Sent>();
  /** Whether offsets may have restarted. */
  protected relaid = false;
  /** Whether some rows are too large for one KV value, or for one commit. */
  readonly #large: boolean;
  #tags = 0;

  constructor(readonly cluster: Cluster, readonly definition: TableDefinition) {
    this.random = cluster.random;
    this.name = definition.name;
    this.#large = this.random.chance(0.03);
    this.schema = new SchemaChanges(cluster, this.name);
  }

  abstract steps(): Steps;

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

  table(db: Database): Table {
    return db.table(this.name);
  }

  async create(): Promise<void> {
    await this.cluster.get(`createTable ${this.name}`, (db) => db.createTable(this.definition));
  }

  protected key(): Row {
    return { region: this.random.choose(REGIONS), id: this.random.choose(IDS) };
  }

  protected tagged(row: Row): Row {
    const tag = `t${this.#tags++}`;
    const { spare } = this.schema;
    if (this.#large && this.random.chance(0.08)) row.pad = noise(this.random.int(30_000, 900_000));
    return { ...row, tag, ...spare.length > 0 && this.random.chance(0.5) && { [this.random.choose(spare)]: tag } };
  }

  protected begin(rows: readonly Row[]): Sent {
    const sent = { span: this.cluster.begin(), rows };
    for (const { tag } of rows) if (tag) this.sent.set(tag as string, sent);
    return sent;
  }

  /** `invalid`, if a column that the rows name may be gone. */
  protected checkRefusal({ span, rows }: Sent, code: string): void {
    const named = spareColumnsOf(rows);
    const gone = this.schema.since(span.start).some((spare) => named.some((name) => !spare.includes(name)));
    assert.ok(code !== "invalid" || gone, `a valid write was refused (@${span.start})`);
  }

  /** Sends a write. One with a key is sent again until it is answered, and at times while it is still running. */
  protected async send(sent: Sent, op: Op, columns?: string[]): Promise<void> {
    const { cluster, random } = this;
    const { span, rows } = sent;
    const idempotencyKey = random.chance(0.6) ? `call ${span.start}` : undefined;
    // An alter in the middle of a write that names its column leaves the write's outcome unknown.
    const expected = [...this.excuses, ...spareColumnsOf(rows).length > 0 ? ["invalid", "unavailable"] : []];
    // An import holds on to storage until it is finished, so it is never given up.
    const imported = idempotencyKey && !columns && expected.length === 0 && random.chance(0.15);
    const what = `${imported ? "import " : ""}${op} ${this.name} ${rows.map((row) => row.tag ?? row.id)}`;
    const write = (db: Database): Promise<WriteResult> =>
      imported
        ? this.table(db).import(rows, { op, idempotencyKey })
        : this.table(db)[op](rows, { idempotencyKey, columns });
    let [tries, doubts] = [0, 0];
    const attempt = async (): Promise<void> => {
      const repeat = span.outcome === "done";
      tries++;
      const answer = await cluster[imported ? "insist" : "call"](`${what} ${idempotencyKey ?? ""}`, write, expected);
      if (answer.ok) {
        if (repeat && this.excuses.length === 0) assert.ok(answer.value.duplicate, `${what} was applied again`);
        if (tries === 1 && !imported) sent.result = answer.value;
        if (span.outcome !== "done") cluster.finish(span);
      } else if (answer.code !== "invalid") doubts++;
      else this.checkRefusal(sent, answer.code);
    };
    const hedged = idempotencyKey && random.chance(0.2);
    await Promise.all([attempt(), hedged && cluster.clock.sleep(random.spread(0.1, 200)).then(attempt)]);
    while (idempotencyKey && tries < 5 && random.chance(span.outcome === "done" ? 0.15 : 0.9)) {
      await cluster.clock.sleep(random.spread(1, 3000));
      await attempt();
    }
    if (span.outcome !== "done" && doubts === 0) cluster.finish(span, "refused");
    if (doubts === 0) sent.quietAt = cluster.begin().start;
  }

  /** The rows of one scan, or of pages that each come from any instance. Undefined if it failed. */
  protected async scan(where: Row, limit?: number): Promise<{ span: Span; rows: Row[] } | undefined> {
    const { cluster } = this;
    const span = cluster.begin();
    const rows: Row[] = [];
    let after: string | null | undefined;
    while (after !== null) {
      const options = { where, limit, after };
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
  protected async backedUp(): Promise<{ span: Span; rows: Row[] } | undefined> {
    const span = this.cluster.begin();
    const copy = await restoredCopy(this.cluster, span, this.#longReadExcuses);
    if (!copy || (this.excuses.length > 0 && !(await copy.listTables()).includes(this.name))) return undefined;
    const rows = await Array.fromAsync(this.table(copy).scan());
    if (!this.trimmed) {
      const { changes } = await readFeed(this.table(copy), { from: "earliest" });
      const replayed = new Replica(this.definition.primaryKey ? keyOf : tagOf).apply(changes).rows;
      assert.deepEqual(replayed.map(tagOf).sort(), rows.map(tagOf).sort(), "a backup's changes are not its rows");
    }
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
    const { changes } = await this.cluster.get(
      `feed ${this.name}`,
      (db) => readFeed(this.table(db), { from: "earliest" }),
    );
    if (whole) checkDense(changes, this.relaid);
    const seen = new Set<unknown>();
    let latestStart = 0;
    for (const { after } of changes) {
      if (!whole || !after || seen.has(after.tag)) continue;
      seen.add(after.tag);
      const { span } = this.sent.get(after.tag as string)!;
      assert.ok(span.outcome !== "refused", `${after.tag} was refused, and is in the feed`);
      assert.ok(span.end > latestStart, `${after.tag} is in the feed after a row that was sent later`);
      latestStart = Math.max(latestStart, span.start);
    }
    return changes;
  }
}
