// Each test breaks the engine in one place, and expects the simulation to notice.
import { EmbeddedTable } from "../../actors/api/table.ts";
import { Bucket } from "../../actors/bucket/bucket.ts";
import { Publisher } from "../../actors/bucket/publisher.ts";
import { RunMerger } from "../../actors/bucket/run_merger.ts";
import { BucketTurn } from "../../actors/bucket/turn.ts";
import { encodeCursor, parseCursor } from "../../actors/feed/cursor.ts";
import { BoundFilter } from "../../actors/feed/filter.ts";
import { KEY_SLOTS, RESET_SLOT } from "../../actors/feed/groups/protocol.ts";
import { decodeGroup, encodeGroup } from "../../actors/feed/groups/record.ts";
import { TaskBoard } from "../../actors/feed/groups/task_board.ts";
import { opAt } from "../../actors/feed/page.ts";
import { Sleepers } from "../../actors/feed/sleepers.ts";
import { WatchedResult } from "../../actors/feed/watch/result.ts";
import { KeyedSink } from "../../actors/lake/keyed_sink.ts";
import { IcebergLake } from "../../actors/lake/mod.ts";
import { RowCopy } from "../../actors/layout/row_copy.ts";
import { Expiry } from "../../actors/metadata/expiry.ts";
import { OrderedCall } from "../../actors/router/call_order.ts";
import { KeyClaims } from "../../actors/router/key_claims.ts";
import { Routes } from "../../actors/router/routes.ts";
import { Wakeups } from "../../actors/router/wakeups.ts";
import { BucketDraft } from "../../actors/tablet/bucket_draft.ts";
import { Op } from "../../actors/tablet/changelog.ts";
import { RowDraft } from "../../actors/tablet/draft.ts";
import { Tablet } from "../../actors/tablet/tablet.ts";
import { VersionFinder } from "../../actors/upkeep/erasure/versions.ts";
import { Feeder } from "../../actors/views/feeder.ts";
import { MetHold } from "../../actors/wal/holds.ts";
import { type Manifest, runsOf } from "../../actors/wal/manifest.ts";
import { WalShard } from "../../actors/wal/wal_shard.ts";
import { Committer } from "../../actors/write/atomic/committer.ts";
import { TOMBSTONE } from "../../storage/codec/rows.ts";
import { sleep } from "../../storage/host.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { Store } from "../../storage/kv/store.ts";
import { WriteNotes } from "../../storage/kv/write_notes.ts";
import { Order } from "../../storage/query/order.ts";
import { Indexer } from "../../storage/runs/index_keys.ts";
import { DeltaBuilder } from "../../storage/views/deltas.ts";
import { ValueTree } from "../../storage/views/value_tree.ts";
import { isKind } from "../engine/tap.ts";
import { NO_FAULTS } from "../sim/instance.ts";
import { DAY_MS } from "../sim/sent.ts";
import { simulate, type SimulateOptions } from "../sim/simulate.ts";
import { assert } from "../support/assert.ts";

const SEEDS_MAX = 300;

/**
 * Finds a seed that fails with the bug, for the reason given, and passes without it. A `firstSeed` is one that has caught
 * it. Seeds shift when the engine changes, so the search goes on from there.
 */
async function catches<T, K extends keyof T>(
  target: T,
  method: K,
  bug: (sound: T[K]) => T[K],
  finding: RegExp,
  { firstSeed = 1, ...options }: SimulateOptions & { firstSeed?: number } = {},
) {
  const sound = target[method];
  assert.equal(typeof sound, "function", `there is no method ${String(method)} to break`);
  for (let seed = firstSeed; seed < firstSeed + SEEDS_MAX; seed++) {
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
    { setup: { faults: NO_FAULTS }, firstSeed: 40 },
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
    { atomic: true, setup: { local: true }, firstSeed: 15 },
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
    { atomic: true, setup: { local: false, faults: NO_FAULTS, indexed: false }, firstSeed: 123 },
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
    { ...ATOMIC_REMOTE, firstSeed: 42 },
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
    { atomic: true, setup: { faults: NO_FAULTS }, firstSeed: 23 },
  ));

const WRONG_INDEX =
  /is not its rows|an index names a row|no order of the calls explains|a page .* (is|has)|was (read|counted) twice|(page|aggregate|readIndexes) .* failed/s;
