// Turns a page of the feed into the changes that users see. They share no object with the page, which others may have too.
import { type Numbered, stemOf } from "../../storage/codec/sealing.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Cell } from "../../storage/schema/types.ts";
import { formatTimestamp } from "../../storage/schema/values.ts";
import { toBatch } from "../read/columns.ts";
import { Op, OP_NAMES } from "../tablet/changelog.ts";
import { batchRow, type FeedPage, hasAfter, hasBefore, opAt, type RowSegment } from "./page.ts";
import type { Change } from "./types.ts";

/** By a segment's rows, which all the followers that pick from it share. */
const stems = new WeakMap<Batch, Uint8Array>();
let lastTime = { ms: NaN, text: "" };

function timeText(ms: number): string {
  if (lastTime.ms !== ms) lastTime = { ms, text: formatTimestamp(Math.floor(ms) * 1000) };
  return lastTime.text;
}

/** The change's offset, or in an opening snapshot, how many rows of its bucket came before it. */
function numberAt(segment: RowSegment, nth: number): number {
  return (segment.snapshot?.row ?? segment.firstOffset!) + batchRow(segment, nth);
}

/** What comes before and after the number in the ids of a segment's changes. */
function idParts({ snapshot, generation, bucket, tag }: RowSegment): [string, string] {
  return [`${snapshot ? `${snapshot.name}.` : ""}${generation}.${bucket}.`, tag && `.${tag}`];
}

/** Of each change in the page. */
export function idsOf({ segments, sealer }: Pick<FeedPage, "segments" | "sealer">): string[] {
  const ids: string[] = [];
  const hidden: Numbered[] = [];
  for (const segment of segments) {
    if (segment.kind === "reset") {
      if (sealer) hidden.push({ stem: stemOf(segment.id), number: 0 });
      else ids.push(segment.id);
    } else if (sealer) {
      if (!stems.has(segment.after)) stems.set(segment.after, stemOf(idParts(segment).join()));
      const stem = stems.get(segment.after)!;
      for (let nth = 0; nth < segment.length; nth++) hidden.push({ stem, number: numberAt(segment, nth) });
    } else {
      const [prefix, suffix] = idParts(segment);
      for (let nth = 0; nth < segment.length; nth++) ids.push(prefix + numberAt(segment, nth) + suffix);
    }
  }
  return sealer ? sealer.aliasesOf(hidden) : ids;
}

/**
 * The rows on one side of the page's changes that have such a row, in the page's columns. A filtered page may have a
 * segment for each change, so they are made into one batch, and no other cell of those segments gets any further.
 */
function sideOf({ segments, columns }: FeedPage, side: "before" | "after"): Batch {
  const hasSide = side === "before" ? hasBefore : hasAfter;
  const cells = columns.map((): Cell[] => []);
  let indexes: number[] | undefined;
  for (const segment of segments) {
    if (segment.kind === "reset" || !segment[side]) continue;
    const { vectors } = segment[side];
    indexes ??= columns.map(({ name }) => vectors.findIndex((vector) => vector.name === name));
    for (let column = 0; column < cells.length; column++) {
      const from = vectors[indexes[column]].cells;
      for (let nth = 0; nth < segment.length; nth++) {
        if (hasSide(opAt(segment, nth))) cells[column].push(from[batchRow(segment, nth)]);
      }
    }
  }
  return toBatch(columns, cells[0].length, cells);
}

export function toChanges<R>(page: FeedPage, rowsOf: (batch: Batch) => R[]): Change<R>[] {
  if (page.segments.length === 0) return [];
  const changes: Change<R>[] = [];
  const ids = idsOf(page);
  const rowsOn = (side: "before" | "after"): Iterator<R> => {
    const batch = sideOf(page, side);
    return (batch.length > 0 ? rowsOf(batch) : []).values();
  };
  const [befores, afters] = [rowsOn("before"), rowsOn("after")];
  for (const segment of page.segments) {
    const partition = { specId: segment.partition.specId, values: { ...segment.partition.values } };
    const time = timeText(segment.time);
    if (segment.kind === "reset") {
      const id = ids[changes.length];
      changes.push({ id, op: "reset", before: null, after: null, partition, bucket: null, offset: null, time });
      if (segment.expiry) changes.at(-1)!.expired = true;
      continue;
    }
    const { bucket, snapshot, storedOps } = segment;
    for (let nth = 0; nth < segment.length; nth++) {
      const op = opAt(segment, nth);
      const change: Change<R> = {
        id: ids[changes.length],
        op: OP_NAMES[op],
        before: hasBefore(op) ? befores.next().value : null,
        after: hasAfter(op) ? afters.next().value : null,
        partition,
        bucket,
        offset: snapshot || page.sealer ? null : numberAt(segment, nth),
        time,
      };
      if (snapshot) change.snapshot = true;
      const storedOp = storedOps?.[batchRow(segment, nth)];
      if (storedOp === Op.expire || storedOp === Op.archive) change.expired = true;
      changes.push(change);
    }
  }
  return changes;
}
