// What a batch of shares would do to a tablet. It loads the stored rows and marks that the batch needs in one wave,
// then decides without awaiting. Nothing in the tablet changes.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow } from "../../storage/codec/rows.ts";
import { hasCode } from "../../storage/errors.ts";
import type { Stage } from "../../storage/kv/blobs.ts";
import { BODY_BYTES_MAX, MIB } from "../../storage/limits.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { sequenceOf } from "../metadata/sequence.ts";
import type { Append } from "../wal/append.ts";
import { NO_PAIRS } from "../wal/entry.ts";
import type { NewRuns } from "../wal/manifest.ts";
import { rowsAddedBy } from "./changelog.ts";
import { changesTooLarge, needsOldValues, RowDraft } from "./draft.ts";
import { logPieces } from "./log_draft.ts";
import { encodeMark, repeatResult } from "./marks.ts";
import { NONE_SKIPPED, type Share, shareBytes, type ShareResult } from "./share.ts";
import type { Values } from "./tree.ts";
import type { Trees } from "./trees.ts";

export interface Decision {
  /**
   * One for each share, or for as many of the first as fit in memory together. They hold only once `append` has
   * landed, or with none, once the state is known fresh.
   */
  readonly results: readonly ShareResult[];
  readonly append?: Append;
  /** The values that `append` sets. */
  readonly puts: Pairs;
  /** For a large share, they may take the place of `puts`. */
  readonly runs?: StagedRuns;
}

/** What a commit's entries do to a tablet, as runs that are staged and not yet in a manifest. */
export interface StagedRuns {
  readonly stage: Stage;
  readonly byTree: NewRuns;
}

const NOTHING: Values = [];
/** Small calls on large rows make large changes, so a batch ends once it has made this much. */
const BATCH_CHANGE_BYTES_MAX = 16 * MIB;

/** The shares must be of one table state. One that fails leaves the others as they are. */
export async function decideBatch(
  trees: Trees,
  shares: readonly Share[],
  time: number,
  pieceBytes: number,
): Promise<Decision> {
  const { keyed, metadata, blobs } = shares[0].call.state;
  const markKeys: ByteString[] = [];
  const rowKeys: ByteString[] = [];
  for (const { call, rows } of shares) {
    if (call.mark) markKeys.push(call.mark.key);
    if (!keyed || !needsOldValues(call)) continue;
    for (const row of rows) rowKeys.push(call.keys[row]);
  }
  let marks = markKeys.length > 0 ? trees.marks.lookup(markKeys) : NOTHING;
  let stored = rowKeys.length > 0 ? trees.rows.lookup(rowKeys) : NOTHING;
  try {
    if (marks instanceof Promise || stored instanceof Promise) [marks, stored] = await Promise.all([marks, stored]);
  } catch (error) {
    if (!hasCode(error, "too_large")) throw error;
    // The limit on stored rows is each call's, not its batch's.
    if (shares.length === 1) return { results: [{ kind: "failed", error }], puts: NO_PAIRS };
    return decideBatch(trees, shares.slice(0, shares.length >> 1), time, pieceBytes);
  }
  if (metadata.autoIncrement < 0) return decideLoaded(shares, marks, stored, time, pieceBytes, []);
  const sequence = sequenceOf(blobs);
  const ids = await sequence.take(idsNeeded(shares, stored));
  try {
    return decideLoaded(shares, marks, stored, time, pieceBytes, ids);
  } finally {
    sequence.giveBack(ids);
  }
}

/** At least as many as the batch can use. Once something may delete, any later row may insert. */
export function idsNeeded(shares: readonly Share[], stored: Values): number {
  const mayDelete = shares.some(({ call }) => call.op === "delete" || call.state.metadata.rowKind >= 0);
  if (shares.every(({ call }) => call.op === "delete")) return 0;
  return mayDelete ? stored.length : stored.reduce((sum, value) => sum + Number(!isRow(value)), 0);
}

function decideLoaded(
  shares: readonly Share[],
  storedMarks: Values,
  stored: Values,
  time: number,
  pieceBytes: number,
  ids: number[],
): Decision {
  const draft = shares[0].call.state.keyed ? new RowDraft(time, ids) : undefined;
  const appended: Share[] = [];
  const marks = storedMarks.length > 0 ? new Map<ByteString, ByteString>() : undefined;
  let markAt = 0;
  let storedAt = 0;
  const resultOf = (share: Share): ShareResult => {
    const { call, rows } = share;
    const first = storedAt;
    if (draft && needsOldValues(call)) storedAt += rows.length;
    const seen = call.mark && (storedMarks[markAt++] ?? marks!.get(call.mark.key));
    if (seen) return repeatResult(call.mark!, seen);
    let changed = rows.length;
    let skipped = NONE_SKIPPED;
    try {
      if (draft) {
        const before = draft.changelog.length;
        skipped = draft.apply(share, stored, first);
        changed = draft.changelog.length - before;
      } else if (shareBytes(share) > BODY_BYTES_MAX) throw changesTooLarge();
      else appended.push(share);
    } catch (error) {
      return { kind: "failed", error };
    }
    if (call.mark) marks!.set(call.mark.key, encodeMark(call.mark, time, skipped.length, changed));
    return { kind: "applied", changed, skipped };
  };
  const results: ShareResult[] = [];
  for (const share of shares) {
    results.push(resultOf(share));
    if (draft && draft.changelog.bytes > BATCH_CHANGE_BYTES_MAX) break;
  }
  const puts = draft?.puts ?? NO_PAIRS;
  if (appended.length === 0 && puts.keys.length === 0 && !marks?.size) return { results, puts };
  const append: Append = {
    pieces: draft ? draft.changelog.toPieces(pieceBytes) : logPieces(appended, pieceBytes),
    marks: marks ? { keys: [...marks.keys()], values: [...marks.values()] } : NO_PAIRS,
    tombstones: shares[0].call.state.metadata.version < 0 ? NO_PAIRS : draft!.tombstones,
    rows: draft ? rowsAddedBy(draft.changelog.ops) : 0,
    time,
  };
  return { results, append, puts };
}
