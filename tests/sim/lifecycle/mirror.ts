// A follower that keeps a copy of the table. It is level whenever it has caught up, or else is told `cursor_expired`.
import type { Change, ChangePage, Database } from "../../../actors/api/types.ts";
import { checkDense, Replica } from "../../model/feed_rules.ts";
import { keyOf, show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import type { Span } from "../cluster.ts";
import { changeInLastVersion, type Committed } from "./history.ts";
import type { Ledger } from "./ledger.ts";
import { checkRead } from "./read_audit.ts";

/** What the feed still has, it has as it was. It lacks only changes that an erasure may take, or retention. */
export function checkKeptFeed(ledger: Ledger, feed: readonly Change[]): void {
  const { history, isKeyed, erasures, definition, cluster } = ledger;
  checkDense(history.changes, true);
  const matchesBy = ({ before, after, tick }: Committed): boolean =>
    erasures.some(({ span, where }) => tick < span.end && [before, after].some((row) => ledger.matches(where, row)));
  const found = new Map(feed.map((change) => [change.id, changeInLastVersion(change)]));
  const kept = history.changes.filter(({ id }) => found.has(id)).map((committed) => {
    const { tick: _, ...change } = committed;
    const isFirstLeft = change.op === "update" && found.get(change.id)!.op === "insert" && matchesBy(committed);
    return isFirstLeft ? { ...change, op: "insert", before: null } : change;
  });
  assert.deepEqual([...found.values()], kept, "the feed's changes are not as they were");
  if (definition.retention !== "forever") return;
  const keyOfChange = ({ before, after }: Change) => keyOf(after ?? before ?? {});
  for (const [at, change] of history.changes.entries()) {
    if (found.has(change.id)) continue;
    const later = history.changes.slice(at);
    const isBeforeFeed = change.op === "reset" &&
      change.tick < (history.changes.find(({ id }) => found.has(id))?.tick ?? Infinity);
    const mayLack = isKeyed
      ? later.some((other) => keyOfChange(other) === keyOfChange(change) && matchesBy(other))
      : isBeforeFeed || matchesBy(change) ||
        later.slice(1).some(({ op, partition }) => op === "reset" && show(partition) === show(change.partition));
    assert.ok(mayLack, `the feed lacks a change that no erasure takes: ${show(change)}`);
  }
  if (!isKeyed) return;
  const replayed = new Replica(keyOf).apply([...found.values()]).rows;
  checkRead(ledger, {
    what: "the feed's replay",
    place: "mirror",
    span: cluster.finish(cluster.begin()),
    rows: replayed,
  });
  if (kept.length > 0 && kept.length < history.changes.length) cluster.count("erase: a changelog with gaps");
}

export class Mirror {
  #cursor: string | undefined;
  #replica!: Replica;
  /** It has all that was committed before this tick. */
  #levelAt = 0;
  /** Of the last change of a log that it has read. */
  #lastTick = 0;
  #isInSnapshot = true;
  #isBusy = false;

  constructor(private readonly ledger: Ledger) {}

  async read(pages: number): Promise<void> {
    if (this.#isBusy) return;
    this.#isBusy = true;
    while (pages-- > 0 && !await this.#readPage());
    this.#isBusy = false;
  }

  #start(): void {
    let rows = 0;
    this.#replica = new Replica(this.ledger.isKeyed ? keyOf : () => String(rows++));
    this.#levelAt = this.ledger.cluster.tick();
    this.#lastTick = 0;
    this.#isInSnapshot = true;
  }

  /** Whether it has caught up. */
  async #readPage(): Promise<boolean> {
    const { ledger, ledger: { cluster, definition } } = this;
    if (!this.#cursor) this.#start();
    const options = { from: this.#cursor ?? "snapshot", limit: cluster.random.choose([2, 5, 1000]) };
    const firstPage = async (db: Database): Promise<ChangePage> => {
      for await (const page of db.table(definition.name).changes(options)) return page;
      assert.fail("a feed gave no page");
    };
    const span = cluster.begin();
    const answer = await cluster.call("mirror", firstPage, ["cursor_expired"]);
    cluster.finish(span);
    if (!answer.ok) {
      if (answer.code !== "unknown") this.#expire(span);
      return false;
    }
    const { changes, cursor, caughtUp } = answer.value;
    await ledger.history.catchUp();
    if (!ledger.isKeyed) this.#takeOfLog(answer.value, span);
    this.#replica.apply(changes.map(changeInLastVersion));
    this.#cursor = cursor;
    if (caughtUp || changes.some(({ snapshot }) => !snapshot)) this.#isInSnapshot = false;
    if (!caughtUp) return false;
    this.#levelAt = span.start;
    // Retention takes a log's rows from under a follower that has yet to start.
    if (ledger.isKeyed || definition.retention === "forever") {
      checkRead(ledger, { what: "a follower", place: "mirror", span, rows: this.#replica.rows });
    }
    return true;
  }

  #expire({ end }: Span): void {
    const { cluster, definition, erasures, history, isKeyed } = this.ledger;
    const isOver = (tick: number): boolean => cluster.msBetween(tick, end) >= cluster.tuning.graceMs;
    const hasMissed = isKeyed && erasures.some(({ span }) => span.end > this.#levelAt && isOver(span.start));
    const hasLostSnapshot = this.#isInSnapshot && (isOver(this.#levelAt) || this.ledger.excuses.length > 0);
    // A log's feed lets go of the commits of partitions that have expired and been swept.
    const hasMissedExpiry = !isKeyed &&
      history.changes.some(({ expired, tick }) => expired && tick >= this.#lastTick && isOver(tick));
    const hasOtherCause = definition.retention !== "forever" || hasLostSnapshot || hasMissedExpiry;
    assert.ok(hasMissed || hasOtherCause, `a follower that was level @${this.#levelAt} was told cursor_expired`);
    if (!hasOtherCause) cluster.count("erase: a follower that missed it is told");
    this.#cursor = undefined;
  }

  /** It may have no row that was erased before it asked. */
  #takeOfLog({ changes }: ChangePage, span: Span): void {
    const { history, erasures } = this.ledger;
    for (const { id, after } of changes) {
      const { tick } = history.changes.find((change) => change.id === id)!;
      this.#lastTick = tick;
      const isErased = erasures.some((one) =>
        tick < one.span.start && one.span.end < span.start && this.ledger.matches(one.where, after)
      );
      assert.ok(!isErased, `a log's feed (@${span.start}) has an erased row: ${show(after)}`);
    }
  }
}
