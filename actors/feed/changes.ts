// Turns a page of the feed into the changes that users see. They share no object with the page, which others may have too.
import type { Batch } from "../../storage/schema/batch.ts";
import { formatTimestamp } from "../../storage/schema/values.ts";
import { Op, OP_NAMES } from "../tablet/changelog.ts";
import type { FeedPage } from "./page.ts";
import type { Change } from "./types.ts";

export function toChanges<R>(page: FeedPage, rowsOf: (batch: Batch) => R[]): Change<R>[] {
  const changes: Change<R>[] = [];
  for (const segment of page.segments) {
    const partition = { specId: segment.partition.specId, values: { ...segment.partition.values } };
    const time = formatTimestamp(Math.floor(segment.time) * 1000);
    if (segment.kind === "reset") {
      const { id } = segment;
      changes.push({ id, op: "reset", before: null, after: null, partition, bucket: null, offset: null, time });
      continue;
    }
    const { bucket, snapshot, firstOffset } = segment;
    const [befores, afters] = [segment.before && rowsOf(segment.before), rowsOf(segment.after)];
    const prefix = `${snapshot ? `${snapshot.name}.` : ""}${segment.generation}.${bucket}.`;
    const suffix = segment.tag && `.${segment.tag}`;
    for (let row = 0; row < segment.length; row++) {
      const op = segment.ops?.[row] ?? Op.insert;
      const change: Change<R> = {
        id: prefix + ((snapshot?.row ?? firstOffset!) + row) + suffix,
        op: OP_NAMES[op],
        before: op === Op.update || op === Op.delete ? befores![row] : null,
        after: op === Op.delete ? null : afters[row],
        partition,
        bucket,
        offset: snapshot ? null : firstOffset! + row,
        time,
      };
      if (snapshot) change.snapshot = true;
      changes.push(change);
    }
  }
  return changes;
}
