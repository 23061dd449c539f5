// Whether one partition among 10,000 costs what one among 10 does.
import { finishUpkeep, kvPath, openTapped } from "../harness/freshet.ts";
import { heldMb } from "../harness/memory.ts";
import { figure, formatNumber, type Line, versus } from "../harness/report.ts";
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
import { TappedKv, Usage } from "../harness/tapped_kv.ts";
import { EVENT_COLUMNS, inCalls, Tally, Workload } from "../harness/workload.ts";

const FEW = 10;
const MANY = 10_000;
const SCANNED_ROWS = 100;
const REPEATS = 400;
/** The default of `memoryBytes`. */

/** The median of the second half of the calls; the first half warms up. */
async function warmMs(action: () => Promise<unknown>): Promise<number> {
  const times: number[] = [];
  while (times.length < REPEATS) times.push(1000 * await secondsOf(action));
  return median(times.slice(REPEATS / 2));
}

async function freshet(input: TrialInput, partitions: number): Promise<Figures> {
  const workload = new Workload(partitions + SCANNED_ROWS);
  using tap = await TappedKv.open(kvPath(input.folder));
  await using db = await openTapped(tap);
  const columns = { ...EVENT_COLUMNS, tenant: "int32" } as const;
  const table = await db.createTable({ name: "tenants", columns, partitionBy: ["tenant"] });
  const emptyMb = heldMb();
  // The scanned partition is in the middle, and gets the rows beyond one for each.
  const scanned = partitions >> 1;
  const rows = workload.rows().map((row, index) => ({ ...row, tenant: index < partitions ? index : scanned }));
  const fillSeconds = await secondsOf(async () => {
    for (const call of inCalls(rows)) await table.append(call);
    await finishUpkeep(db);
  });
  const filledMb = heldMb();
  const expected = Tally.of(rows.filter((row) => row.tenant === scanned));
  const scanMs = await warmMs(async () => {
    (await Tally.ofStream(table.scan({ where: { tenant: scanned } }))).expect(expected, "the pruned scan");
  });
  const writeMs = await warmMs(() => table.append(rows[0]));
  await finishUpkeep(db);
  let from = "latest";
  for await (const page of table.changes({ from })) from = page.cursor;
  tap.usage = new Usage();
  for await (const page of table.changes({ from })) check(page.changes.length === 0, "an idle poll found changes");
  const pollReads = tap.usage.reads;
  check((await table.partitions()).length === partitions, "a partition is missing");
  check((await table.stats()).rows === rows.length + REPEATS, "a row is missing");
  return { partitions, writeMs, scanMs, pollReads, fillSeconds, heldMb: Math.max(filledMb, heldMb()) - emptyMb };
}

function lines(median: Medians): Line[] {
  const many = `${formatNumber(median("freshet-many", "partitions"), true)} partitions`;
  const line = (what: string, name: string, unit: string): Line =>
    versus(
      figure(`${what}, ${many}`, median("freshet-many", name), unit),
      `Freshet, ${FEW} partitions`,
      median("freshet-few", name),
    );
  return [
    line("a warm write to one partition", "writeMs", "ms"),
    line("a pruned scan of one partition", "scanMs", "ms"),
    line("an idle follower's poll", "pollReads", "KV reads"),
    figure(`creating ${many} by writing to them`, median("freshet-many", "fillSeconds"), "s"),
    line("memory held", "heldMb", "MB"),
    figure(`peak memory, ${many}`, median("freshet-many", "peakMb"), "MB"),
  ];
}

export const suite: Suite = {
  trials: {
    "freshet-few": (input) => freshet(input, FEW),
    "freshet-many": (input) => freshet(input, Math.max(FEW, scaled(input, MANY))),
  },
  unrehearsed: ["freshet-few", "freshet-many"],
  lines,
};
