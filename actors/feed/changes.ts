// Turns a page of the feed into the changes that users see. They share no object with the page, which others may have too.
import type { Batch } from "../../storage/schema/batch.ts";
import { formatTimestamp } from "../../storage/schema/values.ts";
import { Op, OP_NAMES } from "../tablet/changelog.ts";
import type { FeedPage, RowSegment } from "./page.ts";
import type { Change } from "./types.ts";

/** The change's offset, or in an opening snapshot, how many rows of its bucket came before it. */
function numberAt({ snapshot, firstOffset, steps }: RowSegment, row: number): number {
  return (snapshot?.row ?? firstOffset!) + (steps?.[row] ?? row);
}

export function idAt({ aliasOf }: FeedPage, segment: RowSegment, row: number): string {
  const { snapshot, generation, bucket, tag } = segment;
  const id = `${snapshot ? `${snapshot.name}.` : ""}${generation}.${bucket}.${numberAt(segment, row)}${
    tag && `.${tag}`
  }`;
  return aliasOf?.(id) ?? id;
}

export function toChanges<R>(page: FeedPage, rowsOf: (batch: Batch) => R[]): Change<R>[] {
  const changes: Change<R>[] = [];
  const { aliasOf } = page;
  for (const segment of page.segments) {
    const partition = { specId: segment.partition.specId, values: { ...segment.partition.values } };
    const time = formatTimestamp(Math.floor(segment.time) * 1000);
    if (segment.kind === "reset") {
      const id = aliasOf?.(segment.id) ?? segment.id;
      changes.push({ id, op: "reset", before: null, after: null, partition, bucket: null, offset: null, time });
      continue;
    }
    const { bucket, snapshot } = segment;
    const [befores, afters] = [segment.before && rowsOf(segment.before), rowsOf(segment.after)];
    for (let row = 0; row < segment.length; row++) {
      const op = segment.ops?.[row] ?? Op.insert;
      const change: Change<R> = {
        id: idAt(page, segment, row),
        op: OP_NAMES[op],
        before: op === Op.update || op === Op.delete ? befores![row] : null,
        after: op === Op.delete ? null : afters[row],
        partition,
        bucket,
        offset: snapshot || aliasOf ? null : numberAt(segment, row),
        time,
      };
      if (snapshot) change.snapshot = true;
      changes.push(change);
    }
  }
  return changes;
}
