// Tiering the 3,000,000 flights to Iceberg, beside the Parquet writer alone, while writes go on.
import { FLIGHT_COUNT } from "../flights.ts";
import { figure, formatNumber, type Line, versus } from "../harness/report.ts";
import { type Figures, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";
import { measureLake } from "../lake.ts";

async function freshet(input: TrialInput): Promise<Figures> {
  return { ...await measureLake({ folder: input.folder, rows: Math.min(FLIGHT_COUNT, scaled(input, FLIGHT_COUNT)) }) };
}

function lines(median: Medians): Line[] {
  const of = (name: string): number => median("freshet", name);
  const what = `tiering ${formatNumber(of("rows"), true)} flights`;
  const ours = figure(what, of("tierRowsPerSecond"), "rows/s");
  return [
    versus(ours, "the Parquet writer alone", of("writerRowsPerSecond")),
    figure(`peak memory, writing and ${what}`, of("peakMb"), "MB"),
    figure("a write during that tiering, 50th percentile", of("writeMsMedian"), "ms"),
    figure("a write during that tiering, the slowest", of("writeMsMax"), "ms"),
  ];
}

export const suite: Suite = { trials: { freshet }, unrehearsed: ["freshet"], lines };
