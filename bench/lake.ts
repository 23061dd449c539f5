// Tiers the flights while a writer keeps appending, and compares that with the Parquet library encoding them alone.
import { join } from "node:path";
import type { EmbeddedDatabase } from "../actors/api/database.ts";
import { open } from "../mod.ts";
import { readSource } from "../storage/formats/read.ts";
import { parquetValues } from "../storage/lake/parquet_chunk.ts";
import { COMPRESSION, GROUP_ROWS_MAX, parquetSchema } from "../storage/lake/parquet_out.ts";
import { ParquetBuffer, ParquetWriter } from "../storage/lake/parquet_writer_lib.ts";
import { MIB } from "../storage/limits.ts";
import type { Batch } from "../storage/schema/batch.ts";
import type { Cell } from "../storage/schema/types.ts";
import { parseType } from "../storage/schema/values.ts";
import { FLIGHT_COLUMNS, FLIGHT_COUNT, flightsPath } from "./flights.ts";

const COLUMNS = Object.entries(FLIGHT_COLUMNS).map(([name, type], index) => ({
  id: index + 1,
  name,
  ...parseType(type),
}));
const WRITE_EVERY_MS = 20;

export interface LakeFigures {
  rows: number;
  tierRowsPerSecond: number;
  /** hyparquet-writer with the lake's schema, compression and row groups, given values that are ready in memory. */
  writerRowsPerSecond: number;
  /** The first over the second. */
  ratio: number;
  /** The most that the process held while tiering. */
  peakRssMiB: number;
  lakeMiB: number;
  /** One-row appends to another table that were answered while tiering, and how long they took. */
  writes: number;
  writeMsMedian: number;
  writeMsMax: number;
}

async function* flightBatches(rows: number): AsyncGenerator<Batch> {
  let left = rows;
  for await (const chunk of readSource(await flightsPath(), COLUMNS, {})) {
    const batch = (chunk.rows as Batch).slice(0, left);
    yield batch;
    left -= batch.length;
    if (left === 0) return;
  }
}

async function writerAloneMs(rows: number): Promise<number> {
  const writer = new ParquetWriter({ writer: new ParquetBuffer(), schema: parquetSchema(COLUMNS), ...COMPRESSION });
  let group: Cell[][] = COLUMNS.map(() => []);
  let seen = 0;
  let ms = 0;
  for await (const batch of flightBatches(rows)) {
    group.forEach((cells, index) => cells.push(...Array.from(batch.vectors[index].cells)));
    seen += batch.length;
    if (seen < rows && group[0].length < GROUP_ROWS_MAX) continue;
    const columnData = COLUMNS.map(({ name, type }, index) => ({ name, data: parquetValues(type, group[index]) }));
    const start = performance.now();
    await writer.write({ columnData, rowGroupSize: group[0].length });
    ms += performance.now() - start;
    group = COLUMNS.map(() => []);
  }
  return ms;
}

async function folderBytes(folder: string): Promise<number> {
  let bytes = 0;
  for await (const { name, isDirectory } of Deno.readDir(folder)) {
    bytes += isDirectory ? await folderBytes(join(folder, name)) : (await Deno.stat(join(folder, name))).size;
  }
  return bytes;
}

/** One run, in an empty `folder`. */
export async function measureLake(
  { folder, rows = FLIGHT_COUNT }: { folder: string; rows?: number },
): Promise<LakeFigures> {
  const options = { kv: join(folder, "freshet.db"), lake: join(folder, "lake"), upkeep: false };
  {
    await using db = await open(options);
    const flights = await db.createTable({ name: "flights", columns: FLIGHT_COLUMNS });
    const table = (db as EmbeddedDatabase).table(flights.name);
    for await (const batch of flightBatches(rows)) await table.write("append", batch);
    await flights.maintain();
    await flights.alter({ lake: true });
  }
  // Opened again, so that tiering finds nothing in the cache.
  await using db = await open(options);
  const pings = await db.createTable({ name: "pings", columns: { n: "int32" } });
  const latencies: number[] = [];
  let peakRss = 0;
  let tierMs = 0;
  const start = performance.now();
  async function keepWriting(): Promise<void> {
    while (tierMs === 0) {
      const sent = performance.now();
      await pings.append({ n: latencies.length });
      latencies.push(performance.now() - sent);
      peakRss = Math.max(peakRss, Deno.memoryUsage().rss);
      await new Promise((wake) => setTimeout(wake, WRITE_EVERY_MS));
    }
  }
  const tiering = db.table("flights").maintain().finally(() => {
    tierMs = performance.now() - start;
  });
  await Promise.all([tiering, keepWriting()]);
  const { lake } = await db.table("flights").describe();
  if (!lake?.completeThrough || lake.lag.changes > 0) throw new Error("The flights were not all tiered.");
  const writerMs = await writerAloneMs(rows);
  latencies.sort((a, b) => a - b);
  return {
    rows,
    tierRowsPerSecond: rows / tierMs * 1000,
    writerRowsPerSecond: rows / writerMs * 1000,
    ratio: writerMs / tierMs,
    peakRssMiB: peakRss / MIB,
    lakeMiB: await folderBytes(options.lake) / MIB,
    writes: latencies.length,
    writeMsMedian: latencies[latencies.length >> 1],
    writeMsMax: latencies.at(-1)!,
  };
}