const INDEXED = { setup: { indexed: true } };
/** Every write is flushed, and no fault cuts a race short. */
const BUSY_BUILDS = {
  setup: {
    indexed: true,
    upkeep: true,
    faults: NO_FAULTS,
    jumpMsMax: 0,
    tiered: false,
    places: [2, 2, 2].map((roundTripMs) => ({ roundTripMs, skewMs: 0 })),
    tuning: { graceMs: 3_600_000, flushEntries: 1, flushBytes: 300, blockBytes: 100, claimMs: 0 },
  },
};

Deno.test("the simulation catches an index that keeps a row's old entry", () =>
  catches(
    Indexer.prototype,
    "addEntries",
    (addEntries) =>
      function (this: Indexer, { keys, afters }, buffers) {
        return addEntries.call(this, { keys, afters }, buffers);
      },
    WRONG_INDEX,
    { ...INDEXED, firstSeed: 1 },
  ));

Deno.test("the simulation catches a page that passes over rows which tie with the last in their index", () =>
  catches(
    Order.prototype,
    "compare",
    () =>
      function (this: Order, first, second) {
        return this.compareLeads(first[0], second[0]);
      },
    /no order of the calls explains/,
    { ...INDEXED, firstSeed: 4 },
  ));

/** Builds pause between reading the rows and publishing their entries. That is no bug, and lets more happen meanwhile. */
function slowBuilds(): Disposable {
  const { pairsOf } = RunMerger.prototype;
  RunMerger.prototype.pairsOf = async function* (this: RunMerger, ...args) {
    yield* pairsOf.apply(this, args);
    await sleep(this.context.host, 300);
  };
  return { [Symbol.dispose]: () => void (RunMerger.prototype.pairsOf = pairsOf) };
}

Deno.test("the simulation catches a merge that drops the tombstones of an index that is being built", async () => {
  using _slow = slowBuilds();
  await catches(
    RunMerger.prototype,
    "merge",
    (merge) =>
      function (this: RunMerger, tree, inputs, keep, onStep) {
        const isBottom = typeof tree === "number" && inputs.at(-1) === runsOf(this.wal.manifest, tree).at(-1);
        return merge.call(this, tree, inputs, isBottom ? (value) => value !== TOMBSTONE : keep, onStep);
      },
    WRONG_INDEX,
    { ...BUSY_BUILDS, firstSeed: 11 },
  );
});

/** If the change only adds runs to indexes, it puts them on top. */
function withNewRunsOnTop(newest: Manifest, change: Partial<Manifest> | undefined): Partial<Manifest> | undefined {
  if (!change?.indexes) return change;
  const trees = change.indexes.trees.map((tree) => {
    const old = runsOf(newest, tree.id);
    if (!old.every((run) => tree.runs.includes(run))) return tree;
    return { ...tree, runs: [...tree.runs.filter((run) => !old.includes(run)), ...old] };
  });
  return { ...change, indexes: { ...change.indexes, trees } };
}

Deno.test("the simulation catches a build that puts its run on top of later flushes", () =>
  catches(
    Publisher.prototype,
    "change",
    (change) =>
      function (this: Publisher, edit, also) {
        return change.call(this, (newest) => withNewRunsOnTop(newest, edit(newest)), also);
      },
    WRONG_INDEX,
    { ...BUSY_BUILDS, firstSeed: 7 },
  ));

Deno.test("the simulation catches a flush that lacks a new index and is not declined", () =>
  catches(
    Publisher.prototype,
    "insist",
    (insist) =>
      function (this: Publisher, edit, also) {
        const heedless = (newest: Manifest) => {
          const flush = edit({ ...newest, indexes: undefined });
          return edit(newest) ?? (flush?.flushed ? { ...flush, indexes: newest.indexes } : undefined);
        };
        return insist.call(this, heedless, also);
      },
    WRONG_INDEX,
    { setup: { ...BUSY_BUILDS.setup, upkeep: false }, firstSeed: 10 },
  ));

Deno.test("the simulation catches a rescale that catches up on the rows and not on their indexes", () =>
  catches(
    RowCopy.prototype,
    "catchUp",
    (catchUp) =>
      function (this: RowCopy, heads, _indexes, progress) {
        return catchUp.call(this, heads, { addChanges() {}, stageAll() {} }, progress);
      },
    WRONG_INDEX,
    { ...INDEXED, firstSeed: 12 },
  ));

const WRONG_VIEW = /the view \w+ is not its query/;
const VIEWS = { setup: { views: true } };

