// What fetching old values in one wave buys: one upsert of cold keys, beside the same with one `get` at a time.
import { finishUpkeep, KEYED, kvPath, openIn, openTapped, upsertAll } from "../harness/freshet.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import { type Figures, type Medians, scaled, secondsOf, type Suite, type TrialInput } from "../harness/suite.ts";
import { TappedKv } from "../harness/tapped_kv.ts";
import { CALL_ROWS, type Event, Tally, Workload } from "../harness/workload.ts";

const TABLE_ROWS = 300_000;
const FAR_MS = 7;
/** The engine sends a wave's reads at once, so the last one's deadline must outlast the wrapper's whole queue. */
const TIMEOUT_MS = 120_000;

interface Conditions {
  delayMs: number;
  oneKeyAtATime: boolean;
}

/** On a copy of the file, so that every side starts from the same runs, with their indexes loaded but not their rows. */
async function coldUpsert(folder: string, stored: Event[], conditions: Conditions): Promise<[number, number]> {
  const copy = await Deno.makeTempDir({ dir: folder });
  for await (const { name, isFile } of Deno.readDir(folder)) {
    if (isFile) await Deno.copyFile(`${folder}/${name}`, `${copy}/${name}`);
  }
  using tap = await TappedKv.open(kvPath(copy));
  await using db = await openTapped(tap, { upkeep: false, timeoutMs: TIMEOUT_MS }, conditions.delayMs === 0);
  const table = db.table(KEYED);
  await table.upsert(stored[0]);
  let cursor = "";
  for await (const page of table.changes({ from: "latest" })) cursor = page.cursor;
  const sent = stored.map((row) => ({ ...row, count: -1 }));
  const readsBefore = tap.usage.reads;
  Object.assign(tap, conditions);
  const seconds = await secondsOf(() => table.upsert(sent));
  const reads = tap.usage.reads - readsBefore;
  Object.assign(tap, { delayMs: 0, oneKeyAtATime: false });
  const before = new Tally();
  for await (const page of table.changes({ from: cursor })) page.changes.forEach((change) => before.add(change.before));
  before.expect(Tally.of(stored), "the changelog, in before-images,");
  return [seconds * 1000, reads];
}

async function freshet(input: TrialInput): Promise<Figures> {
  const workload = new Workload(scaled(input, TABLE_ROWS));
  {
    await using db = await openIn(input.folder);
    await upsertAll(await db.createTable(KEYED), workload.calls());
    await finishUpkeep(db);
  }
  const drawn = new Map(workload.draw(2 * CALL_ROWS, 1).map((row) => [row.id, row]));
  const stored = [...drawn.values()].slice(0, CALL_ROWS);
  const run = (delayMs: number, oneKeyAtATime: boolean): Promise<[number, number]> =>
    coldUpsert(input.folder, stored, { delayMs, oneKeyAtATime });
  await run(0, false);
  const [nearMs, reads] = await run(0, false);
  const [nearSingleMs, singleReads] = await run(0, true);
  const [farMs] = await run(FAR_MS, false);
  const [farSingleMs] = await run(FAR_MS, true);
  return { nearMs, nearSingleMs, farMs, farSingleMs, reads, singleReads };
}

function lines(median: Medians): Line[] {
  const line = (what: string, ours: string, theirs: string, unit: string): Line =>
    versus(
      figure(`upsert of 1,000 cold keys, ${what}`, median("freshet", ours), unit),
      "Freshet, one `get` at a time",
      median("freshet", theirs),
    );
  return [
    line("local file", "nearMs", "nearSingleMs", "ms"),
    line(`${FAR_MS} ms a round trip`, "farMs", "farSingleMs", "ms"),
    line("KV reads", "reads", "singleReads", "calls"),
  ];
}

export const suite: Suite = { trials: { freshet }, unrehearsed: ["freshet"], lines };
