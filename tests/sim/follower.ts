// A reader of a table's changes that carries its cursor from instance to instance. It polls, or it follows live,
// often with companions on the same instance, so that they share its tail.
import type { EmbeddedTable } from "../../actors/api/table.ts";
import type { Change, ChangePage, ChangesOptions, Database, Table } from "../../actors/api/types.ts";
import { toChanges } from "../../actors/feed/changes.ts";
import type { FeedPage } from "../../actors/feed/page.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { Replica } from "../model/feed_rules.ts";
import type { Row } from "../model/rules.ts";
import { show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Answer, Span } from "./cluster.ts";
import type { Instance } from "./instance.ts";
import { agrees, inModelNames } from "./schema_changes.ts";
import type { Sent } from "./sent.ts";
import type { Workload } from "./workload.ts";

/** The slowest that an instance looks for other instances' commits. */
const POLL_MS = 1000;
/** Polls look only for changes. That the table was dropped is found when the wait runs out. */
const DROP_NOTICED_MS = 30_000;
/** Enough for the read that is under way and one more, with cold entries and a layout change to finish. */
const READ_ROUND_TRIPS = 60;
/** The longest that a follower in a crowd waits for others to share its reading. */
const GAP_MS = 500;
const COMPANIONS_MAX = 3;
const COMPANION_PAGES_MAX = 8;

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
  #caughtUp = false;
  #busy = false;
  /** Followers with cursors of their own, which read beside this one. */
  readonly #companions: Follower[] = [];

  /** `onLevel` is given its rows whenever it has caught up, which makes them a read like any other. */
  constructor(private readonly workload: Workload, private readonly onLevel: (span: Span, rows: Row[]) => void) {}

  /** Reads a few pages. Or it reads all there are, and so do its companions. */
  async read(pages = this.workload.random.int(1, 4)): Promise<void> {
    if (this.#busy) return;
    this.#busy = true;
    const isLast = pages === Infinity;
    while (pages-- > 0 && !await this.#page());
    if (isLast) { for (const companion of this.#companions) await companion.read(Infinity); }
    this.#busy = false;
  }

  async #page(): Promise<boolean> {
    const { workload } = this;
    const { cluster } = workload;
    const { options, expected } = this.#resume();
    const span = cluster.begin();
    const answer = await cluster.call("changes", (db) => firstPage(workload.table(db), options), expected);
    if (!answer.ok) {
      this.#failed(answer);
      return false;
    }
    this.#take(span, answer.value);
    if (this.#caughtUp) this.onLevel(cluster.finish(span), this.#replica.rows);
    return this.#caughtUp;
  }

  /** Follows live on one instance for a while. Its companions follow there too, or come and go. */
  async watch(): Promise<void> {
    if (this.#busy) return;
    this.#busy = true;
    const { cluster, random } = this.workload;
    const instance = cluster.pick();
    const count = random.chance(0.4) ? 0 : random.int(1, COMPANIONS_MAX);
    while (this.#companions.length < count) this.#companions.push(new Follower(this.workload, this.onLevel));
    const stop = new AbortController();
    const beside = this.#companions.slice(0, count).map((companion) => companion.#accompany(instance, stop.signal));
    await Promise.all([this.#follow(instance, count > 0).finally(() => stop.abort()), ...beside]);
    this.#busy = false;
  }

  /**
   * Asks for one page after another, as a long poll does, and is slow to come back. Each call has a span of its own, so a
   * page that says `caughtUp` must have all that was acknowledged before that very call.
   */
  async #accompany(instance: Instance, stopped: AbortSignal): Promise<void> {
    const { workload } = this;
    const { cluster, random } = workload;
    const awayMsMax = random.choose([0, 30, 1500]);
    for (let pages = 0; pages < COMPANION_PAGES_MAX && !stopped.aborted && !instance.dead; pages++) {
      const { options, expected } = this.#resume();
      const waitMs = random.choose([0, 20, 700, 25_000, 25_000]);
      const span = cluster.begin();
      const read = async (db: Database): Promise<FeedPage | undefined> => {
        const table = workload.table(db) as unknown as EmbeddedTable;
        return await table.readChanges({ ...options, waitMs, signal: stopped }).catch((error) => {
          if (error !== stopped.reason) throw error;
          return undefined;
        });
      };
      const answer = await cluster.call("accompany", read, expected, instance);
      if (!answer.ok) return this.#failed(answer);
      if (!answer.value) return;
      const { cursor, caughtUp } = answer.value;
      this.#take(span, { changes: toChanges(answer.value, toRows), cursor, caughtUp });
      if (caughtUp) this.onLevel(cluster.finish(span), this.#replica.rows);
      if (awayMsMax > 0) await cluster.clock.sleep(random.spread(1, awayMsMax));
    }
  }

  /** Checks that it is woken, by its instance's commits at once. */
  async #follow(instance: Instance, inCrowd: boolean): Promise<void> {
    const { workload } = this;
    const { cluster, random } = workload;
    const { options, expected } = this.#resume();
    const stop = new AbortController();
    const span = cluster.begin();
    const following = cluster.call(
      "follow",
      async (db) => {
        const pages = workload.table(db).changes({ ...options, follow: true, signal: stop.signal });
        for await (const page of pages) this.#take(span, page);
        assert.ok(stop.signal.aborted, "a live feed ended by itself");
      },
      expected,
      instance,
    );
    let running = true;
    const ended = following.finally(() => running = false);
    const pause = (ms: number) => Promise.race([ended, cluster.clock.sleep(ms)]);
    const { strikes } = instance;
    await pause(random.spread(10, 8000));
    const own = running && this.#caughtUp && random.chance(0.5)
      ? await workload.writers.writeOnce(instance)
      : undefined;
    // A commit of its own instance wakes it, and it then reads all that came before. Otherwise it waits for a poll.
    const woken = (own?.result?.changed ?? 0) > 0;
    const pollMs = workload.excuses.includes("not_found") ? DROP_NOTICED_MS : POLL_MS;
    const read = woken ? { ...own!.span } : cluster.begin();
    await pause(READ_ROUND_TRIPS * instance.place.roundTripMs + (woken ? 0 : pollMs) + (inCrowd ? GAP_MS : 0));
    // A fault may hold up a read for any time, and a follower with a backlog is behind for a good reason.
    if (running && this.#caughtUp && instance.strikes === strikes) {
      cluster.count(`live follower: level with ${woken ? "its own" : "any"} instance`);
      if (inCrowd) cluster.count("live follower: level in a crowd");
      if (woken) this.#checkHas(own!);
      this.onLevel(cluster.finish(read), this.#replica.rows);
    }
    stop.abort();
    const answer = await ended;
    if (!answer.ok) this.#failed(answer);
  }

  /** A delete has no tag to look for, and the feed of a log skips the changes of a partition that it has swept. */
  #checkHas({ draft: { op }, rows }: Sent): void {
    if (op === "delete" || this.workload.forgets || this.workload.excuses.length > 0) return;
    const tags = rows.map(({ tag }) => tag);
    const has = this.#changes.some(({ after }) => tags.includes(after?.tag));
    assert.ok(has, `a live follower was not woken by its own instance's write of ${tags}`);
  }

  #resume(): { options: ChangesOptions; expected: string[] } {
    const { workload } = this;
    const { cluster, random } = workload;
    if (!this.#cursor) [this.#changes, this.#replica] = [[], workload.replica()];
    this.#caughtUp = false;
    const inSnapshot = this.#changes.every((change) => change.snapshot);
    const mayExpire = workload.trimmed || (cluster.hasty && inSnapshot);
    return {
      options: { from: this.#cursor ?? "snapshot", limit: random.choose([2, 5, 1000]) },
      expected: [...workload.excuses, ...mayExpire ? ["cursor_expired"] : []],
    };
  }

  #take(span: Span, { changes, cursor, caughtUp }: Omit<ChangePage, "ack">): void {
    const { cluster, schema } = this.workload;
    cluster.log(() => `${changes.map(({ op, after }) => `${op} ${after?.tag}`)}, caught up: ${caughtUp}`);
    for (const { after } of changes) if (after) schema.checkRead(span, after);
    this.#replica.apply(changes);
    this.#changes.push(...changes);
    this.#cursor = cursor;
    this.#caughtUp = caughtUp;
  }

  #failed({ code }: Answer<unknown> & { ok: false }): void {
    if (code !== "unknown") this.#cursor = undefined;
  }

  /** What came after its snapshot is the end of the feed. */
  check(feed: readonly Change[]): void {
    for (const companion of this.#companions) companion.check(feed);
    const name = ({ id, op, bucket, offset, time, after }: Change) => show([id, op, bucket, offset, time, after?.tag]);
    const tail = this.#changes.filter((change) => !change.snapshot).map(name);
    assert.deepEqual(tail, feed.slice(feed.length - tail.length).map(name), "a follower saw other changes");
  }
}
