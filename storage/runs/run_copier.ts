// Writes a run from pairs that lie as bytes already, in blocks or in an index's buffer. It makes no string of them, which
// takes a fraction of the time. Its caller works in steps, between which it spills the stage and lets others run.
import type { Host } from "../host.ts";
import { BlockBuilder, type PairBuilder } from "./block_bytes.ts";
import { StepClock } from "./paced.ts";
import { PrefixBuilder } from "./prefix_block.ts";
import type { RunRef } from "./run_index.ts";
import { type RunOptions, type RunSink, RunWriter } from "./run_writer.ts";

const STEP_BLOCKS = 16;

export class RunCopier {
  readonly #writer: RunWriter;
  readonly #builder: PairBuilder;
  readonly #clock: StepClock;
  #stepBytes = 0;
  #hasLargePairs = false;

  constructor(private readonly stage: RunSink, private readonly options: RunOptions, host: Host) {
    this.#writer = new RunWriter(stage, options);
    this.#builder = options.isIndex ? new PrefixBuilder() : new BlockBuilder();
    this.#clock = new StepClock(host);
  }

  /** Whether to call `endStep` before adding more. */
  get hasDoneStep(): boolean {
    return this.#stepBytes >= STEP_BLOCKS * this.options.blockBytes;
  }

  /** Its key must be above the last. */
  add(bytes: Uint8Array, keyAt: number, valueAt: number, end: number): void {
    const builder = this.#builder;
    if (!builder.hasRoom(end - keyAt, this.options.blockBytes)) this.#endBlock();
    builder.add(bytes, keyAt, valueAt, end);
    this.#stepBytes += end - keyAt;
  }

  /** Counts a pair that is left out towards the step. */
  pass(bytes: number): void {
    this.#stepBytes += bytes;
  }

  async endStep(): Promise<void> {
    if (this.stage.full) await this.#writer.spill(this.#hasLargePairs);
    this.#stepBytes = 0;
    this.#hasLargePairs = false;
    await this.#clock.pauseIfDue();
  }

  /** There is no run if nothing was added. */
  finish(): RunRef | undefined {
    if (this.#builder.count > 0) this.#endBlock();
    return this.#writer.finish();
  }

  #endBlock(): void {
    const builder = this.#builder;
    const { count } = builder;
    const lastKey = builder.lastKey();
    const block = builder.finish(this.#writer.hashes);
    this.#hasLargePairs ||= block.length > 2 * this.options.blockBytes;
    this.#writer.addBlock(block, lastKey, count);
  }
}
