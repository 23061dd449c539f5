// A bucket's mailbox. Its turns run one at a time, in the order they were sent, and shares that wait side by side take
// one turn as a batch. There is no linger timer: a lone write goes at once, and a busy bucket batches whatever came
// during its last commit.
import { hasCode } from "../../storage/errors.ts";
import { KIB, MIB } from "../../storage/limits.ts";
import type { Counters } from "../context.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import { isPacked, type Share, shareBytes, type ShareResult } from "../tablet/share.ts";
import { type Answers, RETURN_MICROTASKS } from "./pipeline.ts";

export interface PendingShare extends Share {
  /** The actor that its call's state came from. */
  readonly table: TableActor;
  reply(result: ShareResult): void;
}

/** What the mailbox asks of its bucket. */
export interface BatchWriter {
  /** Gives each share's result, or none for one that must go again. */
  write(table: TableActor, batch: readonly Share[]): Promise<Answers>;
  /** Nothing is waiting, so other instances need not wait for this one. More may come, as `isIdle` tells. */
  leaveLine(isIdle: () => boolean): Promise<void> | undefined;
  readonly compressionRatio: number;
}

/** A turn that lasts until its taker calls `release`. */
type HeldTurn = (release: () => void) => void;

const BATCH_BYTES_MIN = 128 * KIB;
/** Stored bytes that fit one commit with no staging. */
const COMMIT_BYTES = 512 * KIB;
const BATCH_BYTES_MAX = 4 * MIB;
/** With the head, the table, the writers' queue and a stage, that is the ten checks that every KV takes. */
const GUARDS_MAX = 6;
/** What a share costs an entry besides its rows. */
const SHARE_BYTES = 48;

/** How large a batch may be. Small ones keep latency low, so it grows only while batches fill. */
export class BatchSizeEstimate {
  bytes = BATCH_BYTES_MIN;

  observe(bytes: number, filled: boolean, compressionRatio: number): void {
    const ceiling = Math.min(BATCH_BYTES_MAX, COMMIT_BYTES / compressionRatio);
    const next = filled ? this.bytes * 2 : bytes < this.bytes / 2 ? this.bytes * 0.9 : this.bytes;
    this.bytes = Math.max(BATCH_BYTES_MIN, Math.min(ceiling, next));
  }
}

export class Accumulator {
  readonly #size = new BatchSizeEstimate();
  #queue: (PendingShare | HeldTurn)[] = [];
  #running = false;
  #batches = 0;
  #received = 0;
  /** Whether callers wrote again as soon as the last batch had answered them. Those behind a network cannot. */
  #callersReturn = false;

  constructor(
    private readonly writer: BatchWriter,
    private readonly counters: Counters,
    private readonly onIdle: () => void,
  ) {}

  get idle(): boolean {
    return !this.#running;
  }

  /** How many batches have had their turn. */
  get batches(): number {
    return this.#batches;
  }

  send(message: PendingShare | HeldTurn): void {
    this.#queue.push(message);
    this.#received++;
    if (this.#running) return;
    this.#running = true;
    // Shares that come in this same tick join the batch.
    queueMicrotask(() => this.#run());
  }

  async #run(): Promise<void> {
    while (this.#queue.length > 0) {
      const [next] = this.#queue;
      if (typeof next === "function") {
        this.#queue.shift();
        this.#batches++;
        await new Promise<void>(next);
      } else {
        const batch = this.#takeBatch(next);
        try {
          this.#reply(batch, await this.writer.write(next.table, batch));
        } catch (error) {
          // Only a bug gets here. It must not stop the turns behind it.
          this.#reply(batch, batch.map(() => ({ kind: "failed", error })));
        }
      }
      if (this.#queue.length === 0) await this.writer.leaveLine(() => this.#queue.length === 0);
      else if (this.#callersReturn) await this.#watchForCallers();
      else void this.#watchForCallers();
    }
    this.#running = false;
    this.onIdle();
  }

  /** Callers that come straight back are worth waiting for, or they and the others would take turns at half a batch. */
  async #watchForCallers(): Promise<void> {
    const received = this.#received;
    for (let waited = 0; waited < RETURN_MICROTASKS; waited++) await undefined;
    this.#callersReturn = this.#received > received;
  }

  /** The oldest shares that can commit together: all are routed by one table state, and a packed one goes alone. */
  #takeBatch(first: PendingShare): PendingShare[] {
    let count = 0;
    let bytes = 0;
    let guards = 0;
    let filled = false;
    for (const share of this.#queue) {
      if (typeof share === "function" || share.call.state !== first.call.state) break;
      if (share.call.guard) guards++;
      if (count > 0 && (guards > GUARDS_MAX || isPacked(share) || isPacked(first))) break;
      const size = shareBytes(share) + SHARE_BYTES + (share.call.mark?.key.length ?? 0);
      filled = count > 0 && bytes + size > this.#size.bytes;
      if (filled) break;
      bytes += size;
      count++;
    }
    this.#size.observe(bytes, filled, this.writer.compressionRatio);
    this.#batches++;
    this.counters.batchesOpened++;
    return this.#queue.splice(0, count) as PendingShare[];
  }

  #reply(batch: readonly PendingShare[], answers: Answers): void {
    const again = batch.filter((_, index) => answers[index] === undefined);
    if (again.length > 0) this.#queue = [...again, ...this.#queue];
    const [first] = answers;
    // With KV down, each later batch would only wait out a deadline of its own.
    const hopeless = first?.kind === "failed" && hasCode(first.error, "unavailable") ? this.#takeAllShares() : [];
    answers.forEach((answer, index) => answer && batch[index].reply(answer));
    for (const share of hopeless) share.reply(first!);
  }

  #takeAllShares(): PendingShare[] {
    const shares = this.#queue.filter((message) => typeof message !== "function");
    this.#queue = this.#queue.filter((message) => typeof message === "function");
    return shares;
  }
}
