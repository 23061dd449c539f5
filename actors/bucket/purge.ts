// Takes old versions out of a bucket's runs, for an erasure. The erased rows have been deleted by then, so a tree is clean
// once it has no pair that a newer one hides, and no tombstone. A tree that is clean already is only read.
import type { ByteString } from "../../storage/byte_string.ts";
import { TOMBSTONE } from "../../storage/codec/rows.ts";
import { EVERY_KEY, type KeyRange } from "../../storage/codec/sort_keys.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { mergeSorted } from "../../storage/runs/merge.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { Pacer } from "../../storage/pacer.ts";
import type { Context } from "../context.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { kindOf } from "../tablet/trees.ts";
import { runsOf, type TreeId, type TreeName, treesOf } from "../wal/manifest.ts";
import type { WalShard } from "../wal/wal_shard.ts";
import { mergeMemoryBytes, type RunMerger } from "./run_merger.ts";

/** Gives the value that a pair is to have, or undefined if it is to go. */
export type Scrub = (value: ByteString, key: ByteString) => ByteString | undefined;

function scrubbed({ keys, values }: Pairs, scrub: Scrub): Pairs {
  const kept: Pairs = { keys: [], values: [] };
  keys.forEach((key, at) => {
    const value = scrub(values[at], key);
    if (value === undefined) return;
    kept.keys.push(key);
    kept.values.push(value);
  });
  return kept;
}

/** Its caller has it do one thing at a time, on a bucket that has been flushed. */
export class RunPurger {
  readonly #pacer: Pacer;

  constructor(private readonly context: Context, private readonly wal: WalShard, private readonly merger: RunMerger) {
    this.#pacer = new Pacer(context.host);
  }

  /** Merges each tree that has dead pairs, or for the rows, some within `ranges`. Its indexes must be built. */
  async dropDeadPairs(table: TableActor, state: TableState, ranges: readonly KeyRange[]): Promise<void> {
    for (const tree of treesOf(this.wal.manifest).filter((tree) => tree !== "marks")) {
      const within = tree === "rows" ? ranges : [EVERY_KEY];
      await this.#untilClean(
        tree,
        (runs) => this.#hasDeadPairs(runs, within),
        async (runs) => this.merger.mergeGivingWay(tree, runs, await kindOf(tree, state).survivors(table, state, true)),
      );
    }
  }

  /** Writes the tree again if `scrub` changes any of its pairs within `ranges`. */
  scrub(tree: TreeName, ranges: readonly KeyRange[], scrub: Scrub): Promise<void> {
    return this.#untilClean(
      tree,
      (runs) => this.#hasChanges(runs, ranges, scrub),
      (runs) => this.merger.rewrite(tree, runs, (pairs) => scrubbed(pairs, scrub)),
    );
  }

  /** It starts again if another instance replaces some of the runs first. */
  async #untilClean(
    tree: TreeId,
    isDirty: (runs: readonly RunRef[]) => Promise<boolean>,
    clean: (runs: readonly RunRef[]) => Promise<boolean>,
  ): Promise<void> {
    for (;;) {
      const runs = runsOf(await this.wal.newestManifest(true), tree);
      if (runs.length === 0) return;
      using _room = await this.context.rooms.merges.enter(mergeMemoryBytes(runs));
      try {
        if (!await isDirty(runs) || await clean(runs)) return;
      } catch (error) {
        await this.merger.throwUnlessReplaced(error);
      }
    }
  }

  async #hasDeadPairs(runs: readonly RunRef[], ranges: readonly KeyRange[]): Promise<boolean> {
    let hidden = 0;
    async function* counted(source: AsyncIterable<Pairs>): AsyncGenerator<Pairs> {
      for await (const pairs of source) {
        hidden += pairs.keys.length;
        yield pairs;
      }
    }
    for (const range of ranges) {
      for await (const { values } of mergeSorted(runs.map((run) => counted(this.merger.pairsOf([run], range))))) {
        if (values.includes(TOMBSTONE)) return true;
        hidden -= values.length;
        await this.#pacer.pause();
      }
      if (hidden > 0) return true;
    }
    return false;
  }

  /** It looks at each run alone, since a pair that is hidden is stored all the same. */
  async #hasChanges(runs: readonly RunRef[], ranges: readonly KeyRange[], scrub: Scrub): Promise<boolean> {
    for (const run of runs) {
      for (const range of ranges) {
        for await (const { keys, values } of this.merger.pairsOf([run], range)) {
          if (keys.some((key, at) => scrub(values[at], key) !== values[at])) return true;
          await this.#pacer.pause();
        }
      }
    }
    return false;
  }
}
