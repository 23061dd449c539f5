// Sums one numeric column of a log, written in batches or row by row, on an instance that has cached nothing.
import { appendAll, finishUpkeep, LOG, openIn } from "../harness/freshet.ts";
import { figure, formatNumber, type Line, onPrefix, versus } from "../harness/report.ts";
import {
  check,
  type Figures,
  median,
  type Medians,
  scaled,
  secondsOf,
  type Suite,
  type TrialInput,
} from "../harness/suite.ts";
import { type Event, inCalls, prefixOf, workloadOf } from "../harness/workload.ts";
import { PlainKv } from "../peers/plain_kv.ts";

const KV_ROWS = 60_000;
/** Each of them is a commit of its own. */
const ROW_BY_ROW_ROWS = 10_000;
const SCANS = 7;

/** Every side adds in the log's order, so the sums are equal to the last bit. */
function checkSum(sum: number, rows: readonly Event[]): void {
  const expected = rows.reduce((total, row) => total + row.amount, 0);
  check(sum === expected, `the amounts add up to ${sum} instead of ${expected}`);
}

async function scanRate(folder: string, rows: readonly Event[]): Promise<number> {
  await using db = await openIn(folder);
  let sum = 0;
  const seconds = await secondsOf(async () => {
    for await (const batch of db.table(LOG).scanArrow({ columns: ["amount"] })) {
      const amounts: Float64Array = batch.getChild("amount")!.toArray();
      for (let row = 0; row < amounts.length; row++) sum += amounts[row];
    }
  });
  checkSum(sum, rows);
  return rows.length / seconds;
}

async function freshet(folder: string, rows: readonly Event[], callRows?: number): Promise<Figures> {
  {
    await using db = await openIn(folder);
    await appendAll(await db.createTable(LOG), inCalls(rows, callRows));
    await finishUpkeep(db);
  }
  const rates: number[] = [];
  while (rates.length < SCANS) rates.push(await scanRate(folder, rows));
  return { rate: median(rates), rows: rows.length };
}

async function kv(input: TrialInput): Promise<Figures> {
  const rows = workloadOf(input).rows(prefixOf(input, KV_ROWS));
  using plain = await PlainKv.open(input.folder);
  await plain.append(rows);
  const rates: number[] = [];
  while (rates.length < SCANS) {
    let sum = 0;
    const seconds = await secondsOf(async () => {
      for await (const entry of plain.list("log")) sum += entry.value.amount;
    });
    checkSum(sum, rows);
    rates.push(rows.length / seconds);
  }
  return { rate: median(rates), rows: rows.length };
}

function lines(median: Medians): Line[] {
  const peer = onPrefix("`kv.list`", median("kv", "rows"), median("freshet", "rows"));
  const singly = `${formatNumber(median("freshet-rows", "rows"), true)} rows written one by one`;
  return [
    figure("`scanArrow` of one column, written in batches", median("freshet"), "rows/s"),
    figure(`\`scanArrow\` of one column, ${singly}`, median("freshet-rows"), "rows/s"),
  ].map((ours) => versus(ours, peer, median("kv")));
}

export const suite: Suite = {
  trials: {
    freshet: (input) => freshet(input.folder, workloadOf(input).rows()),
    "freshet-rows": (input) => {
      const count = scaled(input, input.full ? 10 * ROW_BY_ROW_ROWS : ROW_BY_ROW_ROWS);
      return freshet(input.folder, workloadOf(input).rows(count), 1);
    },
    kv,
  },
  // Each takes the median of its own scans, and filling its log takes far longer than those.
  once: ["freshet", "freshet-rows", "kv"],
  lines,
};
