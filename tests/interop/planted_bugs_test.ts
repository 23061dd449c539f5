// Each test breaks the engine in one place, and expects the simulation to notice.
import { Bucket } from "../../actors/bucket/bucket.ts";
import { BucketTurn } from "../../actors/bucket/turn.ts";
import { KeyedSink } from "../../actors/lake/keyed_sink.ts";
import { OrderedCall } from "../../actors/router/call_order.ts";
import { KeyClaims } from "../../actors/router/key_claims.ts";
import { Routes } from "../../actors/router/routes.ts";
import { Wakeups } from "../../actors/router/wakeups.ts";
import { BucketDraft } from "../../actors/tablet/bucket_draft.ts";
import { Tablet } from "../../actors/tablet/tablet.ts";
import { MetHold } from "../../actors/wal/holds.ts";
import { WalShard } from "../../actors/wal/wal_shard.ts";
import { Committer } from "../../actors/write/atomic/committer.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { Store } from "../../storage/kv/store.ts";
import { WriteNotes } from "../../storage/kv/write_notes.ts";
import { isKind } from "../engine/tap.ts";
import { NO_FAULTS } from "../sim/instance.ts";
import { simulate, type SimulateOptions } from "../sim/simulate.ts";
import { assert } from "../support/assert.ts";

const SEEDS_MAX = 300;

/** Finds a seed that fails with the bug, for the reason given, and passes without it. */
async function catches<T, K extends keyof T>(
  target: T,
  method: K,
  bug: (sound: T[K]) => T[K],
  finding: RegExp,
  options?: SimulateOptions,
) {
  const sound = target[method];
  assert.equal(typeof sound, "function", `there is no method ${String(method)} to break`);
  for (let seed = 1; seed <= SEEDS_MAX; seed++) {
    target[method] = bug(sound);
    const reason = await simulate(seed, options).then(() => "", (error) => error.cause.message);
    target[method] = sound;
    if (finding.test(reason)) return void await simulate(seed, options);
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
    { setup: { faults: NO_FAULTS } },
  ));

Deno.test("the simulation catches a lake that keeps the rows of an overwritten partition", () =>
  catches(KeyedSink.prototype, "reset", () => () => {}, /the lake's rows are not the table's/, {
    setup: { tiered: true },
  }));

const NOT_SERIALIZABLE = /no order of the calls explains the tables/;
const ATOMIC = { atomic: true };
const ATOMIC_REMOTE = { atomic: true, setup: { local: false } };

Deno.test("the simulation catches a torn commit, which writes to one table and then to the others", () =>
  catches(
    Store.prototype,
    "commitWide",
    (commitWide) =>
      async function (this: Store, commits) {
        const spaceOf = ({ stamped }) => stamped?.prefix[1];
        const [last, ...others] = new Set(commits.map(spaceOf).filter(Boolean));
        const later = commits.filter((commit) => others.length > 0 && spaceOf(commit) === last);
        const outcome = await commitWide.call(this, commits.filter((commit) => !later.includes(commit)));
        if (outcome.kind === "landed" && later.length > 0) await commitWide.call(this, later);
        return outcome;
      },
    NOT_SERIALIZABLE,
    ATOMIC,
  ));

Deno.test("the simulation catches write skew, from a bucket that is only read and goes unchecked", () =>
  catches(
    BucketTurn.prototype,
    "prepare",
    (prepare) =>
      async function (this: BucketTurn, ...args) {
        const prepared = await prepare.apply(this, args);
        const check = { key: ["freshet", "nothing"], versionstamp: null };
        return prepared.appends ? prepared : { ...prepared, base: { ...prepared.base, check } };
      },
    NOT_SERIALIZABLE,
    { atomic: true, setup: { local: true } },
  ));

Deno.test("the simulation catches a commit that does not check that its partitions are still absent", () =>
  catches(
    Committer.prototype,
    "submit",
    (submit) =>
      function (this: Committer, commit, ...others) {
        return submit.call(this, { ...commit, absences: new Map() }, ...others);
      },
    NOT_SERIALIZABLE,
    ATOMIC,
  ));

// The hold's last commit then writes over that writer's entry.
Deno.test("the simulation catches a writer that ignores a hold", () =>
  catches(
    MetHold.prototype,
    "wait",
    (wait) =>
      function (this: MetHold) {
        return wait.call(this, { get: () => Promise.resolve({ value: null }) });
      },
    /no order of the calls explains the tables|offsets are not dense|is damaged|feed \w+ .* failed/,
    ATOMIC_REMOTE,
  ));

Deno.test("the simulation catches a hold that upkeep cannot find", () =>
  catches(
    Store.prototype,
    "commitWide",
    (commitWide) =>
      function (this: Store, commits) {
        const withoutTrash = (commit) => ({ ...commit, sets: commit.sets?.filter(([key]) => !isKind(key, "trash")) });
        return commitWide.call(this, commits.map(withoutTrash));
      },
    /a hold is not on the schedule/,
    ATOMIC_REMOTE,
  ));

Deno.test("the simulation catches a refused commit that keeps its earlier steps", () =>
  catches(BucketDraft.prototype, "rollBack", () => () => {}, NOT_SERIALIZABLE, ATOMIC));

Deno.test("the simulation catches a commit that is made again under its idempotency key", () =>
  catches(BucketDraft.prototype, "markOf", () => () => undefined, /was applied again|has a row twice/, ATOMIC));

Deno.test("the simulation catches a write that overtakes its instance's earlier commit", () =>
  catches(KeyClaims.prototype, "over", () => () => undefined, NOT_SERIALIZABLE, ATOMIC));

Deno.test("the simulation catches a backup that has half of a commit", () =>
  catches(
    WalShard.prototype,
    "prepareShared",
    (prepareShared) =>
      function (this: WalShard, state, base, append) {
        append.shared.spansTables = false;
        return prepareShared.call(this, state, base, append);
      },
    /a backup has half of/,
    { atomic: true, setup: { faults: NO_FAULTS } },
  ));
