// Each change must have a cause, and each call that was answered must have had its effect.
import { takeTurn } from "../../model/conditions.ts";
import type { Row } from "../../model/rules.ts";
import { keyOf, partitionOf, show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import { DAY_MS } from "../sent.ts";
import { type Committed, lastRowOf, type Life, statesOf } from "./history.ts";
import type { Ledger, Removal, Write } from "./ledger.ts";
import { inLastVersion, LAST_VERSION, type Programs } from "./programs.ts";

const isUnderWay = ({ span }: Write | Removal, tick: number): boolean => span.start < tick && tick < span.end;

export class ChangeAudit {
  constructor(private readonly ledger: Ledger, private readonly programs: Programs) {}

  run(): void {
    const { history, writes, removals } = this.ledger;
    for (const change of history.changes) {
      if (change.expired) this.#checkExpiry(change);
      else if (change.after) this.#checkWritten(change);
      else assert.ok(this.causesOf(change).length > 0, `no call explains a ${change.op}: ${show(change)}`);
    }
    for (const write of writes) for (const row of write.rows) this.#checkLanded(write, row);
    for (const removal of removals) this.#checkRemoved(removal);
  }

  /** Whether a wrong clock may have let a later try in as well. */
  #mayRepeat({ tries }: Write): boolean {
    return tries > 1 && this.ledger.cluster.jumps.mayHaveExpired(DAY_MS);
  }

  #mayLandAt(write: Write, tick: number): boolean {
    return isUnderWay(write, tick) || (this.#mayRepeat(write) && write.span.start < tick);
  }

  /** The calls that may have made a delete or a reset. */
  causesOf({ op, before, partition, tick }: Committed): (Write | Removal)[] {
    const { ledger, ledger: { definition } } = this;
    const writes = ledger.writes.filter((write) => this.#mayLandAt(write, tick));
    if (op === "reset") {
      const isInside = (row: Row) => show(partitionOf(definition, row)) === show(partition.values);
      return writes.filter(({ overwrites, rows }) => overwrites && rows.some(isInside));
    }
    return [
      ...writes.filter(({ op, rows }) => op === "delete" && rows.some((row) => keyOf(row) === keyOf(before!))),
      ...ledger.removals.filter((removal) => isUnderWay(removal, tick) && ledger.matches(removal.where, before)),
    ];
  }

  #checkExpiry(change: Committed): void {
    const { ttl, cluster, history, definition } = this.ledger;
    const { op, before, partition, tick } = change;
    const at = { start: tick, end: tick };
    const isDue = op === "reset" ? ttl.partitionMayHaveExpired(partition.values, at) : ttl.mayHaveExpired(before!, at);
    assert.ok(isDue, `something was expired before its time: ${show(change)}`);
    const isWritten = history.changes.some(({ after, tick: other }) => other === tick && after);
    cluster.count(`expiry: of a ${op === "reset" ? "partition" : "row"}, by ${isWritten ? "a write" : "upkeep"}`);
    if (definition.ttl?.archive) cluster.count(`expiry: of a ${op === "reset" ? "partition" : "row"}, archived`);
  }

  /** What the write makes of a stored row, or undefined if it changes nothing. */
  #resultOf({ op, kept }: Write, row: Row, stored: Row | null): Row | null | undefined {
    const { change } = takeTurn(this.programs.definitionOf(LAST_VERSION), { row: stored }, { op, kept }, row);
    return change && change.after && inLastVersion(change.after);
  }

  #checkWritten(change: Committed): void {
    const { writes, ttl, cluster } = this.ledger;
    const { before, after, tick } = change;
    const write = writes.find(({ rows }) => rows.some(({ tag }) => tag === after!.tag))!;
    assert.ok(this.#mayLandAt(write, tick), `a row was written outside its call: ${show(change)}`);
    const isLive = !before || ttl.mayBeLive(before, { start: write.span.start, end: tick });
    assert.ok(isLive, `a write merged with an expired row: ${show(change)}`);
    const expected = this.#resultOf(write, write.rows.find(({ tag }) => tag === after!.tag)!, before);
    const kept = write.kept.filter((name) => (expected?.[name] ?? null) !== null);
    assert.ok(kept.every((name) => after![name] !== null), `an older version wiped a column: ${show(change)}`);
    assert.deepEqual(after, expected, `a write stored another row: ${show(change)}`);
    if (kept.length > 0 && write.op === "upsert") cluster.count("evolve: an older upsert keeps a newer column");
    if (before && before.n < 2n ** 31n && after!.n >= 2n ** 31n) cluster.count("evolve: a widened value");
  }

  /** It landed once, or met a row that it does not change. */
  #checkLanded(write: Write, row: Row): void {
    const { history, ttl, isKeyed } = this.ledger;
    const { span, op } = write;
    const copies = op === "delete" ? 0 : history.changes.filter(({ after }) => after?.tag === row.tag).length;
    assert.ok(copies <= 1 || this.#mayRepeat(write), `${row.tag} was written ${copies} times`);
    if (copies > 0 || span.outcome !== "done") return;
    const met = isKeyed ? statesOf(history.livesOf(row), span).flatMap((stored) => ttl.readings(stored, span)) : [];
    const changesNothing = (stored: Row | null): boolean => this.#resultOf(write, row, stored) === undefined;
    assert.ok(met.some(changesNothing), `an acknowledged ${op} was lost (@${span.start}): ${show(row)}`);
  }

  #checkRemoved(removal: Removal): void {
    const { ledger, ledger: { history, ttl, cluster, isKeyed } } = this;
    const { kind, span, where, rows } = removal;
    const what = `${kind} ${show(where)} (@${span.start}-${span.end})`;
    const matching = history.lives.filter((life) => ledger.matches(where, lastRowOf(life)));
    if (matching.some(({ versions }) => versions[0].tick > span.end)) cluster.count(`${kind}: a later write matches`);
    if (!isKeyed) {
      const most = matching.filter(({ versions }) => versions[0].tick < span.end).length;
      const isOwn = (life: Life): boolean =>
        life.versions[0].tick < span.start && (life.end?.tick ?? Infinity) > span.end &&
        ledger.erasures.every((other) =>
          other === removal || other.span.start > span.end || !ledger.matches(other.where, lastRowOf(life))
        );
      const least = matching.filter(isOwn).length;
      assert.ok(
        rows === undefined || (least <= rows && rows <= most),
        `${what} counts ${rows} rows of ${least} to ${most}`,
      );
      if (rows) cluster.count("erase: rows of a log");
      return;
    }
    const deletes = history.changes.filter((one) => one.op === "delete" && this.causesOf(one).includes(removal));
    const isOwn = (change: Committed) => !change.expired && this.causesOf(change).length === 1;
    if (span.outcome !== "done") {
      if (deletes.some(isOwn)) cluster.count(`${kind}: rows go, and the call fails`);
      return;
    }
    const [least, most] = [deletes.filter(isOwn).length, deletes.length];
    assert.ok(
      least <= rows! && rows! <= most,
      `${what} counts ${rows} rows of ${least} to ${most}`,
    );
    if (rows) cluster.count(`${kind}: rows of a primary-key table`);
    for (const lives of Map.groupBy(history.lives, (life) => keyOf(lastRowOf(life))).values()) {
      const stored = statesOf(lives, span);
      const met = kind === "erase" ? stored : stored.flatMap((row) => ttl.readings(row, span));
      assert.ok(met.some((row) => !ledger.matches(where, row)), `${what} left a row: ${show(stored.at(-1))}`);
    }
  }
}
