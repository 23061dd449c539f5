// Rows that one writer has merged and nobody else can see yet, on top of those of a bucket. A large share and a bulk
// writer both work this way: a slice at a time, staging as runs what outgrows memory.
import type { ByteString } from "../../storage/byte_string.ts";
import type { Blobs, Stage } from "../../storage/kv/blobs.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { RunReader } from "../../storage/runs/run_reader.ts";
import { writeRun } from "../../storage/runs/run_writer.ts";
import { addStagedRun } from "../../storage/runs/staged_runs.ts";
import type { Context } from "../context.ts";
import { sequenceOf } from "../metadata/sequence.ts";
import { idsNeeded } from "./bucket_draft.ts";
import type { Changelog } from "./changelog.ts";
import { needsOldValues, RowDraft } from "./draft.ts";
import type { Applied, Share } from "./share.ts";
import { Tree, type Values } from "./tree.ts";

export class PrivateTree {
  /** Staged, newest first. */
  readonly runs: RunRef[] = [];
  readonly #tree: Tree;
  #slices = 0;

  /** `storedValues` looks in the bucket underneath. */
  constructor(
    private readonly context: Context,
    blobs: Blobs,
    private readonly storedValues: (keys: readonly ByteString[]) => Values | Promise<Values>,
  ) {
    this.#tree = new Tree(new RunReader(blobs, context.cache));
  }

  get memoryBytes(): number {
    return this.#tree.memoryBytes;
  }

  /** What has not been staged, in key order. */
  buffered(): Iterable<Pairs> {
    return this.#tree.buffered();
  }

  /** Merges a share as a bucket would, and adds its changes to `changelog`. If it is refused, nothing has changed. */
  async merge(
    share: Share,
    time: number,
    changelog: Changelog,
  ): Promise<{ draft: RowDraft; applied: Applied }> {
    const { call, rows } = share;
    const stored = needsOldValues(call) ? await this.#oldValues(rows.map((row) => call.keys[row])) : [];
    const sequence = call.state.metadata.autoIncrement < 0 ? undefined : sequenceOf(call.state.blobs);
    const draft = new RowDraft(time, await sequence?.take(idsNeeded([share], stored)) ?? [], changelog);
    try {
      const applied = draft.apply(share, stored, 0);
      this.#slices++;
      this.#tree.put(this.#slices, draft.puts);
      return { draft, applied };
    } finally {
      sequence?.giveBack(draft.ids);
    }
  }

  /** Empties its memory into `stage`. That must spill before the next merge, which may read the new run. */
  async stageRun(stage: Stage): Promise<void> {
    const { cache, tuning: { blockBytes } } = this.context;
    const run = await writeRun(stage, this.#tree.buffered(), { blockBytes, cache });
    await addStagedRun(stage, this.runs, run, { blockBytes, cache });
    this.#tree.setRuns([...this.runs], this.#slices);
  }

  async #oldValues(keys: readonly ByteString[]): Promise<Values> {
    const own = await this.#tree.lookup(keys);
    const stored = (await this.storedValues(keys.filter((_, index) => own[index] === undefined))).values();
    return own.map((value) => value ?? stored.next().value);
  }
}
