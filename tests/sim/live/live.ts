// The live readers of a run: filtered followers, two watches and a consumer group. They work beside the clients.
import type { Database } from "../../../actors/api/types.ts";
import { readFeed } from "../../model/feed_rules.ts";
import { assert } from "../../support/assert.ts";
import type { Workload } from "../workload.ts";
import { FilteredFollower } from "./filtered_follower.ts";
import { changeText, FILTER_KINDS } from "./filters.ts";
import { Group } from "./group.ts";
import { History } from "./history.ts";
import { Shifts } from "./shifts.ts";
import { Watcher } from "./watcher.ts";

/** Longer than a stall, a late call and a lease together, and than a watch takes to find that a log has lost rows. */
const LEVEL_MS_MAX = 180_000;
/** A lease that was taken on a clock which was ahead lapses that much later, up to this. */
const LATE_MS_MAX = 15 * 60_000;

export class Live {
  readonly #history: History;
  readonly #followers: FilteredFollower[];
  readonly #watchers: Watcher[];
  readonly #group: Group;
  #shifts!: Shifts;

  /** The table has been made, and nothing has been written. */
  constructor(private readonly workload: Workload) {
    const history = this.#history = new History(workload);
    const kinds = [...FILTER_KINDS, workload.random.choose(FILTER_KINDS)];
    this.#followers = kinds.map((kind) => new FilteredFollower(workload, history, kind));
    this.#watchers = [true, false].map((isOrdered) => new Watcher(workload, history, isOrdered));
    this.#group = new Group(workload, history);
  }

  start(): void {
    const { cluster, random } = this.workload;
    const shiftMsMax = random.choose([3000, 15_000]);
    const shifts = this.#shifts = new Shifts(cluster);
    for (const { shift, awaitWaking } of this.#followers) shifts.keep(shift, shiftMsMax, awaitWaking);
    for (const { shift } of this.#watchers) shifts.keep(shift, 4 * shiftMsMax);
    for (let left = random.int(2, 4); left > 0; left--) shifts.keep(this.#group.shift, shiftMsMax, this.#group.mayKill);
  }

  /** Once the faults have stopped, those that are at work must come level where they are. */
  async finish(): Promise<void> {
    const { clock, jumps } = this.workload.cluster;
    const mayWaitForLease = jumps.aheadMs > 0;
    await this.#level(mayWaitForLease ? this.#watchers : [...this.#watchers, this.#group]);
    if (mayWaitForLease) await clock.sleep(Math.min(jumps.aheadMs, LATE_MS_MAX));
  }

  async #level(readers: readonly (Watcher | Group)[]): Promise<void> {
    const { clock } = this.workload.cluster;
    this.#shifts.staying = true;
    const deadline = clock.now + LEVEL_MS_MAX;
    for (const reader of readers) {
      for (let pauseMs = 200, lack; (lack = await reader.lack()); pauseMs *= 1.5) {
        assert.ok(clock.now < deadline, lack);
        await clock.sleep(pauseMs);
      }
    }
    await this.#shifts.stop();
  }

  /** Nothing is being written. New workers take up what late writes have left. */
  async audit(): Promise<void> {
    const { workload, workload: { cluster, definition } } = this;
    const shifts = this.#shifts = new Shifts(cluster);
    for (const { shift } of [this.#group, this.#group]) shifts.keep(shift, 1000);
    await this.#level([this.#group]);
    await this.#history.catchUp();
    this.#history.end();
    await this.#checkHistory();

    const trimsRows = workload.trimmed && !definition.primaryKey;
    const scan = (db: Database) => Array.fromAsync(workload.table(db).scan());
    const rows = trimsRows ? undefined : await cluster.get("scan", scan);
    for (const follower of this.#followers) await follower.audit(rows);
    for (const watcher of this.#watchers) watcher.audit(trimsRows && !definition.lake);
    await this.#group.audit();
  }

  /** The other audits hold the feed to the calls that were made, so this ties the history to them. */
  async #checkHistory(): Promise<void> {
    const { workload } = this;
    if (workload.forgets) return;
    const read = (db: Database) => readFeed(workload.table(db), { from: "earliest" });
    const kept = (await workload.cluster.get("feed", read)).changes.map((change) => changeText(change));
    const { entries } = this.#history;
    const all = entries.slice(entries.findLastIndex(({ change }) => !change) + 1).map(({ change }) =>
      changeText(change!)
    );
    assert.deepEqual(kept, workload.trimmed ? all.slice(all.length - kept.length) : all, "the feed has changed");
  }
}