Deno.test("the simulation catches a view that misses a retraction", () =>
  catches(
    DeltaBuilder.prototype,
    "add",
    (add) =>
      function (this: DeltaBuilder, partition, batch, rows, weight) {
        return add.call(this, partition, batch, weight < 0 ? rows.slice(0, -1) : rows, weight);
      },
    WRONG_VIEW,
    VIEWS,
  ));

Deno.test("the simulation catches a view that keeps a value which its group has lost", () =>
  catches(
    ValueTree.prototype,
    "add",
    (add) =>
      function (this: ValueTree, { values, counts }) {
        // A drain goes on until its partition's trees are empty, so only a change that also adds is spoiled.
        const isUpdate = counts.some((count) => count > 0);
        const isKept = (_: unknown, at: number) => !isUpdate || counts[at] > 0;
        return add.call(this, { values: values.filter(isKept), counts: counts.filter(isKept) });
      },
    WRONG_VIEW,
    VIEWS,
  ));

Deno.test("the simulation catches a view that does not take out a partition which is reset", () =>
  catches(
    Bucket.prototype,
    "viewWithState",
    (viewWithState) =>
      function (this: Bucket, head, ranges, stateRanges) {
        return viewWithState.call(this, head, ranges, stateRanges.filter(({ start }) => !start.startsWith("p")));
      },
    WRONG_VIEW,
    VIEWS,
  ));

Deno.test("the simulation catches a view that applies an open batch again", () =>
  catches(
    Feeder.prototype,
    "start",
    (start) =>
      async function (this: Feeder) {
        const { record, guard } = await start.call(this);
        // Under another number, the batch finds none of its marks.
        const isOpen = record.deltaWeight !== undefined;
        return { record: isOpen ? { ...record, batch: record.batch + 1 } : record, guard };
      },
    /is not its query|has a row twice/,
    { ...VIEWS, firstSeed: 24 },
  ));

Deno.test("the simulation catches a fresh read that takes a view for level once it is built", () =>
  catches(
    Feeder.prototype,
    "isLevel",
    (isLevel) =>
      function (this: Feeder, through) {
        return isLevel.call(this, through && "");
      },
    /is not its query: a fresh read has/,
    VIEWS,
  ));

const LIVE = { setup: { live: true } };
const WRONG_FEED = /a filtered feed (has|was caught up)/;

Deno.test("the simulation catches a filtered feed that says nothing when a row leaves it", () =>
  catches(
    BoundFilter.prototype,
    "match",
    (match) =>
      function (this: BoundFilter, segment, ...others) {
        const found = match.call(this, segment, ...others);
        if (!found || segment.kind === "reset") return found;
        const isKept = (_: unknown, at: number) =>
          found.ops[at] !== Op.delete || opAt(segment, found.rows[at]) === Op.delete;
        const rows = found.rows.filter(isKept);
        return rows.length > 0 ? { segment, rows, ops: found.ops.filter(isKept) } : undefined;
      },
    WRONG_FEED,
    { ...LIVE, firstSeed: 12 },
  ));

Deno.test("the simulation catches a filtered feed whose dispatcher skips a sleeper with several values", () =>
  catches(
    Sleepers.prototype,
    "candidates",
    (candidates) =>
      function (this: Sleepers, page) {
        return [...candidates.call(this, page)].filter(({ filter }) => !(filter.lookup?.values.length > 1));
      },
    WRONG_FEED,
    LIVE,
  ));

Deno.test("the simulation catches a filtered feed that sleeps through other instances' commits", () =>
  catches(
    Wakeups.prototype,
    "wait",
    (wait) =>
      function (this: Wakeups, state, _stamp, ...rest) {
        return wait.call(this, state, "~", ...rest);
      },
    /a filtered feed was not woken/,
    { setup: { live: true, faults: NO_FAULTS }, firstSeed: 2 },
  ));

Deno.test("the simulation catches a watch that applies a page's changes in the wrong order", () =>
  catches(
    WatchedResult.prototype,
    "apply",
    (apply) =>
      function (this: WatchedResult, changes) {
        return apply.call(this, changes.toReversed());
      },
    /a watch went back/,
    { ...LIVE, firstSeed: 7 },
  ));

Deno.test("the simulation catches a group whose slot moves past a change that has failed", () =>
  catches(
    TaskBoard.prototype,
    "pause",
    (pause) =>
      function (this: TaskBoard, task) {
        task.isDone = true;
        return pause.call(this, task);
      },
    /a group never handled/,
    { ...LIVE, firstSeed: 7 },
  ));

