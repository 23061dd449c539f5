// Each test breaks the engine in one place, and expects the simulation to notice.
import { Bucket } from "../../actors/bucket/bucket.ts";
import { KeyedSink } from "../../actors/lake/keyed_sink.ts";
import { OrderedCall } from "../../actors/router/call_order.ts";
import { Routes } from "../../actors/router/routes.ts";
import { Wakeups } from "../../actors/router/wakeups.ts";
import { Tablet } from "../../actors/tablet/tablet.ts";
import { WalShard } from "../../actors/wal/wal_shard.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { Store } from "../../storage/kv/store.ts";
import { WriteNotes } from "../../storage/kv/write_notes.ts";
import type { Setup } from "../sim/cluster.ts";
import { NO_FAULTS } from "../sim/instance.ts";
import { simulate } from "../sim/simulate.ts";
import { assert } from "../support/assert.ts";

const SEEDS_MAX = 300;

/** Finds a seed that fails with the bug, for the reason given, and passes without it. */
async function catches<T, K extends keyof T>(
  target: T,
  method: K,
  bug: (sound: T[K]) => T[K],
  finding: RegExp,
  setup?: Partial<Setup>,
) {
  const sound = target[method];
  for (let seed = 1; seed <= SEEDS_MAX; seed++) {
    target[method] = bug(sound);
    const reason = await simulate(seed, { setup }).then(() => "", (error) => error.cause.message);
    target[method] = sound;
    if (finding.test(reason)) return void await simulate(seed, { setup });
  }
  assert.fail(`${SEEDS_MAX} seeds missed the bug`);
}

const WRONG_ROWS = /no order of the calls explains|has a row twice|is in the feed twice/;

Deno.test("the simulation catches a writer that takes its own resent commit for a rival's", () =>
  catches(WalShard.prototype, "settle", (settle) =>
    async function (this: WalShard, ...args) {
      const outcome = await settle.apply(this, args);
      return outcome.status ? { kind: "lost", status: outcome.status } : outcome;
    }, WRONG_ROWS));

Deno.test("the simulation catches a reader that trusts a tablet that it has loaded before", () =>
  catches(Tablet.prototype, "lookup", (lookup) =>
    function (this: Tablet, head, ...others) {
      return lookup.call(this, this.manifest ? { ...head, position: this.position } : head, ...others);
    }, WRONG_ROWS));

Deno.test("the simulation catches a lookup that is staler than it may be", () =>
  catches(Bucket.prototype, "provedHead", (provedHead) =>
    function (this: Bucket, state, ms) {
      return provedHead.call(this, state, 100 * ms);
    }, WRONG_ROWS));

Deno.test("the simulation catches a retry that forgets the marks of the buckets before a rescale", () =>
  catches(
    Routes.prototype,
    "marked",
    () => () => Promise.resolve([]),
    /was applied again|no order of the calls explains/,
  ));

Deno.test("the simulation catches a sweeper that leaves chunks behind", () =>
  catches(Store.prototype, "deleteKeys", (deleteKeys) =>
    function (this: Store, keys, checks) {
      return deleteKeys.call(
        this,
        keys.filter((key) => key[2] !== new TableKeys("").all("chunk")[2] || key[4] !== 1),
        checks,
      );
    }, /garbage outlived the sweeps/));

Deno.test("the simulation catches writes that leave no note for upkeep", () =>
  catches(WriteNotes.prototype, "needed", () => () => undefined, /is not on the schedule/));

Deno.test("the simulation catches a write that overtakes an earlier one", () =>
  catches(
    OrderedCall.prototype,
    "turnToDispatch",
    () => () => undefined,
    /overtook an earlier call|no order of the calls explains/,
  ));

Deno.test("the simulation catches a live follower that sleeps through other instances' commits", () =>
  catches(
    Wakeups.prototype,
    "wait",
    (wait) =>
      function (this: Wakeups, state, _stamp, ...rest) {
        return wait.call(this, state, "~", ...rest);
      },
    /no order of the calls explains|which was acknowledged/,
    { faults: NO_FAULTS },
  ));

Deno.test("the simulation catches a lake that keeps the rows of an overwritten partition", () =>
  catches(KeyedSink.prototype, "reset", () => () => {}, /the lake's rows are not the table's/, { tiered: true }));
