// What a share of a write to a view would do to its bucket. The state, the rows that follow from it and the batch's mark
// go in one append, so no reader, backup or crash can find one without the others.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow, TOMBSTONE } from "../../storage/codec/rows.ts";
import { FreshetError } from "../../storage/errors.ts";
import { collectIfPressed, collectIfWorthwhile } from "../../storage/garbage.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { type Folded, foldGroups } from "../../storage/views/fold.ts";
import type { Tuning } from "../context.ts";
import type { TableCodecs } from "../metadata/table_state.ts";
import { NO_PAIRS } from "../wal/entry.ts";
import { Changelog, Op, rowsAddedBy } from "./changelog.ts";
import type { Decision } from "./decide.ts";
import { LoadMeter } from "./load_meter.ts";
import { encodeShareMark, repeatResult } from "./marks.ts";
import type { Applied, Share } from "./share.ts";
import type { Values } from "./tree.ts";
import type { Trees } from "./trees.ts";

/** A write that could be made in smaller ones may read what several calls may together. */
const MANY_CALLS = 2;

type TreeLookup = (tree: keyof Trees, keys: readonly ByteString[]) => Promise<Values>;

/** Whether no smaller write could do the same work. It is then let read all that it needs. */
function isSmallest({ call: { keys, fold } }: Share): boolean {
  return keys.length === 1 && (fold!.kind !== "drain" || fold!.valuesMax === 1);
}

/** It stops as `too_large` once all its lookups together have given too much, from buffers too. */
function meteredLookup(trees: Trees, share: Share): TreeLookup {
  const meter = isSmallest(share) ? undefined : new LoadMeter(MANY_CALLS);
  return async (tree, keys) => {
    const onBytes = meter?.lookup();
    const values = await trees[tree].lookup(keys, onBytes);
    onBytes?.(values.reduce((sum, value) => sum + (value?.length ?? 0), 0));
    return values;
  };
}

/** A rename gives the same cells another stored form. */
function isSameRow({ metadata, encoder, decoder }: TableCodecs, stored: ByteString, row: ByteString): boolean {
  return stored === row || (metadata.data.schemas.length > 1 && encoder.encode(decoder.decode(stored)) === row);
}

/** A group whose row stays the same makes no change. */
function changesOf({ call: { keys, state: { codecs } } }: Share, rows: Folded["rows"], stored: Values): Changelog {
  const changelog = new Changelog();
  rows.forEach(({ row, cells }, at) => {
    const before = stored[at];
    const after = cells ? codecs.encoder.encode(cells) : TOMBSTONE;
    if (!isRow(before)) {
      if (cells) changelog.add(Op.insert, keys[row], "", after);
    } else if (!cells) changelog.add(Op.delete, keys[row], before, after);
    else if (!isSameRow(codecs, before, after)) changelog.add(Op.update, keys[row], before, after);
  });
  return changelog;
}

async function decide(trees: Trees, share: Share, time: number, tuning: Tuning): Promise<Decision> {
  const { rows, call: { fold, keys, mark, rows: { columns }, state: { metadata, codecs } } } = share;
  const [seen] = mark ? await trees.marks.lookup([mark.key]) : [];
  if (seen) return { results: [repeatResult(mark!, seen)], puts: NO_PAIRS };

  // A build or an overwrite ends, and is worth a collection sooner than work that goes on for ever.
  if (fold!.kind === "add" && !fold!.holdsRows) collectIfPressed();
  else collectIfWorthwhile();
  const lookup = meteredLookup(trees, share);
  const foldShare = { fold: fold!, rows, keys, keyColumns: columns };
  const folded = await foldGroups(metadata, foldShare, (keys) => lookup("state", keys), tuning.viewNodeValues);
  const changelog = changesOf(share, folded.rows, await lookup("rows", folded.rows.map(({ row }) => keys[row])));

  const result: Applied = { kind: "applied", changed: changelog.length, skipped: folded.faults, outcomes: undefined };
  if (!mark && changelog.length + folded.state.keys.length === 0) return { results: [result], puts: NO_PAIRS };
  const marks: Pairs = mark ? { keys: [mark.key], values: [encodeShareMark(mark, time, result)] } : NO_PAIRS;
  const pieces = changelog.toPieces(tuning.entryBytes);
  return {
    results: [result],
    append: { pieces, marks, tombstones: NO_PAIRS, state: folded.state, rows: rowsAddedBy(changelog.ops), time },
    puts: { keys: changelog.keys, values: changelog.afters },
    changes: codecs.indexer && [changelog],
  };
}

/**
 * The state may seem to lack what the share takes out only because the tablet is behind, or moved on meanwhile. So that
 * is the share's result, which holds once the tablet is known to have been current, and is not thrown.
 */
export async function decideFold(trees: Trees, share: Share, time: number, tuning: Tuning): Promise<Decision> {
  try {
    return await decide(trees, share, time, tuning);
  } catch (error) {
    if (error instanceof Missing || !(error instanceof FreshetError) || error.code === "unavailable") throw error;
    return { results: [{ kind: "failed", error }], puts: NO_PAIRS };
  }
}
