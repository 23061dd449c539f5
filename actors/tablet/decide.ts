// What a batch of plain writes would do to a tablet. Each share stands alone: one that fails, or that is a repeat, leaves
// the others as they are.
import { hasCode } from "../../storage/errors.ts";
import type { Stage } from "../../storage/kv/blobs.ts";
import { NO_PAIRS } from "../wal/entry.ts";
import type { NewRuns } from "../wal/manifest.ts";
import { BucketDraft, type DraftedAppend } from "./bucket_draft.ts";
import { BATCH_BYTES_HELD_MAX, LoadMeter } from "./load_meter.ts";
import { encodeShareMark, repeatResult } from "./marks.ts";
import type { Share, ShareResult } from "./share.ts";
import type { Trees } from "./trees.ts";

export interface Decision extends DraftedAppend {
  /**
   * One for each share, or for as many of the first as fit in memory together. They hold only once `append` has
   * landed, or with none, once the state is known fresh.
   */
  readonly results: readonly ShareResult[];
  /** For a large share, they may take the place of `puts`. */
  readonly runs?: StagedRuns;
}

/** What a commit's entries do to a tablet, as runs that are staged and not yet in a manifest. */
export interface StagedRuns {
  readonly stage: Stage;
  readonly byTree: NewRuns;
}

/** The shares must be of one table state. */
export async function decideBatch(
  trees: Trees,
  shares: readonly Share[],
  time: number,
  pieceBytes: number,
): Promise<Decision> {
  const draft = new BucketDraft(shares, time);
  try {
    await draft.load(trees, shares.length > 1 ? new LoadMeter(shares.length) : undefined);
  } catch (error) {
    if (!hasCode(error, "too_large")) throw error;
    // The limit on stored rows is each call's, not its batch's.
    if (shares.length === 1) return { results: [{ kind: "failed", error }], puts: NO_PAIRS };
    return decideBatch(trees, shares.slice(0, shares.length >> 1), time, pieceBytes);
  }
  const results: ShareResult[] = [];
  for (let nth = 0; nth < shares.length && draft.heldBytes <= BATCH_BYTES_HELD_MAX; nth++) {
    const seen = draft.markOf(nth);
    results.push(seen ? repeatResult(shares[nth].call.mark!, seen) : decideShare(draft, shares[nth], nth));
  }
  const { append, puts, changes } = draft.finish(pieceBytes);
  return { results, append, puts, changes };
}

function decideShare(draft: BucketDraft, { call: { mark } }: Share, nth: number): ShareResult {
  try {
    const applied = draft.apply(nth);
    if (mark) draft.addMark(mark.key, encodeShareMark(mark, draft.time, applied));
    return applied;
  } catch (error) {
    return { kind: "failed", error };
  }
}
