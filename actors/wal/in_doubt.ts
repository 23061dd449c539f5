// A remote KV resends a commit whose reply was lost. Its checks then fail although it has landed, so neither a refusal
// nor a timeout says that an append was not made. The entry at its position does: it has the id of its commit.
import { Missing } from "../../storage/kv/blobs.ts";
import type { CommitOutcome } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { readBounds } from "../metadata/bounds.ts";
import type { BucketAddress } from "./address.ts";
import { exists } from "./head.ts";
import { readEntries } from "./log_reader.ts";
import type { PreparedAppend, ShardStatus } from "./wal_shard.ts";

/** Whether a commit that did not report success landed all the same. If that cannot be told, it is `unavailable`. */
export async function hasLanded(
  { blobs, shard }: BucketAddress,
  { commitId, state, base: { position }, head: { time } }: PreparedAppend,
  outcome: CommitOutcome,
  { current, head, prefetched }: ShardStatus,
): Promise<boolean> {
  const cause = outcome.kind === "unknown" ? outcome.cause : undefined;
  // A head that was swept with its generation says nothing of where the log ended.
  const mayBeSwept = !exists(head) && current.versionstamp !== state.check.versionstamp;
  const bounds = mayBeSwept ? await readBounds(state) : undefined;
  const swept = bounds && bounds.forgotten > state.current.layout;
  if (head.position <= position && !swept) {
    // The head has not moved, so only a refusal rules out a landing to come.
    if (outcome.kind === "refused") return false;
    throw unavailable("write", cause);
  }
  try {
    const { value: [entry] } = await readEntries(blobs, shard, position, position + 1, prefetched).next();
    return entry.notes[position - entry.firstPosition].commit === commitId;
  } catch (error) {
    if (!(error instanceof Missing)) throw error;
    // A changelog outlives its generation, so an entry that retention cannot have reached was never there.
    if (swept && state.keyed && Math.max(bounds.lostTime, bounds.lostStampedTime) < time) return false;
    // The entry has been trimmed. A local KV never resends, so its refusal is the truth.
    if (outcome.kind === "refused" && blobs.store.local) return false;
    throw unavailable("write", cause);
  }
}
