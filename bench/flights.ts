// Finds the real data that benchmarks and tests use. It stays in Deno's npm cache and is never copied in.
import { fileURLToPath } from "node:url";

/** Rows in `flights-3m.parquet`. */
export const FLIGHT_COUNT = 3_000_000;

/** The columns of `flights-3m.parquet`, as a table definition takes them. */
export const FLIGHT_COLUMNS = {
  date: "timestamp",
  delay: "int64",
  distance: "int64",
  origin: "string",
  destination: "string",
} as const;

/** The path of a file in the `data` folder of vega-datasets, which is downloaded on first use. */
export async function datasetPath(name: string): Promise<string> {
  // The package exports only its index, and Deno resolves that to a file only once it is loaded.
  await import("npm:vega-datasets@3.3.1");
  return fileURLToPath(new URL(`../data/${name}`, import.meta.resolve("npm:vega-datasets@3.3.1")));
}

/** The path of 3,000,000 US flights from the first half of 2001, in date order. */
export function flightsPath(): Promise<string> {
  return datasetPath("flights-3m.parquet");
}
