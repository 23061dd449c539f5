// How a bucket's slow work becomes part of it: the WAL shard commits the next manifest, and the tablet adopts that.
import { Stage, StageSwept } from "../../storage/kv/blobs.ts";
import type { Commit } from "../../storage/kv/commit.ts";
import { KIB } from "../../storage/limits.ts";
import type { Tablet } from "../tablet/tablet.ts";
import type { BucketAddress } from "../wal/address.ts";
import type { ManifestEdit } from "../wal/manifest.ts";
import type { PublishOutcome, WalShard } from "../wal/wal_shard.ts";

/** A file takes one commit at a time, so a write may have to wait for this much of a run to be written. */
const LOCAL_SPILL_BYTES = 192 * KIB;

/** For work whose stage an erasure may sweep. It has then published nothing, and is due again. */
export function unlessStageSwept<T>(work: Promise<T>, otherwise: NoInfer<T>): Promise<T> {
  return work.catch((error) => error instanceof StageSwept ? otherwise : Promise.reject(error));
}

export class Publisher {
  constructor(readonly address: BucketAddress, readonly wal: WalShard, readonly tablet: Tablet) {}

  newStage(): Stage {
    const { blobs } = this.address;
    return new Stage(blobs, blobs.store.local ? LOCAL_SPILL_BYTES : undefined, true);
  }

  /** Has an edit published and adopted, and returns whether it was. */
  async change(edit: ManifestEdit, also?: Commit): Promise<boolean> {
    const outcome = await this.insist(edit, also);
    await this.tablet.adopt(this.wal.manifest);
    return outcome === "published";
  }

  /** Publishes an edit for as long as it applies. If it is fenced, `claim` gives way for a moment. */
  async insist(edit: ManifestEdit, also?: Commit): Promise<PublishOutcome> {
    for (;;) {
      const claimed = await this.wal.claim(true, (newest) => edit(newest) !== undefined);
      const outcome = claimed ? await this.wal.publish(claimed, edit, also) : "declined";
      if (outcome !== "fenced") return outcome;
    }
  }
}
