// Decides whether a run was strictly serializable. It searches for one order of all the events that respects real time,
// in which the model gives each its answer and makes exactly the changes that the feeds show.
//
// The feeds give the order of the KV commits, and an event's changes must all lie in one. So the search has only to
// order the events that share a KV commit, and to place those that change nothing.
import type { ModelChange, Row } from "../../model/rules.ts";
import { show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import type { Span } from "../cluster.ts";
import { agrees } from "../schema_changes.ts";
import type { Landing } from "./history.ts";

/** The model's rows of all tables, by the names of their keys. */
export type Rows = ReadonlyMap<string, Row | null>;

export interface KeyChange extends ModelChange {
  readonly name: string;
}

/** One whose outcome is unknown happens once or never. */
export interface SerialEvent {
  readonly span: Span;
  /** Events that come before it, though their spans overlap its own. */
  readonly follows: SerialEvent[];
  /** Whether its answer says how many changes it made. */
  readonly isExact: boolean;
  /** What it would change if it happened now. Undefined if it would then have had another answer. */
  changesOn(rows: Rows): KeyChange[] | undefined;
  describe(rows: Rows): string;
}

interface Point {
  readonly left: ReadonlySet<SerialEvent>;
  readonly rows: Rows;
  /** The index of the next KV commit. */
  readonly next: number;
  /** The changes of the one before it that no event has made yet. */
  readonly owed: Landing["changes"];
}

/** The tick by which another event must have happened. */
function horizonOf(left: ReadonlySet<SerialEvent>): number {
  return left.values().reduce((tick, { span }) => Math.min(tick, span.end), Infinity);
}

function readyIn(left: ReadonlySet<SerialEvent>): SerialEvent[] {
  const horizon = horizonOf(left);
  return [...left].filter(({ span, follows }) => span.start < horizon && !follows.some((other) => left.has(other)));
}

/** An event that fits now and is known to have changed nothing loses nothing by going first. */
function withoutIdle(point: Point): Point {
  const left = new Set(point.left);
  const unfit = new Set<SerialEvent>();
  for (let size = Infinity; left.size < size;) {
    size = left.size;
    for (const event of readyIn(left)) {
      if (!event.isExact || unfit.has(event)) continue;
      if (event.changesOn(point.rows)?.length === 0) left.delete(event);
      else unfit.add(event);
    }
  }
  return { ...point, left };
}

/** Undefined if the event cannot happen at that point. */
function after(point: Point, event: SerialEvent): Point | undefined {
  const changes = event.changesOn(point.rows);
  if (!changes || (changes.length === 0 && event.span.outcome === "unknown")) return undefined;
  if (!changes.every(({ name }) => point.owed.has(name))) return undefined;
  const [rows, owed] = [new Map(point.rows), new Map(point.owed)];
  for (const { name, op, before, after } of changes) {
    const [shown, ...later] = owed.get(name) ?? [];
    if (shown?.op !== op || !agrees(shown.before, before) || !agrees(shown.after, after)) return undefined;
    if (later.length > 0) owed.set(name, later);
    else owed.delete(name);
    rows.set(name, after);
  }
  return { left: point.left.difference(new Set([event])), rows, next: point.next, owed };
}

function entering({ left, rows, next }: Point, { changes, resets }: Landing): Point {
  const kept = [...rows].filter(([name]) => !resets.some((prefix) => name.startsWith(prefix)));
  return { left, rows: new Map(kept), next: next + 1, owed: changes };
}

function explain({ left, rows, owed }: Point): string {
  const lines = readyIn(left).map((event) => `@${event.span.start} to @${event.span.end}: ${event.describe(rows)}`);
  const changes = [...owed].map(([name, changes]) => `${name}: ${show(changes.map(({ op, after }) => after ?? op))}`);
  const text = ["The search got no further than these events:", ...lines, "and these changes:", ...changes].join("\n");
  return text.replace(/"pad":"[^"]*"/g, '"pad":"..."');
}

export function checkSerializable(events: readonly SerialEvent[], history: readonly Landing[]): void {
  const numbers = new Map(events.map((event, number) => [event, number]));
  const deadEnds = new Set<string>();
  let furthest: Point | undefined;

  function search(from: Point): boolean {
    const point = withoutIdle(from);
    const { left, next, owed } = point;
    if (owed.size === 0 && next === history.length && horizonOf(left) === Infinity) return true;
    const name = `${next} ${[...left].map((event) => numbers.get(event))} ${
      [...owed].map(([key, { length }]) => key + length)
    }`;
    if (deadEnds.has(name)) return false;
    deadEnds.add(name);
    if (!furthest || (next - furthest.next || furthest.left.size - left.size) > 0) furthest = point;
    for (const event of readyIn(left)) {
      const then = after(point, event);
      if (then && search(then)) return true;
    }
    return owed.size === 0 && next < history.length && search(entering(point, history[next]));
  }

  if (search({ left: new Set(events), rows: new Map(), next: 0, owed: new Map() })) return;
  assert.fail(`no order of the calls explains the tables\n${explain(furthest!)}`);
}
