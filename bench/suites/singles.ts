// Appends of one row a call from 64 callers, which only group commit can make fast.
import { LOG, openIn, writeRates } from "../harness/freshet.ts";
import { figure, type Line, onPrefix, versus } from "../harness/report.ts";
import { type Figures, inParallel, type Medians, secondsOf, type Suite, type TrialInput } from "../harness/suite.ts";
import { CALLERS, prefixOf, Tally, workloadOf } from "../harness/workload.ts";
import { PlainKv } from "../peers/plain_kv.ts";

const KV_ROWS = 10_000;

async function freshet(input: TrialInput, buckets: number): Promise<Figures> {
  const rows = workloadOf(input).rows();
  await using db = await openIn(input.folder);
  const table = await db.createTable({ ...LOG, buckets, bucketKey: ["id"] });
  const write = (): Promise<void> => inParallel(CALLERS, rows.length, (index) => table.append(rows[index]));
  const rates = await writeRates(db, rows.length, write);
  (await Tally.ofStream(table.scan())).expect(Tally.of(rows), "the log");
  return { ...rates, rows: rows.length };
}

async function kv(input: TrialInput): Promise<Figures> {
  const rows = workloadOf(input).rows(prefixOf(input, KV_ROWS));
  using plain = await PlainKv.open(input.folder);
  const seconds = await secondsOf(() => inParallel(CALLERS, rows.length, (index) => plain.appendOne(rows[index])));
  (await plain.tally("log")).expect(Tally.of(rows), "the log");
  return { rate: rows.length / seconds, rows: rows.length };
}

function lines(median: Medians): Line[] {
  const what = "append, 64 callers of one row";
  const peer = onPrefix("`kv.set`", median("kv", "rows"), median("freshet", "rows"));
  return [
    versus(figure(`${what}, 8 buckets`, median("freshet"), "rows/s"), peer, median("kv")),
    versus(figure(`${what}, one bucket`, median("freshet-one"), "rows/s"), peer, median("kv")),
    figure(`${what}, 8 buckets, to the last acknowledgement`, median("freshet", "ackedRate"), "rows/s"),
  ];
}

export const suite: Suite = {
  trials: { freshet: (input) => freshet(input, 8), kv, "freshet-one": (input) => freshet(input, 1) },
  lines,
};
