// Auto-increment ids, leased in blocks. A block that is lost, to a crash or to a doubtful commit, is only a gap.
import { backOff } from "../../storage/host.ts";
import type { Blobs } from "../../storage/kv/blobs.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import { Mailbox } from "../mailbox.ts";

// Blocks start small, since an instance on the edge may make one write in its life.
const BLOCK_IDS_MIN = 32;
const BLOCK_IDS_MAX = 65_536;

class Sequence {
  readonly #mailbox = new Mailbox();
  /** Leased and unused, highest first. */
  #spare: number[] = [];
  #blockIds = BLOCK_IDS_MIN;

  constructor(private readonly blobs: Blobs) {}

  /** `count` unused ids, highest first. */
  take(count: number): Promise<number[]> {
    return this.#mailbox.run(async () => {
      if (this.#spare.length < count) await this.#lease(count - this.#spare.length + this.#blockIds);
      return this.#spare.splice(this.#spare.length - count);
    });
  }

  giveBack(ids: readonly number[]): void {
    for (const id of ids.slice(-BLOCK_IDS_MAX)) this.#spare.push(id);
  }

  async #lease(count: number): Promise<void> {
    const { store, keys } = this.blobs;
    for (let attempt = 0;; attempt++) {
      const entry = await store.get(keys.single("sequence"));
      const last = (recordOf<number>(entry) ?? 0) + count;
      if (await store.tryCommit("lease ids", { checks: [entry], sets: [[entry.key, encodeRecord(last)]] })) {
        this.#spare = Array.from({ length: count }, (_, index) => last - index).concat(this.#spare);
        this.#blockIds = Math.min(BLOCK_IDS_MAX, this.#blockIds * 2);
        return;
      }
      await backOff(store.host, attempt);
    }
  }
}

const sequences = new WeakMap<Blobs, Sequence>();

/** This instance's lease on a table's ids. */
export function sequenceOf(blobs: Blobs): Sequence {
  if (!sequences.has(blobs)) sequences.set(blobs, new Sequence(blobs));
  return sequences.get(blobs)!;
}
