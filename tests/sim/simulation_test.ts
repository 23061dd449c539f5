import { createHash } from "node:crypto";
import { Tickets } from "../../actors/wal/tickets.ts";
import { assert } from "../support/assert.ts";
import type { Cluster } from "./cluster.ts";
import { simulate } from "./simulate.ts";

const SEEDS = 300;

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

/** A hash of every call, fault and committed byte, each with its time. */
async function fingerprint(seed: number): Promise<string> {
  const hash = createHash("sha256");
  const watch = ({ data, clock }: Cluster): void => {
    const commit = data.commit.bind(data);
    data.commit = (atomic) => {
      for (const { key, value } of atomic.mutations) hash.update(clock.now + JSON.stringify(key)).update(value ?? "");
      return commit(atomic);
    };
  };
  await simulate(seed, { watch, print: (line) => hash.update(line), setup: { tiered: seed % 3 === 0 } });
  return hash.digest("hex");
}

Deno.test("a seed replays exactly, whatever ran before it", async () => {
  const seeds = [1, 2, 3, 4, 5, 6, 7, 8];
  const first = new Map<number, string>();
  for (const seed of seeds) first.set(seed, await fingerprint(seed));
  for (const seed of seeds.toReversed()) assert.equal(await fingerprint(seed), first.get(seed), `seed ${seed}`);
  assert.equal(new Set(first.values()).size, seeds.length);
});
