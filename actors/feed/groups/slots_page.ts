// Reads the changes of some of a group's slots. It reads once, from the slot that is furthest behind, and leaves out what
// each of the others has had. So slots that came from different workers soon have one cursor again.
import { murmur3 } from "../../../storage/schema/murmur3.ts";
import { FIRST_PLACE } from "../../read/page_token.ts";
import type { OpenTable } from "../../router/router.ts";
import { idsOf } from "../changes.ts";
import { type Cursor, encodeCursor, isBehind, parseCursor } from "../cursor.ts";
import { pickChanges } from "../filter.ts";
import { batchRow, type FeedPage, hasAfter, opAt, type RowSegment, type Segment } from "../page.ts";
import { RESET_HASH, RESET_SLOT, type SlotCursor, slotOf, type SlotsOutcome } from "./protocol.ts";
import { decodeGroup } from "./record.ts";

export interface StoredSlotsPage extends SlotsOutcome {
  readonly page: FeedPage;
}

/** A cursor just before a row of a segment. One inside a snapshot will do only for comparing. */
function cursorBefore({ state }: FeedPage, segment: Segment, row = 0): Cursor {
  const place = { table: state.current.id, stamp: segment.stamp };
  if (segment.kind === "reset") return { ...place, read: segment.passed + row };
  const step = batchRow(segment, row);
  if (!segment.snapshot) return { ...place, read: segment.passed + step };
  // The provisional bucket's number is negative, and it is its partition's first.
  const inBucket = { bucket: Math.max(0, segment.bucket), row: segment.snapshot.row + step };
  const at = { ...FIRST_PLACE, partition: segment.partition.key, ...inBucket };
  return { ...place, snapshot: { layout: 0, time: 0, place: at } };
}

/** By the primary key, or a log's bucket key. A log with neither has no order to keep, and goes by the change's id. */
function keyHasher(page: FeedPage, segment: RowSegment): (row: number) => number {
  const { keyed, metadata, codecs } = page.state;
  const [indexes, codec] = keyed ? [metadata.primaryKey, codecs.primaryKey] : [metadata.bucketKey, codecs.bucketKey];
  if (!keyed && indexes.length === 0) {
    const ids = idsOf({ segments: [segment], sealer: page.sealer });
    return (row) => murmur3(ids[row]) >>> 0;
  }
  return (row) => {
    const { vectors } = hasAfter(opAt(segment, row)) ? segment.after : segment.before!;
    return murmur3(codec.encode(indexes.map((index) => vectors[index].cells[batchRow(segment, row)]))) >>> 0;
  };
}

/** Of `segments`, which end at `end`, the rows that the slots have yet to have. */
function forSlots(
  page: FeedPage,
  segments: readonly Segment[],
  end: string,
  cursors: ReadonlyMap<number, Cursor>,
): StoredSlotsPage {
  const picked: Segment[] = [];
  const keyHashes: number[] = [];
  for (const segment of segments) {
    if (segment.kind === "reset") continue;
    const hashOf = keyHasher(page, segment);
    const rows: number[] = [];
    for (let row = 0; row < segment.length; row++) {
      const hash = hashOf(row);
      const cursor = cursors.get(slotOf(hash));
      if (!cursor || isBehind(cursorBefore(page, segment, row), cursor)) continue;
      rows.push(row);
      keyHashes.push(hash);
    }
    const match = { segment, rows, ops: rows.map((row) => opAt(segment, row)) };
    if (rows.length > 0) picked.push(pickChanges(match));
  }
  const reached = parseCursor(end)!;
  const slots = [...cursors].filter(([, cursor]) => !isBehind(reached, cursor)).map(([slot]) => slot);
  return { page: { ...page, segments: picked, cursor: end }, keyHashes, slots, isHeld: false };
}

/** `page` has all columns, and was read from the earliest of the slots' cursors. `name` is the group's, as stored. */
export async function slotsPage(
  table: OpenTable,
  name: string,
  page: FeedPage,
  slots: readonly SlotCursor[],
): Promise<StoredSlotsPage> {
  const { segments, state } = page;
  const cursors = new Map(slots.map(({ slot, cursor }) => [slot, parseCursor(cursor)!]));
  if (!segments.some(({ kind }) => kind === "reset")) return forSlots(page, segments, page.cursor, cursors);

  const { value } = await table.context.store.get(state.keys.named("group", name));
  // The group has been dropped, which the worker's next sync finds.
  if (!value) return { page: { ...page, segments: [] }, keyHashes: [], slots: [], isHeld: true };
  const stored = decodeGroup(value).slots.map(({ cursor }) => parseCursor(cursor)!);
  // A row token may be shown a reset that was hidden from it when some slots went past. It is too late for that one.
  const isUnhandled = (segment: Segment): boolean =>
    segment.kind === "reset" && stored.every((cursor) => isBehind(cursor, cursorBefore(page, segment, 1)));
  const first = segments.findIndex(isUnhandled);
  if (first < 0) return forSlots(page, segments, page.cursor, cursors);

  // A commit's changes before a reset are of other partitions, so all of a commit's resets can be taken together.
  const mayTake = ({ stamp }: Segment): boolean =>
    stored.every((cursor, slot) => slot === RESET_SLOT || cursor.stamp >= stamp);
  const { erased } = parseCursor(page.cursor)!;
  const barrier = { ...cursorBefore(page, segments[first]), erased };
  const own = cursors.get(RESET_SLOT);
  if (!own || isBehind(barrier, own) || !mayTake(segments[first])) {
    return { ...forSlots(page, segments.slice(0, first), encodeCursor(barrier), cursors), isHeld: true };
  }
  const stop = segments.findIndex((segment, index) => index > first && segment.kind === "reset" && !mayTake(segment));
  const end = stop < 0 ? page.cursor : encodeCursor({ ...cursorBefore(page, segments[stop]), erased });
  const resets = segments.slice(first, stop < 0 ? undefined : stop).filter(({ kind }) => kind === "reset");
  const keyHashes = resets.map(() => RESET_HASH);
  return { page: { ...page, segments: resets, cursor: end }, keyHashes, slots: [RESET_SLOT], isHeld: true };
}
