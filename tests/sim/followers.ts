// Readers of a table's changes: one that carries its cursor from instance to instance, and a named consumer.
import type { Change, ChangePage, ChangesOptions, Table } from "../../actors/api/types.ts";
import { Replica } from "../model/feed_rules.ts";
import type { Row } from "../model/rules.ts";
import { show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Span } from "./cluster.ts";
import { agrees, inModelNames } from "./schema_changes.ts";
import type { Workload } from "./workload.ts";

async function firstPage(table: Table, options: ChangesOptions): Promise<ChangePage> {
  for await (const page of table.changes(options)) return page;
  assert.fail("a feed gave no page");
}

export function replicaOf(keyOf: (row: Row) => string): Replica {
  return new Replica(keyOf, (a, b) => agrees(a, inModelNames(b)));
}

export class Follower {
  #cursor: string | undefined;
  #changes: Change[] = [];
  #replica!: Replica;
  #busy = false;

  /** `onLevel` is given its rows whenever it has caught up, which makes them a read like any other. */
  constructor(
    private readonly workload: Workload,
    private readonly keyOf: (row: Row) => string,
    private readonly onLevel: (span: Span, rows: Row[]) => void,
  ) {}

  /** Reads a few pages, or all there are. */
  async read(pages = this.workload.random.int(1, 4)): Promise<void> {
    if (this.#busy) return;
    this.#busy = true;
    while (pages-- > 0 && !await this.#page());
    this.#busy = false;
  }

  async #page(): Promise<boolean> {
    const { workload } = this;
    const { cluster, random } = workload;
    if (!this.#cursor) [this.#changes, this.#replica] = [[], replicaOf(this.keyOf)];
    const options = { from: this.#cursor ?? "snapshot", limit: random.choose([2, 5, 1000]) };
    const inSnapshot = this.#changes.every((change) => change.snapshot);
    const mayExpire = workload.trimmed || workload.excuses.length > 0 || (cluster.hasty && inSnapshot);
    const expected = [...workload.excuses, ...mayExpire ? ["cursor_expired"] : []];
    const span = cluster.begin();
    const answer = await cluster.call(
      `changes ${workload.name}`,
      (db) => firstPage(workload.table(db), options),
      expected,
    );
    if (!answer.ok) {
      if (answer.code !== "unknown") this.#cursor = undefined;
      return false;
    }
    const { changes, cursor, caughtUp } = answer.value;
    cluster.log(() => `${changes.map(({ op, after }) => `${op} ${after?.tag}`)}, caught up: ${caughtUp}`);
    for (const { after } of changes) if (after) workload.schema.checkRead(span, after);
    this.#replica.apply(changes);
    this.#changes.push(...changes);
    this.#cursor = cursor;
    if (caughtUp) this.onLevel(cluster.finish(span), this.#replica.rows);
    return caughtUp;
  }

  /** What came after its snapshot is the end of the feed. */
  check(feed: readonly Change[]): void {
    const name = ({ id, op, bucket, offset, time, after }: Change) => show([id, op, bucket, offset, time, after?.tag]);
    const tail = this.#changes.filter((change) => !change.snapshot).map(name);
    assert.deepEqual(tail, feed.slice(feed.length - tail.length).map(name), "a follower saw other changes");
  }
}

export class Consumer {
  readonly #handled = new Set<string>();
  /** The tick by which each change was acknowledged. */
  readonly #acked = new Map<string, number>();

  constructor(private readonly workload: Workload) {}

  /** One worker's life. Others may be running, or may have died with the lease. Returns whether it caught up. */
  async work(pages = this.workload.random.int(1, 3)): Promise<boolean> {
    const { workload } = this;
    const { cluster, random } = workload;
    const { start } = cluster.begin();
    const options = { consumer: "mailer", from: "earliest", leaseMs: 2000, limit: random.choose([3, 20]) };
    const answer = await cluster.call(`consume ${workload.name}`, async (db) => {
      for await (const page of workload.table(db).changes(options)) {
        for (const { id } of page.changes) {
          assert.ok((this.#acked.get(id) ?? Infinity) > start, `${id} came again after it was acknowledged`);
          this.#handled.add(id);
        }
        await page.ack();
        const { start: now } = cluster.begin();
        for (const { id } of page.changes) if (!this.#acked.has(id)) this.#acked.set(id, now);
        if (--pages === 0) return false;
      }
      return true;
    }, ["conflict"]);
    return answer.ok && answer.value;
  }

  async check(feed: readonly Change[]): Promise<void> {
    assert.ok(await this.work(Infinity), "a consumer's lease outlived its worker");
    assert.deepEqual(feed.filter(({ id }) => !this.#handled.has(id)), [], "a consumer missed changes");
  }
}
