// 64 callers on one row, each of which adds to it only if it is under a limit: while it has room, and once it is full.
import { admit, QUOTAS } from "../harness/conditions.ts";
import { openIn, writeRates } from "../harness/freshet.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import {
  check,
  type Figures,
  inParallel,
  type Medians,
  scaled,
  secondsOf,
  type Suite,
  type TrialInput,
} from "../harness/suite.ts";
import { CALLERS } from "../harness/workload.ts";
import { CheckAndRetry, fasterRetry, rateWhileBusy, type Retry } from "../peers/check_and_retry.ts";

const TENANT = "acme";
/** About three seconds each for the two that are compared, since both are slower until they have been compiled. */
const CALLS = { freshet: 200_000, "at once": 300, "backing off": 7000 };
const REFUSALS = { freshet: 30_000, kv: 10_000 };

/** One side's quota, whose limit is the number of calls that fill it. */
class Quota {
  #admitted = 0;

  constructor(readonly limit: number, private readonly admit: (limit: number) => Promise<boolean>) {}

  readonly call = async (): Promise<void> => {
    if (await this.admit(this.limit)) this.#admitted++;
  };

  /** For a quota that is full. */
  async refusalRate(calls: number): Promise<number> {
    check(this.#admitted === this.limit, `${this.#admitted} calls were admitted instead of ${this.limit}`);
    return calls / await secondsOf(() => inParallel(CALLERS, calls, this.call));
  }

  checkCount(used: number | null | undefined): void {
    check(this.#admitted === this.limit, `a quota of ${this.limit} admitted ${this.#admitted} calls`);
    check(used === this.#admitted, `the count is ${used} after ${this.#admitted} admissions`);
  }
}

async function freshet(input: TrialInput): Promise<Figures> {
  await using db = await openIn(input.folder);
  const table = await db.createTable(QUOTAS);
  const quota = new Quota(scaled(input, CALLS.freshet), (limit) => admit(table, TENANT, limit));
  const rates = await writeRates(db, quota.limit, () => inParallel(CALLERS, quota.limit, quota.call));
  const refusalRate = await quota.refusalRate(scaled(input, REFUSALS.freshet));
  quota.checkCount((await table.get({ tenant: TENANT }))?.used);
  return { ...rates, refusalRate };
}

async function kv(input: TrialInput, retry: Retry): Promise<Figures> {
  using store = await Deno.openKv(`${input.folder}/plain.db`);
  const plain = new CheckAndRetry(store, retry);
  const quota = new Quota(scaled(input, CALLS[retry]), (limit) => plain.admit(TENANT, limit));
  const rate = await rateWhileBusy(CALLERS, quota.limit, quota.call);
  const refusalRate = await quota.refusalRate(scaled(input, REFUSALS.kv));
  quota.checkCount(await plain.used(TENANT));
  return { rate, refusalRate, conflictsEach: plain.conflicts / quota.limit };
}

function lines(median: Medians): Line[] {
  const hot = "64 callers on one hot quota";
  const rates = { "at once": median("kv"), "backing off": median("kv-backoff") };
  const [faster, fasterRate] = fasterRetry(rates["at once"], rates["backing off"]);
  const slower = faster === "at once" ? "backing off" : "at once";
  const full = figure("64 callers on a full quota, all refused", median("freshet", "refusalRate"), "calls/s");
  return [
    versus(figure(hot, median("freshet"), "calls/s"), `check and retry, ${faster}`, fasterRate),
    versus(full, "64 callers of `kv.get`", median("kv-backoff", "refusalRate")),
    figure(`${hot}, to the last acknowledgement`, median("freshet", "ackedRate"), "calls/s"),
    figure(`${hot}, by check and retry, ${slower}`, rates[slower], "calls/s"),
  ];
}

export const suite: Suite = {
  trials: { freshet, kv: (input) => kv(input, "at once"), "kv-backoff": (input) => kv(input, "backing off") },
  lines,
};
