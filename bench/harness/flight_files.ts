// Reads the flights straight from their file, to check tables against and to cut shorter files from.
import { readSource } from "../../storage/formats/read.ts";
import { ParquetBuilder } from "../../storage/lake/parquet_out.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { parseType } from "../../storage/schema/values.ts";
import { FLIGHT_COLUMNS, FLIGHT_COUNT, flightsPath } from "../flights.ts";
import { hashNumber, hashText, Tally } from "./workload.ts";

export type Flight = { date: string; delay: bigint; distance: bigint; origin: string; destination: string };

const COLUMNS = Object.entries(FLIGHT_COLUMNS).map(([name, type], at) => ({ id: at + 1, name, ...parseType(type) }));

export async function* readFlights(count: number): AsyncGenerator<Batch> {
  for await (const { rows, firstRow } of readSource(await flightsPath(), COLUMNS)) {
    if (firstRow >= count) return;
    yield (rows as Batch).slice(0, count - firstRow);
  }
}

/** The path of a Parquet file of the first `count` flights: the original, or a shorter one that is made in `folder`. */
export async function flightsFile(folder: string, count: number): Promise<string> {
  if (count >= FLIGHT_COUNT) return flightsPath();
  const builder = new ParquetBuilder(COLUMNS, () => Promise.resolve());
  for await (const batch of readFlights(count)) {
    await builder.add(batch.vectors.map(({ cells }) => cells), batch.length);
  }
  await Deno.writeFile(`${folder}/flights.parquet`, (await builder.finish()).bytes);
  return `${folder}/flights.parquet`;
}

function hashOf(flight: Flight): number {
  const route = hashText(hashText(0, flight.origin), flight.destination);
  return [Date.parse(flight.date), Number(flight.delay), Number(flight.distance)].reduce(hashNumber, route);
}

/** Checks a table against the first `count` flights. If it is keyed by route and date, the last of each key stays. */
export async function checkFlights(rows: AsyncIterable<Flight>, count: number, keyed: boolean): Promise<void> {
  const hashes = new Map<string | number, number>();
  for await (const batch of readFlights(count)) {
    for (const flight of toRows(batch) as Flight[]) {
      hashes.set(keyed ? `${flight.origin} ${flight.destination} ${flight.date}` : hashes.size, hashOf(flight));
    }
  }
  const [expected, found] = [new Tally(), new Tally()];
  for (const hash of hashes.values()) expected.addHash(hash);
  for await (const row of rows) found.addHash(hashOf(row));
  found.expect(expected, "the table of flights");
}
