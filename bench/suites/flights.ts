// The 3,000,000 flights, from their Parquet file: `load` beside upserts, and an import that is killed halfway.
import { defineTable, type ImportOptions, type ImportResult } from "../../mod.ts";
import { FLIGHT_COLUMNS, FLIGHT_COUNT } from "../flights.ts";
import { checkFlights, flightsFile } from "../harness/flight_files.ts";
import { openIn, writeRates } from "../harness/freshet.ts";
import { peakMb } from "../harness/memory.ts";
import { denoArguments } from "../harness/processes.ts";
import { figure, formatNumber, type Line, versus } from "../harness/report.ts";
import { check, type Figures, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";

const LOG = defineTable({ name: "flights", columns: FLIGHT_COLUMNS });
const KEYED = defineTable({ ...LOG, primaryKey: ["origin", "destination", "date"] });

async function write(input: TrialInput, method: "load" | "import", share: number): Promise<Figures> {
  const rows = Math.min(FLIGHT_COUNT, scaled(input, FLIGHT_COUNT * share));
  const path = await flightsFile(input.folder, rows);
  await using db = await openIn(input.folder);
  const table = await db.createTable(KEYED);
  const { rate } = await writeRates(db, rows, () => table[method](path));
  const figures = { rate, rows, seconds: rows / rate, peakMb: peakMb() };
  await checkFlights(table.scan(), rows, true);
  return figures;
}

async function importWithKey(folder: string, path: string, options?: ImportOptions): Promise<ImportResult> {
  await using db = await openIn(folder);
  return await (await db.createTable(LOG)).import(path, { ...options, idempotencyKey: "flights" });
}

/** Runs this file as a program, and kills it when it says that it is halfway. */
async function killedImport(input: TrialInput): Promise<Figures> {
  const rows = Math.min(FLIGHT_COUNT, scaled(input, FLIGHT_COUNT));
  const path = await flightsFile(input.folder, rows);
  const args = denoArguments(new URL(import.meta.url), input.folder, path, String(rows / 2));
  const child = new Deno.Command(Deno.execPath(), { args, stdout: "piped" }).spawn();
  const { done } = await child.stdout.getReader().read();
  check(!done, "the import ended before it was halfway");
  child.kill("SIGKILL");
  await child.status;
  const { changed } = await importWithKey(input.folder, path);
  await using db = await openIn(input.folder);
  await checkFlights(db.table(LOG).scan(), rows, false);
  return { resumedRows: changed, wrongRows: Math.abs((await db.table(LOG).stats()).rows - rows) };
}

function lines(median: Medians): Line[] {
  const load = `\`load\` of ${formatNumber(median("freshet-load", "rows"), true)} flights`;
  const [rate, seconds] = [median("freshet-load"), median("freshet-load", "seconds")];
  const killed = "an import killed halfway and run again";
  return [
    versus(figure(load, rate, "rows/s"), "Freshet, upserting them", median("freshet-import")),
    versus(figure(load, seconds, "s"), "Freshet, a tenth of them", median("freshet-tenth", "seconds")),
    figure(`peak memory, ${load}`, median("freshet-load", "peakMb"), "MB"),
    figure("peak memory, upserting them", median("freshet-import", "peakMb"), "MB"),
    figure(`${killed}: stored by the second run`, median("freshet-killed", "resumedRows"), "rows"),
    figure(`${killed}: lost or doubled`, median("freshet-killed", "wrongRows"), "rows"),
  ];
}

const trials: Suite["trials"] = {
  "freshet-load": (input) => write(input, "load", 1),
  "freshet-import": (input) => write(input, "import", 1),
  "freshet-tenth": (input) => write(input, "load", 0.1),
  "freshet-killed": killedImport,
};

export const suite: Suite = { trials, once: ["freshet-killed"], unrehearsed: Object.keys(trials), lines };

if (import.meta.main) {
  const [folder, path, half] = Deno.args;
  await importWithKey(folder, path, {
    onProgress: ({ rows }) => {
      if (rows >= Number(half)) console.log("halfway");
    },
  });
}
