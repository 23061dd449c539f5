// More seeds than `deno task test` has time for, which between them must meet every fault and outcome.
import { Tickets } from "../../actors/wal/tickets.ts";
import { simulate } from "../sim/simulate.ts";
import { assert } from "../support/assert.ts";

const SEEDS = 350;

/** A run in which one of these never happened would prove nothing about it. */
const MUST_HAPPEN = [
  ...["error", "lostReply", "resend", "late", "stall", "crash", "clock ahead", "clock behind"].map((fault) =>
    `fault: ${fault}`
  ),
  ...["short cache read", "flipped cache read", "failed cache write"].map((fault) => `fault: ${fault}`),
  ...[
    "append",
    "upsert",
    "insert",
    "patch",
    "delete",
    "import",
    "load",
    "commitBulk",
    "rescale",
    "dropPartitions",
    "alter",
    "addIndexes",
    "dropIndexes",
    "dropIndexes+addIndexes",
    "page",
    "swapNames",
    "reuseName",
    "follow",
    "restore",
    "lake get",
    "lake put",
  ]
    .flatMap((call) => [`${call}: ok`, `${call}: unknown`]),
  ...[
    "backup",
    "lookup",
    "staleLookup",
    "cache read",
    "scan",
    "aggregate",
    "changes",
    "consume",
    "maintain",
    "repartition",
    "dropTable",
    "maintainRollup",
    "rescaleRollup",
    "dropConsumer",
    "feedFromTime",
    "readLake",
    "lake delete",
    "cold rows",
    "unawaited writes",
    "import of several chunks",
  ]
    .map((call) => `${call}: ok`),
  ...["failed", "abandoned", "resumed"].map((end) => `keyed import: ${end}`),
  ...["its own", "any"].map((whose) => `live follower: level with ${whose} instance`),
  ...["by an index", "by an index, sorted", "by the key", "by the key, sorted", "of a log, sorted"]
    .map((way) => `pages: ${way}`),
  "staleLookup: with no call to KV",
  "a writer kept its turn",
  "commitBulk: conflict",
  "consume: conflict",
  "changes: cursor_expired",
];

Deno.test(`the invariants hold under faults, for ${SEEDS} seeds`, async () => {
  const happened = new Set<string>();
  const { spentBy } = Tickets.prototype;
  Tickets.prototype.spentBy = function (isBusy) {
    const spent = spentBy.call(this, isBusy);
    if (spent.length < this.held.length) happened.add("a writer kept its turn");
    return spent;
  };
  try {
    for (let seed = 1; seed <= SEEDS; seed++) {
      for (const what of Object.keys((await simulate(seed)).counts)) happened.add(what);
    }
  } finally {
    Tickets.prototype.spentBy = spentBy;
  }
  assert.deepEqual(MUST_HAPPEN.filter((what) => !happened.has(what)), []);
});

const MUST_HAPPEN_TO_INDEXES = [
  "a build of several steps",
  "a build that another instance takes over",
  "a build that starts again",
  "a flush during a build",
  "a merge during a build",
  "a stale flush is declined",
  "a read that had to build",
  "a bucket that is made with index runs",
  "a packed call stages its runs",
];

// The rarest happen in about one seed of thirty.
Deno.test("the invariants hold on tables with indexes, until each of their rare paths has been taken", async () => {
  const missing = new Set(MUST_HAPPEN_TO_INDEXES.map((path) => `index: ${path}`));
  for (let seed = SEEDS + 1; missing.size > 0 && seed <= 2 * SEEDS; seed++) {
    for (const what of Object.keys((await simulate(seed, { setup: { indexed: true } })).counts)) missing.delete(what);
  }
  assert.deepEqual([...missing], []);
});

const VIEW_SEEDS = 55;

const MUST_HAPPEN_TO_VIEWS = [
  ...[
    "a batch of several pieces",
    "a batch that another instance takes over",
    "a build of several batches",
    "a build that another instance takes over",
    "a build from the lake",
    "an overwrite of several batches",
    "a drain of several steps",
    "publishing in several steps",
    "a value tree of three levels",
    "a value tree loses a node",
    "a merge of state",
    "a rescale in mid-batch",
    "a backup in mid-batch",
    "a group that cannot be stored",
    "a fresh read is refused",
    "recovers when its rows are mended",
    "a fresh read amid writes",
    "a fresh read of a quiet table",
    "of a view",
    "with a lake",
  ].map((path) => `view: ${path}`),
  ...["createView", "rescaleView", "interruptView", "maintainView"].flatMap((
    call,
  ) => [`${call}: ok`, `${call}: unknown`]),
  ...["get", "getMany", "scan", "page", "aggregate", "changes", "mirror", "rollup"].map((way) => `fresh-${way}: ok`),
  ...["renameInView", "dropView", "feedOfView", "readLevelViews", "emptyViews"].map((call) => `${call}: ok`),
  ...["rescale", "load", "dropPartitions", "repartition", "swapNames", "restore"].map((call) => `${call}: ok`),
];

Deno.test(`views equal their queries under faults, for ${VIEW_SEEDS} seeds and until each rare path has been taken`, async () => {
  const missing = new Set(MUST_HAPPEN_TO_VIEWS);
  for (let seed = 1; seed <= VIEW_SEEDS || (missing.size > 0 && seed <= SEEDS); seed++) {
    const { counts } = await simulate(seed, { atomic: seed % 10 === 0, setup: { views: true } });
    for (const what of Object.keys(counts)) missing.delete(what);
  }
  assert.deepEqual([...missing], []);
});

const LIVE_SEEDS = 62;

