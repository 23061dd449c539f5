// Transfers between accounts in two tables, each made only if the payer has the money: `db.atomic()` beside
// `kv.atomic()`, on a local file and on a KV that seems far away.
import { Bank } from "../harness/conditions.ts";
import { finishUpkeep, kvPath, openIn, openTapped, writeRates } from "../harness/freshet.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import { type Figures, inParallel, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";
import { TappedKv } from "../harness/tapped_kv.ts";
import { checkBalances, checkOutcome, type Transfer, transfersOf } from "../harness/transfers.ts";
import { CALLERS } from "../harness/workload.ts";
import { CheckAndRetry, fasterRetry, rateWhileBusy, type Retry } from "../peers/check_and_retry.ts";

const FAR_MS = 7;
/** After the clock stops, this many transfers with idempotency keys are sent again. They must move nothing. */
const REPEATS = 20;

interface Setting {
  /** How many transfers each side makes. The slower makes fewer, which leaves its accounts no smaller. */
  counts: { freshet: number; kv: number };
  callers: number;
  hasKeys?: true;
  /** Adds a delay to every round trip, and holds Freshet to a remote KV's 10 checks a commit. */
  isFar?: true;
}

const MANY: Setting = { counts: { freshet: 12_000, kv: 2000 }, callers: CALLERS };
const KEYED: Setting = { ...MANY, hasKeys: true };
const ALONE: Setting = { counts: { freshet: 600, kv: 600 }, callers: 1 };
const FAR: Setting = { counts: { freshet: 4000, kv: 1500 }, callers: CALLERS, isFar: true };

interface Side {
  transfer(transfer: Transfer, idempotencyKey?: string): Promise<boolean>;
}

/** Makes the transfer of an index, and checks its outcome. */
function sender(side: Side, transfers: readonly Transfer[], { hasKeys }: Setting): (index: number) => Promise<void> {
  return async (index) => {
    const wasMade = await side.transfer(transfers[index], hasKeys && `transfer-${index}`);
    checkOutcome(transfers[index], wasMade);
  };
}

async function freshet(input: TrialInput, setting: Setting, buckets: number): Promise<Figures> {
  const transfers = transfersOf(scaled(input, setting.counts.freshet));
  using tap = setting.isFar && await TappedKv.open(kvPath(input.folder));
  await using db = await (tap ? openTapped(tap, {}, false) : openIn(input.folder));
  const bank = await Bank.create(db, buckets);
  await finishUpkeep(db);
  const send = sender(bank, transfers, setting);
  if (tap) tap.delayMs = FAR_MS;
  const rates = await writeRates(db, transfers.length, () => inParallel(setting.callers, transfers.length, send));
  if (tap) tap.delayMs = 0;
  if (setting.hasKeys) await inParallel(CALLERS, Math.min(REPEATS, transfers.length), send);
  await checkBalances((table) => bank.tables[table].scan(), transfers);
  return rates;
}

async function kv(input: TrialInput, setting: Setting, retry: Retry = "at once"): Promise<Figures> {
  const transfers = transfersOf(scaled(input, setting.counts.kv));
  using store = await Deno.openKv(`${input.folder}/plain.db`);
  const tap = setting.isFar && new TappedKv(store);
  const plain = new CheckAndRetry(tap?.kv ?? store, retry);
  await plain.openAccounts();
  const send = sender(plain, transfers, setting);
  if (tap) tap.delayMs = FAR_MS;
  const rate = await rateWhileBusy(setting.callers, transfers.length, send);
  if (tap) tap.delayMs = 0;
  if (setting.hasKeys) await inParallel(CALLERS, Math.min(REPEATS, transfers.length), send);
  await checkBalances((table) => plain.accounts(table), transfers);
  return { rate, conflictsEach: plain.conflicts / transfers.length };
}

function lines(median: Medians): Line[] {
  const many = "64 callers of two-table transfers";
  const far = `${many}, ${FAR_MS} ms a round trip`;
  const ours = (what: string, trial: string, rate = "rate"): Line => figure(what, median(trial, rate), "transfers/s");
  const [retry, rate] = fasterRetry(median("kv"), median("kv-backoff"));
  const [faster, atOnce] = [retry, "at once"].map((how) => `\`kv.atomic()\` and retry, ${how}`);
  return [
    versus(ours(`${many}, one bucket a table`, "freshet"), faster, rate),
    versus(ours(`${many}, 8 buckets a table`, "freshet-eight"), faster, rate),
    versus(ours(`${many} with idempotency keys, one bucket a table`, "freshet-keys"), atOnce, median("kv-keys")),
    versus(ours("one caller of transfers, one bucket a table", "freshet-alone"), "`kv.atomic()`", median("kv-alone")),
    versus(ours(`${far}, one bucket a table`, "freshet-far"), atOnce, median("kv-far")),
    versus(ours(`${far}, 8 buckets a table`, "freshet-far-eight"), atOnce, median("kv-far")),
    ours(`${many}, one bucket a table, to the last acknowledgement`, "freshet", "ackedRate"),
    ours(`${many}, 8 buckets a table, to the last acknowledgement`, "freshet-eight", "ackedRate"),
    ours(`${far}, one bucket a table, to the last acknowledgement`, "freshet-far", "ackedRate"),
    ours(`${far}, 8 buckets a table, to the last acknowledgement`, "freshet-far-eight", "ackedRate"),
    figure(`${many}, failed checks of \`kv.atomic()\``, 100 * median("kv", "conflictsEach"), "per 100 transfers"),
  ];
}

export const suite: Suite = {
  trials: {
    freshet: (input) => freshet(input, MANY, 1),
    kv: (input) => kv(input, MANY),
    "freshet-eight": (input) => freshet(input, MANY, 8),
    "kv-backoff": (input) => kv(input, MANY, "backing off"),
    "freshet-keys": (input) => freshet(input, KEYED, 1),
    "kv-keys": (input) => kv(input, KEYED),
    "freshet-alone": (input) => freshet(input, ALONE, 1),
    "kv-alone": (input) => kv(input, ALONE),
    "freshet-far": (input) => freshet(input, FAR, 1),
    "kv-far": (input) => kv(input, FAR),
    "freshet-far-eight": (input) => freshet(input, FAR, 8),
  },
  lines,
};
