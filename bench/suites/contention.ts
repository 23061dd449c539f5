// Three processes that write to one bucket of one KV file, beside one process that has it to itself.
import { KEYED, LOG, openIn, writeRates } from "../harness/freshet.ts";
import { startWriter, type WriterTask } from "../harness/writer_process.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import { type Figures, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";
import { Tally, Workload } from "../harness/workload.ts";

const ROWS = 60_000;
const CALLERS_EACH = 32;

/** Upkeep that the writers leave is done by this process, and counted. */
async function freshet(input: TrialInput, processes: number, operation: WriterTask["operation"]): Promise<Figures> {
  const rows = scaled(input, ROWS);
  await using db = await openIn(input.folder);
  const table = await db.createTable(operation === "append" ? LOG : KEYED);
  await using running = new AsyncDisposableStack();
  const writers = await Promise.all(Array.from({ length: processes }, async (_, nth) => {
    const task = { folder: input.folder, operation, rows, callers: CALLERS_EACH, nth, processes };
    return running.use(await startWriter(task));
  }));
  let waits: number[] = [];
  const rates = await writeRates(db, rows, async () => {
    waits = await Promise.all(writers.map((writer) => writer.write()));
  });
  const sent = new Tally();
  for await (const { changes } of table.changes({ from: "earliest" })) for (const { after } of changes) sent.add(after);
  sent.expect(new Workload(rows).sentTally(), "the changes");
  return { ...rates, wait99: Math.max(...waits) };
}

function lines(median: Medians): Line[] {
  return ["append", "upsert"].flatMap((operation) => {
    const what = `${operation}, 3 processes of 32 callers, one bucket`;
    const three = `freshet-three-${operation}`;
    return [
      versus(figure(what, median(three), "rows/s"), "Freshet, one process", median(`freshet-one-${operation}`)),
      figure(`${what}, 99th percentile`, median(three, "wait99"), "ms"),
    ];
  });
}

const trials: Suite["trials"] = {
  "freshet-one-append": (input) => freshet(input, 1, "append"),
  "freshet-three-append": (input) => freshet(input, 3, "append"),
  "freshet-one-upsert": (input) => freshet(input, 1, "upsert"),
  "freshet-three-upsert": (input) => freshet(input, 3, "upsert"),
};

export const suite: Suite = { trials, unrehearsed: Object.keys(trials), lines };
