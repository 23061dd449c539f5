// Deleting data that readers may still be using. The commit that makes data unreachable also writes a trash record, so
// a crash can neither leak the data nor condemn what is still in use. The sweeper deletes it after a grace period, and
// the record last, so a sweep that is killed is done again. A reader that outlasts the period finds its data missing,
// and never other data in its place, since blob ids are not reused.
import type { ByteString } from "../byte_string.ts";
import { randomId } from "../host.ts";
import type { BlobRef, Blobs } from "./blobs.ts";
import type { Put } from "./commit.ts";
import type { Shard, Stamp } from "./keys.ts";
import { encodeRecord } from "./records.ts";

export interface Trash {
  readonly blobs?: readonly BlobRef[];
  /** A shard's manifests below a version, and its entries below a position. */
  readonly shard?: Shard & { readonly manifestsBelow?: number; readonly entriesBelow?: number };
  /** Every blob of an abandoned stage. */
  readonly stage?: string;
  /** The hold of an atomic commit whose instance may have died. The end of the hold takes this record away. */
  readonly hold?: string;
  /** Feed keys before this one. */
  readonly feedThrough?: Stamp;
  /** A bucket's expired idempotency marks. */
  readonly marks?: { readonly partition: { readonly key: ByteString; readonly label: string }; readonly shard: Shard };
  /** A partition's former generation: its buckets from `first` on, and the layout version and time that ended it. */
  readonly generation?: {
    readonly partition: ByteString;
    readonly id: string;
    readonly first: number;
    readonly buckets: number;
    readonly until: number;
    readonly time: number;
    /** It has been swept once. */
    readonly again?: true;
  };
}

/** `holdMs` is added to the grace period. */
export function discard({ store, keys }: Blobs, trash: Trash, holdMs = 0): Put {
  return [keys.trash(store.host.now() + holdMs, randomId(store.host)), encodeRecord(trash)];
}