Deno.test("the simulation catches a group that runs a key's changes side by side", () =>
  catches(
    TaskBoard.prototype,
    "add",
    (add) =>
      function (this: TaskBoard, asked, page) {
        return add.call(this, asked, {
          ...page,
          keyHashes: page.keyHashes.map((hash, at) => hash < 0 ? hash : hash + at * KEY_SLOTS),
        });
      },
    /a group took a key's changes out of order/,
    LIVE,
  ));

// Only the read that meets a reset gets the group's record by itself.
Deno.test("the simulation catches a group that takes a reset before all its slots have come to it", () =>
  catches(
    Store.prototype,
    "get",
    (get) =>
      async function (this: Store, key, ...others) {
        const entry = await get.call(this, key, ...others);
        if (!entry.value || !isKind(key, "group")) return entry;
        const record = decodeGroup(entry.value);
        return { ...entry, value: encodeGroup({ ...record, slots: record.slots.map(() => record.slots[RESET_SLOT]) }) };
      },
    /a group took a reset and another change out of order/,
    { ...LIVE, firstSeed: 7 },
  ));

Deno.test("the simulation catches a group that forgets how far into a page a slot has come", () =>
  catches(
    TaskBoard.prototype,
    "progress",
    (progress) =>
      function (this: TaskBoard, isLast) {
        return progress.call(this, isLast).map((slot) => ({ ...slot, through: undefined, alsoDone: undefined }));
      },
    /a group handled a change twice/,
    { setup: { live: true, faults: NO_FAULTS, jumpMsMax: 0 } },
  ));

/** With indexes, the table has a primary key. */
const KEYED_LIFECYCLE = { setup: { lifecycle: true, indexed: true } };

Deno.test("the simulation catches upkeep that expires a row which was refreshed after it looked", () =>
  catches(
    RowDraft.prototype,
    "apply",
    (apply) =>
      function (this: RowDraft, share, ...others) {
        const { time } = this;
        if (share.call.removal === "expire") this.time += DAY_MS;
        const applied = apply.call(this, share, ...others);
        this.time = time;
        return applied;
      },
    /something was expired before its time/,
    KEYED_LIFECYCLE,
  ));

Deno.test("the simulation catches a scan that gives a row for a minute after it has expired", () =>
  catches(
    Expiry.prototype,
    "filterAt",
    (filterAt) =>
      function (this: Expiry, time) {
        return filterAt.call(this, time - 60_000);
      },
    /has an expired row/,
    KEYED_LIFECYCLE,
  ));

Deno.test("the simulation catches an older version's upsert that wipes the columns of a newer one", () =>
  catches(
    RowDraft.prototype,
    "apply",
    (apply) =>
      function (this: RowDraft, share, ...others) {
        return apply.call(this, { ...share, call: { ...share.call, kept: undefined } }, ...others);
      },
    /an older version wiped a column/,
    KEYED_LIFECYCLE,
  ));

Deno.test("the simulation catches an erasure that leaves a row's earlier versions in the changelog", () =>
  catches(
    VersionFinder.prototype,
    "versionsIn",
    () =>
      async function* (this: VersionFinder) {
        yield this.evident;
      },
    /KV has a trace of an erased row/,
    KEYED_LIFECYCLE,
  ));

Deno.test("the simulation catches an erasure that leaves the lake's older snapshots", () =>
  catches(
    IcebergLake.prototype,
    "forgetBefore",
    () => () => Promise.resolve(true),
    /the lake has a trace of an erased row/,
    { setup: { lifecycle: true, tiered: true } },
  ));

Deno.test("the simulation catches a feed that passes silently over erased changes that its follower has yet to read", () =>
  catches(
    EmbeddedTable.prototype,
    "readChanges",
    (readChanges) =>
      function (this: EmbeddedTable, request) {
        const cursor = parseCursor(request.from);
        return readChanges.call(
          this,
          cursor ? { ...request, from: encodeCursor({ ...cursor, erased: 1000 }) } : request,
        );
      },
    /a follower .* has an erased row|does not follow from the one before/,
    KEYED_LIFECYCLE,
  ));

Deno.test("the simulation catches a slow instance that deletes rows which were written after an erasure's cut", () =>
  catches(
    Bucket.prototype,
    "write",
    (write) =>
      function (this: Bucket, share) {
        const isErasure = share.call.removal === "erase";
        return write.call(this, isErasure ? { ...share, call: { ...share.call, guard: undefined } } : share);
      },
    /no call explains a delete|KV has a trace of an erased row/,
    KEYED_LIFECYCLE,
  ));
