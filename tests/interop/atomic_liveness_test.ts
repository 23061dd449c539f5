// Atomic commits that overlap neither deadlock nor starve, and an instance that dies holds nobody for long. The times
// are simulated, so the figures do not depend on the machine.
import { type Caller, Contest, narrow, plain, reversed, WIDE, WIDE_CHECK } from "../sim/atomic/contest.ts";
import { assert } from "../support/assert.ts";

/** A caller that starves waits for all of `busyMs`. */
const KVS = [
  { name: "a local file", local: true, roundTripsMs: [0.5, 0.5, 0.5, 0.5], busyMs: 120, waitMsMax: 60 },
  { name: "a near KV", local: false, roundTripsMs: [7, 7, 7, 7], busyMs: 1000, waitMsMax: 500 },
  { name: "a KV that is far from two", local: false, roundTripsMs: [7, 7, 94, 94], busyMs: 4000, waitMsMax: 2500 },
];

const fourOf = (caller: Caller): Caller[] => new Array(4).fill(caller);

/** The callers of each instance. The last two instances may be distant. */
const CONTESTS: Record<string, Caller[][]> = {
  "in opposite orders": [[narrow(0, 1)], [narrow(1, 0)], [narrow(0, 1)], [narrow(1, 0)]],
  "in a ring": [[narrow(0, 1)], [narrow(1, 2)], [narrow(2, 3)], [narrow(3, 0)]],
  "all wide": [[WIDE], [reversed(WIDE)], [WIDE], [reversed(WIDE)]],
  "wide among narrow": [[narrow(0, 15), narrow(7, 8)], [narrow(3, 12)], [], [WIDE]],
  "wide among plain": [[...fourOf(plain(0)), plain(7)], [plain(15), plain(3), plain(0)], [], [WIDE]],
  "wide checks among plain": [fourOf(plain(0)), [plain(15), narrow(3, 4)], [], [WIDE_CHECK]],
  "plain against holds on what is only checked": [[{ ...WIDE, kind: "guarded" }], [], [plain(8)], []],
  "narrow among plain": [fourOf(plain(0)), fourOf(plain(1)), [narrow(0, 1)], [narrow(1, 0)]],
  "narrow and plain against wide": [[WIDE], [], [narrow(0, 15)], [plain(8)]],
  "all kinds on each instance": [
    [WIDE, narrow(0, 1), plain(0), plain(9)],
    [narrow(1, 9), plain(1)],
    [plain(0), WIDE],
    [narrow(9, 0), plain(15)],
  ],
};

for (const { name, local, roundTripsMs, busyMs, waitMsMax } of KVS) {
  Deno.test(`on ${name}, no commit or write starves`, async () => {
    for (const [what, callers] of Object.entries(CONTESTS)) {
      const contest = new Contest(local, roundTripsMs);
      const { clock } = contest.cluster;
      await contest.run(() => {
        const end = clock.now + busyMs;
        return contest.keepCalling(callers, () => clock.now < end);
      });
      const waits = `${what}: ${JSON.stringify(contest.longestWaitsMs)}`;
      console.log(waits);
      assert.ok(Math.max(...Object.values(contest.longestWaitsMs)) < waitMsMax, waits);
    }
  });
}

/** A ticket is skipped after a second, and then a hold is aborted after two. The rest is round trips. */
const STALLS_MS = 3000;
const ROUND_TRIPS_MAX = 40;
const SURVIVORS = [[plain(0), narrow(8, 15)], [WIDE, plain(15)]];

/** Instance 0 makes wide commits, alone or among the others' calls, and dies as it sends its nth commit to KV. */
async function longestWaitAfterDeath(nth: number, local: boolean, roundTripsMs: number[], isAlone: boolean) {
  const contest = new Contest(local, roundTripsMs);
  const [doomed] = contest.cluster.instances;
  await contest.run(async () => {
    // Its heads are fresh after this, so that alone, its next commit is not refused.
    await contest.call(0, WIDE);
    const { counters } = (await doomed.db).engine.context;
    const { ticketsTaken } = counters;
    await contest.keepCalling([[WIDE], ...isAlone ? [] : SURVIVORS], () => {
      const hasQueued = counters.ticketsTaken > ticketsTaken;
      if (isAlone || hasQueued) doomed.commitsLeft = Math.min(doomed.commitsLeft, nth);
      return !doomed.dead;
    });
    await Promise.all(SURVIVORS.flatMap((own, index) => own.map((caller) => contest.call(index + 1, caller))));
  });
  return Math.max(...Object.values(contest.longestWaitsMs));
}

// A read leaves nothing in KV, so dying at one is dying at the commit before it. A wide commit is 10 commits to a remote
// KV. Among other writers, they are counted from when it has begun to queue.
const DEATHS = [
  { name: "in a hold", local: false, roundTripsMs: [7, 7, 7], isAlone: true, commits: 10 },
  { name: "in a queue or a hold, far from KV", local: false, roundTripsMs: [94, 7, 7], isAlone: false, commits: 14 },
  { name: "in a queue or a hold, near KV", local: false, roundTripsMs: [7, 94, 94], isAlone: false, commits: 14 },
  { name: "in a queue, on a local file", local: true, roundTripsMs: [0.5, 0.5, 0.5], isAlone: false, commits: 8 },
];

for (const { name, local, roundTripsMs, isAlone, commits } of DEATHS) {
  Deno.test(`an instance that dies ${name} holds nobody for long, and tears no commit`, async () => {
    const waitsMs: number[] = [];
    for (let nth = 1; nth <= commits; nth++) {
      waitsMs.push(await longestWaitAfterDeath(nth, local, roundTripsMs, isAlone));
    }
    console.log(`the longest wait after a death at each commit: ${waitsMs.join(" ")} ms`);
    assert.ok(Math.max(...waitsMs) < STALLS_MS + ROUND_TRIPS_MAX * Math.max(...roundTripsMs));
    assert.ok(Math.max(...waitsMs) > 1000, "it never died with a ticket or a hold");
  });
}
