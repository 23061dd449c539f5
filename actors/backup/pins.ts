// A pin keeps the sweeper off a table's trash while a backup reads it. It lapses unless renewed, so a backup that is
// killed holds nothing for long. Readers still prove that what they read was whole.
import { isFarAhead, randomId } from "../../storage/host.ts";
import { inCommits, type Put } from "../../storage/kv/commit.ts";
import type { Key, TableKeys } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { Context } from "../context.ts";
import type { TableState } from "../metadata/table_state.ts";

/** One backup's pins. */
export class Pins {
  readonly #id: string;
  readonly #spaces = new Map<string, TableKeys>();
  readonly #lastsMs: number;
  #renewedAt = 0;
  #lapsed = false;

  constructor(private readonly context: Context) {
    this.#id = randomId(context.host);
    this.#lastsMs = Math.max(context.tuning.graceMs, context.tuning.stageMs);
  }

  get #keys(): Key[] {
    return [...this.#spaces.values()].map((keys) => keys.named("pin", this.#id));
  }

  /** Whether the sweeper may have been let in since `hold`. One whose clock is ahead deletes a pin before its time. */
  async haveLapsed(): Promise<boolean> {
    const { host, store } = this.context;
    this.#lapsed ||= host.now() - this.#renewedAt >= this.#lastsMs;
    this.#lapsed ||= (await store.getMany(this.#keys)).some(({ value }) => value === null);
    return this.#lapsed;
  }

  async hold(states: readonly TableState[]): Promise<void> {
    for (const { keys } of states) this.#spaces.set(keys.space, keys);
    await this.#write();
  }

  async renew(): Promise<void> {
    if (Math.abs(this.context.host.now() - this.#renewedAt) <= this.#lastsMs / 8) return;
    // Once they are written again, nothing shows that they had lapsed.
    await this.haveLapsed();
    await this.#write();
  }

  /** Best effort: a pin that stays lapses. */
  async release(): Promise<void> {
    for (const deletes of inCommits(this.#keys, (size, key) => size.add(key))) {
      await this.context.store.commit({ deletes });
    }
  }

  async #write(): Promise<void> {
    this.#renewedAt = this.context.host.now();
    const until = encodeRecord(this.#renewedAt + this.#lastsMs);
    const pins = this.#keys.map((key): Put => [key, until]);
    for (const sets of inCommits(pins, (size, [key, value]) => size.add(key, value.length))) {
      await this.context.store.tryCommit("back up", { sets });
    }
  }
}

/** It deletes the pins that have lapsed, and shortens those that a clock far ahead wrote. */
export async function isPinned({ store, host, tuning }: Context, { keys }: TableState): Promise<boolean> {
  const lastsMs = Math.max(tuning.graceMs, tuning.stageMs);
  let pinned = false;
  for await (const entry of store.list(keys.all("pin"))) {
    const until = decodeRecord<number>(entry.value);
    if (isFarAhead(host, until - lastsMs)) {
      await store.tryCommit("shorten a pin", {
        checks: [entry],
        sets: [[entry.key, encodeRecord(host.now() + lastsMs)]],
      });
    }
    if (until > host.now() || !await store.deleteKeys([entry.key], [entry])) pinned = true;
  }
  return pinned;
}