const MUST_HAPPEN_TO_LIVE_READS = [
  ...[
    ...["eq", "in", "range", "other"].flatMap((kind) => [`a snapshot row, by ${kind}`, `a change, by ${kind}`]),
    "an update that becomes insert",
    "an update that becomes delete",
    "a reset",
    "woken in time",
  ].map((path) => `filtered feed: ${path}`),
  ...[
    "finds a sleeper by its value",
    "tests a sleeper with no such value",
    "passes a sleeper over",
    "a reset",
    "a sleeper has no room",
    "a follower comes back",
  ].map((path) => `dispatcher: ${path}`),
  ...["a later result, ordered", "a later result, unordered", "applies changes"].map((path) => `watch: ${path}`),
  ...[
    "a snapshot row",
    "a page ends inside a snapshot",
    "a retry that succeeds",
    "a dead letter",
    "a worker is killed",
    "a dead worker's change is taken over",
    "a change comes again",
    "gives up a slot",
    "hands on a change that was done out of turn",
    "takes a slot in the middle of a page",
    "reads for slots at different places",
    "is held at a reset",
    "a key's changes on two workers",
    "a reset and another change on two workers",
    "each change once, on several workers",
  ].map((path) => `group: ${path}`),
  ...["followFiltered", "watch", "work"].flatMap((call) => [`${call}: ok`, `${call}: unknown`]),
  ...["followFiltered", "work"].map((call) => `${call}: cursor_expired`),
  ...["load", "commitBulk", "dropPartitions", "dropTable", "rescale", "alter"].map((call) => `${call}: ok`),
  ...["crash", "clock ahead", "clock behind"].map((fault) => `fault: ${fault}`),
];

Deno.test(`live reads keep their promises under faults, for ${LIVE_SEEDS} seeds and until each rare path has been taken`, async () => {
  const missing = new Set(MUST_HAPPEN_TO_LIVE_READS);
  for (let seed = 1; seed <= LIVE_SEEDS || (missing.size > 0 && seed <= SEEDS); seed++) {
    const { counts } = await simulate(seed, { setup: { live: true } });
    for (const what of Object.keys(counts)) missing.delete(what);
  }
  assert.deepEqual([...missing], []);
});

const LIFECYCLE_SEEDS = 80;

const MUST_HAPPEN_IN_LIFECYCLES = [
  ...[
    "of a row, by upkeep",
    "of a row, by a write",
    "of a row, archived",
    "of a partition, by upkeep",
    "of a partition, archived",
    "a read passes over an expired row",
    "spares a row that was written meanwhile",
  ].map((path) => `expiry: ${path}`),
  ...[
    ...["log", "primary-key table"].flatMap((kind) => [`rows of a ${kind}`, `a view of a ${kind}`]),
    ...["removing", "blanking", "runs", "marks", "readers", "history", "sweep"].map((step) =>
      `a second instance at ${step}`
    ),
    ...["amid faults", "in the end", "in a lake", "in a cache's file"].map((place) => `no trace is left ${place}`),
    "spares a row that was written meanwhile",
    "a later write matches",
    "rows go, and the call fails",
    "ends in one run of upkeep",
    "a restored copy ends it",
    "a changelog with gaps",
    "a follower that missed it is told",
  ].map((path) => `erase: ${path}`),
  "deleteWhere: rows of a primary-key table",
  "evolve: an older upsert keeps a newer column",
  "evolve: a widened value",
  ...["erase", "deleteWhere", "evolve", "setTtl", "load", "rescale", "maintain"].flatMap((
    call,
  ) => [`${call}: ok`, `${call}: unknown`]),
  ...["crash", "lostReply", "clock ahead", "clock behind"].map((fault) => `fault: ${fault}`),
];

Deno.test(`expiry, erasure and migration hold under faults, for ${LIFECYCLE_SEEDS} seeds and until each rare path has been taken`, async () => {
  const missing = new Set(MUST_HAPPEN_IN_LIFECYCLES);
  for (let seed = 1; seed <= LIFECYCLE_SEEDS || (missing.size > 0 && seed <= SEEDS); seed++) {
    const { counts } = await simulate(seed, { setup: { lifecycle: true } });
    for (const what of Object.keys(counts)) missing.delete(what);
  }
  assert.deepEqual([...missing], []);
});

const ATOMIC_SEEDS = 136;

const MUST_HAPPEN_TO_COMMITS = [
  ...["error", "lostReply", "resend", "late", "stall", "crash"].map((fault) => `fault in a hold: ${fault}`),
  ...["first commit", "further commit", "last commit", "last commit, with an absent partition", "abort"]
    .flatMap((step) => [`a hold's ${step}: landed`, `a hold's ${step}: refused`]),
  ...["made", "unmet", "a repeat", "an overflow"].map((answer) => `atomic commit: ${answer}`),
  ...["unknown", "not_found"].map((code) => `atomic: ${code}`),
  ...["restore", "rescale", "alter", "repartition", "dropPartitions"].map((call) => `${call}: ok`),
  ...["addIndexes", "dropIndexes"].flatMap((call) => [`${call}: ok`, `${call}: unknown`]),
  "pages: by an index",
  "index: a flush during a build",
  "a group that queues: landed",
  "a hold that takes a stage: landed",
  "a staged commit to several tables: landed",
  "a staged commit to several tables: refused",
  "fault: clock ahead",
];

Deno.test(`atomic commits are serializable under faults, for ${ATOMIC_SEEDS} seeds`, async () => {
  const happened = new Set<string>();
  for (let seed = 1; seed <= ATOMIC_SEEDS; seed++) {
    for (const what of Object.keys((await simulate(seed, { atomic: true })).counts)) happened.add(what);
  }
  assert.deepEqual(MUST_HAPPEN_TO_COMMITS.filter((what) => !happened.has(what)), []);
});
