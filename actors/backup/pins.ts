// A pin keeps the sweeper off a table's trash while a backup reads it. It lapses unless renewed, so a backup that is
// killed holds nothing for long. Readers still prove that what they read was whole.
import { backOff, isFarAhead, randomId } from "../../storage/host.ts";
import { inCommits, type Put, REMOTE_CHECKS_MAX } from "../../storage/kv/commit.ts";
import type { Key } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import type { Context } from "../context.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { Router } from "../router/router.ts";

/** One backup's pins. */
export class Pins {
  private readonly context: Context;
  readonly #id: string;
  /** By their key spaces. */
  readonly #pinned = new Map<string, TableState>();
  readonly #lastsMs: number;
  #renewedAt = 0;
  #lapsed = false;

  constructor(private readonly router: Router) {
    const { context } = router;
    this.context = context;
    this.#id = randomId(context.host);
    this.#lastsMs = Math.max(context.tuning.graceMs, context.tuning.stageMs);
  }

  #keyIn({ keys }: TableState): Key {
    return keys.named("pin", this.#id);
  }

  get #keys(): Key[] {
    return [...this.#pinned.values()].map((state) => this.#keyIn(state));
  }

  /** Whether the sweeper may have been let in since `hold`. One whose clock is ahead deletes a pin before its time. */
  async haveLapsed(): Promise<boolean> {
    const { host, store } = this.context;
    this.#lapsed ||= host.now() - this.#renewedAt >= this.#lastsMs;
    this.#lapsed ||= (await store.getMany(this.#keys)).some(({ value }) => value === null);
    return this.#lapsed;
  }

  async hold(states: readonly TableState[]): Promise<void> {
    for (const state of states) this.#pinned.set(state.keys.space, state);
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
    const spaces = [...this.#pinned.keys()];
    const parts: string[][] = [];
    while (spaces.length > 0) parts.push(spaces.splice(0, REMOTE_CHECKS_MAX));
    await mapConcurrently(parts, (part) => this.#writePart(part, until));
  }

  /** It checks the tables' records, since nothing would sweep a pin from the key space of one dropped long ago. */
  async #writePart(spaces: readonly string[], until: Uint8Array): Promise<void> {
    for (let attempt = 0;; attempt++) {
      const states = spaces.flatMap((space) => this.#pinned.get(space) ?? []);
      if (states.length === 0) return;
      const checks = states.map(({ check }) => check);
      const sets = states.map((state): Put => [this.#keyIn(state), until]);
      if (await this.context.store.tryCommit("back up", { checks, sets })) return;
      await backOff(this.context.host, attempt);
      await mapConcurrently(states, (state) => this.#refresh(state));
    }
  }

  async #refresh({ metadata, keys: { space } }: TableState): Promise<void> {
    const fresh = await ifTableExists(this.router.table(metadata.name).actor.refresh());
    if (fresh?.keys.space === space) this.#pinned.set(space, fresh);
    else this.#pinned.delete(space);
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
