// Instances of the engine on one KV in memory, which can be put back to how it was after any of its commits.
import { setImmediate } from "node:timers/promises";
import { openWith } from "../../actors/api/open.ts";
import { systemHost } from "../../storage/host.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { DAY } from "../engine/world.ts";
import { kvOver, MemoryKv } from "../sim/memory_kv.ts";
import { assert } from "./assert.ts";

const CHECKS_MAX = 10;

class JournalledKv extends MemoryKv {
  readonly journal = [];

  override commit(atomic) {
    const result = super.commit(atomic);
    if (result.ok) this.journal.push(atomic);
    return result;
  }
}

export class Site {
  readonly data = new JournalledKv(CHECKS_MAX);
  readonly host = { ...systemHost, now: () => Date.now() + this.#aheadMs };
  #aheadMs = 0;

  get commits(): number {
    return this.data.journal.length;
  }

  /** A cold instance. Each of its KV calls goes through `link`. */
  open({ link = (_kind, call) => Promise.resolve().then(call), lake, ...tuning } = {}) {
    return openWith({ kv: kvOver(this.data, link), lake, upkeep: false }, { host: this.host, local: false, tuning });
  }

  /** An instance whose calls take turns with those of others. */
  openLive(settings = {}) {
    return this.open({ ...settings, link: (_kind, call) => setImmediate().then(call) });
  }

  /** What is left if every process is killed after that many commits. */
  killedAfter(commits: number): Site {
    const site = new Site();
    site.#aheadMs = this.#aheadMs;
    for (const atomic of this.data.journal.slice(0, commits)) site.data.commit(atomic);
    return site;
  }

  advance(ms: number): void {
    this.#aheadMs += ms;
  }

  /** Lets everything expire and be swept. Trimming leaves trash, and sweeping that may leave more. */
  async age(rounds = 3): Promise<void> {
    const db = await this.open();
    for (let round = 0; round < rounds; round++) {
      this.advance(8 * DAY);
      assert.deepEqual(await db.maintain(), { done: true });
    }
  }

  /** The tables' keys of one kind. */
  keys(kind) {
    const letter = new TableKeys("").all(kind)[2];
    return this.data.all().map(({ key }) => key).filter((key) => key[1] !== "table" && key[2] === letter);
  }
}

export function scan(table) {
  return Array.fromAsync(table.scan());
}

export async function changesOf(table, from = "earliest") {
  return (await Array.fromAsync(table.changes({ from }))).flatMap((page) => page.changes);
}

export async function latest(table): Promise<string> {
  return (await Array.fromAsync(table.changes({ from: "latest" })))[0].cursor;
}

/** Runs each step over and over, with its round, until `main` has ended. */
export async function alongside(steps, main) {
  let running = true;
  const loops = steps.map(async (step) => {
    for (let round = 0; running; round++) await step(round);
  });
  const [result] = await Promise.all([main().finally(() => running = false), ...loops]);
  return result;
}
