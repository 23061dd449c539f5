// Decides whether one key's history could have happened one call at a time: it searches for an order that respects
// real time and each instance's order of calls, in which the model gives every read its answer and makes exactly the changes that the feed shows.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { applyWrite, EMPTY, type ModelChange, type Row, type Slot, type Write } from "../model/rules.ts";
import { show } from "../model/shapes.ts";
import type { Span } from "./cluster.ts";
import { agrees, mayHaveSeen } from "./schema_changes.ts";

export interface KeyRead {
  readonly span: Span;
  readonly read: Row | null;
  readonly follows?: readonly Span[];
  /** For a read that passes over some rows. */
  covers?(row: Row): boolean;
}

/** It comes after those of `follows` that were acknowledged. */
export type KeyEvent =
  | KeyRead
  /** With `reset`, the key's partition is emptied first. */
  | {
    readonly span: Span;
    readonly writes: readonly Write[];
    readonly reset?: boolean;
    readonly follows?: readonly Span[];
  };

function effectOf(definition: TableDefinition, slot: Slot, writes: readonly Write[], reset?: boolean) {
  const changes: ModelChange[] = reset && slot.row ? [{ op: "reset", before: null, after: null }] : [];
  if (reset) slot = EMPTY;
  for (const write of writes) {
    const next = applyWrite(definition, slot, write);
    slot = next.slot;
    if (next.change) changes.push(next.change);
  }
  return { slot, changes };
}

/** Two tries of one call, both in doubt. Once both have begun, it makes no difference which takes effect. */
function areAlike(first: KeyEvent, second: KeyEvent): boolean {
  if ("read" in first || "read" in second || first.writes !== second.writes) return false;
  return first.span.outcome === "unknown" && second.span.outcome === "unknown";
}

/** A call whose outcome is unknown takes effect once or never. Without a `feed`, any changes will do. */
export function isLinearizable(
  definition: TableDefinition,
  history: readonly KeyEvent[],
  feed?: readonly ModelChange[],
): boolean {
  const events = history.filter(({ span }) => span.outcome !== "refused");
  // A versioned delete is forgotten with the retention.
  const forgets = definition.retention !== "forever";
  const deadEnds = new Set<string>();
  const isInDoubt = (index: number) => events[index].span.outcome === "unknown";
  const shown = (change: ModelChange, at: number): boolean =>
    !feed ||
    (change.op === feed[at]?.op && agrees(feed[at].before, change.before) && agrees(feed[at].after, change.after));

  function search(left: readonly number[], slot: Slot, at: number, doubtsLeft: number): boolean {
    const horizon = Math.min(...left.map((index) => events[index].span.end));
    if (horizon === Infinity && (!feed || at === feed.length)) return true;
    const isLeft = (span: Span) => span.outcome === "done" && left.some((index) => events[index].span === span);
    const ready = left.filter((index) => events[index].span.start < horizon && !events[index].follows?.some(isLeft));
    const without = (done: number) => left.filter((index) => index !== done);
    // A read that fits now loses nothing by going first.
    const read = ready.find((index) =>
      "read" in events[index] && mayHaveSeen(events[index].read, slot.row, events[index].covers)
    );
    if (read !== undefined) return search(without(read), slot, at, doubtsLeft);
    const state = `${left} ${at} ${show(slot)}`;
    if (deadEnds.has(state)) return false;
    deadEnds.add(state);
    if (forgets && !slot.row && slot.deletedAt !== undefined && search(left, EMPTY, at, doubtsLeft)) return true;
    return ready.some((index) => {
      const event = events[index];
      if ("read" in event) return false;
      if (isInDoubt(index) && doubtsLeft === 0) return false;
      if (ready.some((other) => other < index && areAlike(events[other], event))) return false;
      const { slot: next, changes } = effectOf(definition, slot, event.writes, event.reset);
      if (isInDoubt(index) && next.row === slot.row && next.deletedAt === slot.deletedAt) return false;
      return changes.every((change, step) => shown(change, at + step)) &&
        search(without(index), next, at + changes.length, doubtsLeft - Number(isInDoubt(index)));
    });
  }

  // Calls in doubt have too many orders to try blindly, and most often few of them took effect.
  const all = [...events.keys()];
  for (let doubts = 0; doubts <= all.filter(isInDoubt).length; doubts++) {
    deadEnds.clear();
    if (search(all, EMPTY, 0, doubts)) return true;
  }
  return false;
}
