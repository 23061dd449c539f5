// Merges whole runs into one, copying each pair's bytes from block to block.
import type { ByteString } from "../byte_string.ts";
import type { Block } from "./block.ts";
import { areSameBytes, BlockCursor, compareBytes, type PairCursor } from "./block_bytes.ts";
import { refillFirst, settleFirst, startLanes } from "./lanes.ts";
import { PrefixCursor } from "./prefix_block.ts";
import type { RunCopier } from "./run_copier.ts";
import type { RunRef } from "./run_index.ts";
import type { RunReader } from "./run_reader.ts";

const CHUNKS_AHEAD = 32;

export interface MergeHooks {
  /** Whether a pair is kept. Left out, all are. */
  readonly keep?: (value: ByteString, key: ByteString) => boolean;
  /** Whether every value that `isRow` is kept without asking. If so, `keep` is not told keys. */
  readonly keepsRows?: boolean;
  /** Called between steps. */
  readonly onStep?: () => Promise<void>;
}

/** One run, at its next pair. */
class MergeLane {
  readonly pair: PairCursor;
  readonly #source: AsyncIterator<Block[]>;
  #blocks: Block[] = [];

  /** A higher `age` is an older run. */
  constructor(reader: RunReader, run: RunRef, readonly age: number) {
    this.pair = run.prefixed ? new PrefixCursor() : new BlockCursor();
    this.#source = reader.blocks(run, CHUNKS_AHEAD);
  }

  /** Returns false if the next pair has yet to be read. */
  advance(): boolean {
    if (this.pair.next()) return true;
    const block = this.#blocks.shift();
    if (block) this.pair.start(block);
    return block !== undefined;
  }

  /** Returns false at the end of the run. */
  async refill(): Promise<boolean> {
    const { done, value } = await this.#source.next();
    this.#blocks = done ? [] : value;
    return this.advance();
  }

  compare({ pair: other }: MergeLane): number {
    const { pair } = this;
    return compareBytes(pair.bytes, pair.keyAt, pair.valueAt, other.bytes, other.keyAt, other.valueAt);
  }

  hasKeyOf({ pair: other }: MergeLane): boolean {
    const { pair } = this;
    return areSameBytes(pair.bytes, pair.keyAt, pair.valueAt, other.bytes, other.keyAt, other.valueAt);
  }
}

function isKept({ bytes, keyAt, valueAt, end }: PairCursor, { keep, keepsRows }: MergeHooks): boolean {
  const isRow = end > valueAt && bytes[valueAt] !== 0;
  if (!keep || (isRow && keepsRows)) return true;
  if (keepsRows) return keep(end === valueAt ? "" : bytes.toString("latin1", valueAt, end), "");
  return keep(bytes.toString("latin1", valueAt, end), bytes.toString("latin1", keyAt, valueAt));
}

/** Copies pairs until the step is done, and returns true; or until the first lane must be refilled. */
function copyStep(lanes: MergeLane[], copier: RunCopier, hooks: MergeHooks): boolean {
  while (!copier.hasDoneStep) {
    const lane = lanes[0];
    const { bytes, keyAt, valueAt, end } = lane.pair;
    const isNewest = lanes.length === 1 || !lane.hasKeyOf(lanes[1]);
    if (isNewest && isKept(lane.pair, hooks)) copier.add(bytes, keyAt, valueAt, end);
    else copier.pass(end - keyAt);
    if (!lane.advance()) return false;
    settleFirst(lanes);
  }
  return true;
}

/** `runs` are newest first, and where several have a key, the newest wins. There is no run if nothing is kept. */
export async function mergeRuns(
  reader: RunReader,
  runs: readonly RunRef[],
  copier: RunCopier,
  hooks: MergeHooks = {},
): Promise<RunRef | undefined> {
  const lanes = await startLanes(runs.map((run, age) => new MergeLane(reader, run, age)));
  await hooks.onStep?.();
  while (lanes.length > 0) {
    if (copyStep(lanes, copier, hooks)) {
      await copier.endStep();
      await hooks.onStep?.();
    } else await refillFirst(lanes);
  }
  return copier.finish();
}
