// The ways in which clients send writes: one call and its retries, and calls that are not awaited between.
import type { Database, WriteResult } from "../../actors/api/types.ts";
import { assert } from "../support/assert.ts";
import type { Cluster } from "./cluster.ts";
import type { Instance } from "./instance.ts";
import type { Random } from "./random.ts";
import type { Draft, Sent } from "./sent.ts";
import type { Workload } from "./workload.ts";

const TRIES_MAX = 5;
const RACE_WRITES = 3;

export const labelOf = ({ op, rows }: Draft) => `${op} ${rows.map((row) => row.tag ?? row.id)}`;

interface Retries {
  /** Only a call with an idempotency key is sent again. */
  readonly keyed: boolean;
  /** Whether the client has its answer. It then only at times sends the call once more. */
  done(): boolean;
  /** The chance that it gives up after a try with no answer. */
  readonly quits: number;
}

/** `send` says whether its outcome is known. Returns how many tries ended in doubt. Two may run at once. */
export async function withRetries(
  { clock, random }: Cluster,
  { keyed, done, quits }: Retries,
  send: () => Promise<boolean>,
): Promise<number> {
  const hedged = keyed && random.chance(0.2);
  const outcomes = await Promise.all([send(), ...hedged ? [clock.sleep(random.spread(0.1, 200)).then(send)] : []]);
  while (keyed && outcomes.length < TRIES_MAX && random.chance(done() ? 0.15 : 1 - quits)) {
    await clock.sleep(random.spread(1, 3000));
    outcomes.push(await send());
  }
  return outcomes.filter((certain) => !certain).length;
}

/** Ends a write whose every try was answered. */
export function settle(cluster: Cluster, sent: Sent, doubts: number): void {
  if (doubts > 0) return;
  if (sent.span.outcome !== "done") cluster.finish(sent.span, "refused");
  sent.quietAt = cluster.tick();
}

export class Writers {
  readonly #cluster: Cluster;
  readonly #random: Random;

  constructor(private readonly workload: Workload) {
    this.#cluster = workload.cluster;
    this.#random = workload.random;
  }

  /** Sends a write. One with a key is sent again until it is answered, and at times while it is still running. */
  async write(draft = this.workload.draft()): Promise<void> {
    const sent = this.workload.begin(draft);
    const key = this.#keyFor(sent.span.start, 0.6);
    const retries = { keyed: key !== undefined, done: () => sent.span.outcome === "done", quits: 0.1 };
    settle(this.#cluster, sent, await withRetries(this.#cluster, retries, () => this.#try(sent, key)));
  }

  /** Sends one write to that instance, with no retry. */
  async writeOnce(instance: Instance, follows: readonly Sent[] = []): Promise<Sent> {
    const sent = this.workload.begin(this.workload.draft());
    sent.follows = follows;
    const certain = await this.#try(sent, this.#keyFor(sent.span.start, 0.4), instance);
    settle(this.#cluster, sent, certain ? 0 : 1);
    return sent;
  }

  /** Gives one instance a few writes, with little or no time between and without waiting for their answers. */
  async writeMany(): Promise<void> {
    const instance = this.#cluster.pick();
    const earlier: Sent[] = [];
    const writes: Promise<Sent>[] = [];
    for (let left = this.#random.int(2, 4); left > 0; left--) {
      writes.push(this.writeOnce(instance, [...earlier]));
      earlier.push(this.workload.calls.at(-1)!);
      if (this.#random.chance(0.3)) await this.#cluster.clock.sleep(this.#random.spread(0.1, 50));
    }
    await Promise.all(writes);
    if (earlier.every(({ span }) => span.outcome === "done")) this.#cluster.count("unawaited writes: ok");
  }

  /** Two callers on every instance write without pause, which makes tickets, and turns of several appends. */
  async race(): Promise<void> {
    const callers = this.#cluster.instances.flatMap((instance) => [instance, instance]);
    await Promise.all(callers.map(async (instance) => {
      for (let left = RACE_WRITES; left > 0 && !instance.dead; left--) await this.writeOnce(instance);
    }));
  }

  #keyFor(tick: number, chance: number): string | undefined {
    return this.#random.chance(chance) ? `call ${tick}` : undefined;
  }

  /** Returns whether the try's outcome is known. */
  async #try(sent: Sent, idempotencyKey: string | undefined, instance = this.#cluster.pick()): Promise<boolean> {
    const { workload } = this;
    const { span, draft: { op, rows, columns } } = sent;
    const repeat = span.outcome === "done";
    const what = `${labelOf(sent.draft)} ${idempotencyKey ?? ""}`;
    const write = (db: Database): Promise<WriteResult> => workload.table(db)[op](rows, { idempotencyKey, columns });
    sent.tryAgain();
    const answer = await this.#cluster.call(what, write, workload.refusalsOf(rows), instance);
    if (!answer.ok) {
      workload.checkRefusal(sent, answer.code);
      return answer.code === "invalid";
    }
    if (repeat && workload.excuses.length === 0 && sent.repeats.length === 0) {
      assert.ok(answer.value.duplicate, `${what} was applied again`);
    }
    if (sent.tries.length === 1) sent.result = answer.value;
    if (span.outcome !== "done") this.#cluster.finish(span);
    instance.ownWrites.push(span);
    return true;
  }
}
