// Reads a primary-key table's buckets for a reader that needs no order and no page token. The buckets are not merged
// with each other, and rows are decoded where they lie in their blocks.
import { slotBytes } from "../../storage/codec/packed_rows.ts";
import { isRow, type RowDecoder } from "../../storage/codec/rows.ts";
import { assert } from "../../storage/errors.ts";
import type { Blobs } from "../../storage/kv/blobs.ts";
import { BlockCursor, pairCount } from "../../storage/runs/block_bytes.ts";
import { inSlices } from "../../storage/runs/large_values.ts";
import type { LiveBlock } from "../../storage/runs/live_pairs.ts";
import { filterPairs } from "../../storage/runs/merge.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { TreeSnapshot } from "../tablet/tree.ts";
import { decodeRows, toBatch } from "./columns.ts";
import type { ReadAhead } from "./read_ahead.ts";
import type { ScannedRows } from "./scan_parts.ts";

function tokenAt(): never {
  assert(false, "a page ends among rows that are in no order");
}

/** An item of each source in turn, so that all their reads share round trips. */
async function* inTurns<T>(sources: readonly AsyncGenerator<T>[]): AsyncGenerator<T> {
  try {
    for (let left = sources; left.length > 0;) {
      const results = await Promise.all(left.map((source) => source.next()));
      left = left.filter((_, nth) => !results[nth].done);
      for (const result of results) if (!result.done) yield result.value;
    }
  } finally {
    await Promise.all(sources.map((source) => source.return(undefined)));
  }
}

/** Each group ends with the block that passes `bytesMax`, at `rowBytes` a pair besides what is stored. */
function* inGroups(blocks: readonly LiveBlock[], rowBytes: number, bytesMax: number): Generator<LiveBlock[]> {
  for (let start = 0, end = 0; start < blocks.length; start = end) {
    for (let bytes = 0; end < blocks.length && bytes < bytesMax; end++) {
      const { block } = blocks[end];
      bytes += block.length + pairCount(block) * rowBytes;
    }
    yield blocks.slice(start, end);
  }
}

function decodeBlocks(decoder: RowDecoder, blocks: readonly LiveBlock[]): Batch {
  const rowsMax = blocks.reduce((sum, { block, hidden }) => sum + pairCount(block) - hidden.length, 0);
  const columns = decoder.columns.map(() => new Array<Cell>(rowsMax).fill(null));
  const pair = new BlockCursor();
  let rows = 0;
  for (const { block, hidden } of blocks) {
    const text = block.toString("latin1");
    let hiddenPassed = 0;
    pair.start(block);
    for (let index = 0; index < pair.count; index++) {
      if (hiddenPassed < hidden.length && hidden[hiddenPassed] === index) {
        hiddenPassed++;
        continue;
      }
      pair.goTo(index);
      if (pair.isRow) decoder.decodeInto(columns, rows++, block, text, pair.valueAt, pair.end);
    }
  }
  for (const cells of columns) cells.length = rows;
  return toBatch(decoder.columns, rows, columns);
}

/** Each run is read `chunksAhead` at a time. */
export async function* readUnordered(
  blobs: Blobs,
  snapshots: readonly TreeSnapshot[],
  decoder: RowDecoder,
  chunksAhead: number,
  readAhead: ReadAhead,
): AsyncGenerator<ScannedRows> {
  const rowBytes = slotBytes(1, decoder.columns.length);
  for await (const { blocks, loose } of inTurns(snapshots.map((snapshot) => snapshot.livePairs(chunksAhead)))) {
    for (const group of inGroups(blocks, rowBytes, readAhead.batchBytes)) {
      yield { decode: () => decodeBlocks(decoder, group), tokenAt };
    }
    for await (const { values } of inSlices(blobs, filterPairs([loose], isRow), rowBytes, readAhead.batchBytes)) {
      yield { decode: () => decodeRows(decoder, values), tokenAt };
    }
  }
}
