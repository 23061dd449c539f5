// Reads a scan's parts in waves, so that many small ones cost a few round trips together and not a few each.
//
// The first wave is one part, and each later one may be several times the last, within the scan's share of memory and
// what its limit makes it likely to need. A wave of several parts is read to its end before any of its rows are given
// out. So nothing is under way while the caller holds the scan, and no part waits on data that the sweeper might take. A
// part that is too large for that is read alone, as its rows are asked for.
import { KIB } from "../../storage/limits.ts";
import { openKeyedParts } from "./keyed_parts.ts";
import { openLogParts } from "./log_parts.ts";
import type { ColdReader } from "./log_reading.ts";
import { headsAt } from "./long_read.ts";
import type { PageToken } from "./page_token.ts";
import { countFitting, ReadAhead } from "./read_ahead.ts";
import { type OpenPart, PartQueue, type ScannedRows, type ScanPlan } from "./scan_parts.ts";

const WAVE_GROWTH = 8;
const WAVE_BUCKETS_MAX = 1024;
/** What a bucket of a wave takes besides its rows: its actors, and the calls that open it. */
const BUCKET_BYTES = 8 * KIB;

/** How far the caller has come. */
export interface ScanProgress {
  /** Rows that have passed the filter. */
  readonly matched: number;
  /** How many more the limit allows. */
  readonly left: number;
}

/** A part's rows, up to its end or to a failure. */
interface HeldPart {
  readonly rows: ScannedRows[];
  readonly failure?: { readonly error: unknown };
}

async function readWhole(part: OpenPart, readAhead: ReadAhead): Promise<HeldPart> {
  const rows: ScannedRows[] = [];
  try {
    for await (const scanned of part.read(readAhead)) rows.push(scanned);
    return { rows };
  } catch (error) {
    return { rows, failure: { error } };
  }
}

async function* readTogether(parts: readonly OpenPart[], readAhead: ReadAhead): AsyncGenerator<ScannedRows> {
  for (const { rows, failure } of await Promise.all(parts.map((part) => readWhole(part, readAhead)))) {
    // Rows keep what has been decoded of them, so each is let go in turn.
    for (let scanned = rows.shift(); scanned; scanned = rows.shift()) yield scanned;
    if (failure) throw failure.error;
  }
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}

/** The rows of every part, in order. */
export async function* readWaves(
  plan: ScanPlan,
  after: PageToken | undefined,
  cold: ColdReader,
  progress: ScanProgress,
): AsyncGenerator<ScannedRows> {
  const { table, state } = plan;
  using readAhead = new ReadAhead(table.context);
  const queue = new PartQueue(plan, after);
  const passed = { buckets: 0, rows: 0 };
  let last = { buckets: 0, bytes: 0 };
  for (;;) {
    // The rest of the scan is taken to be like what it has passed. One row past the limit shows where a page ends.
    const timesPassed = (progress.left + 1) / Math.max(1, progress.matched);
    const likely = (count: number): number => Math.ceil(timesPassed * Math.max(1, count));
    const limit = { bytes: readAhead.reserveWave(last.bytes * WAVE_GROWTH * 2), rows: likely(passed.rows) };
    const bucketsFitting = last.buckets * Math.min(WAVE_GROWTH, limit.bytes / Math.max(1, last.bytes));
    const bucketsMax = Math.floor(Math.min(WAVE_BUCKETS_MAX, bucketsFitting, likely(passed.buckets)));
    const parts = await queue.peek(Math.max(1, bucketsMax));
    if (parts.length === 0) break;

    const opened = await (state.keyed ? openKeyedParts(plan, parts, limit) : openLogParts(plan, parts, limit, cold));
    // The others are let go, and opened again in a later wave.
    opened.length = countFitting(opened, limit);
    queue.drop(opened.length);
    const buckets = sum(parts.slice(0, opened.length).map((part) => part.buckets.length));
    last = { buckets, bytes: sum(opened.map(({ bytes }) => bytes)) + buckets * BUCKET_BYTES };
    passed.buckets += buckets;
    passed.rows += sum(opened.map(({ rows }) => rows));
    readAhead.shrinkWave(opened.length === 1 ? 0 : last.bytes);
    yield* opened.length === 1 ? opened[0].read(readAhead) : readTogether(opened, readAhead);
  }
  // A partition that was not listed may have been swept, with its table or its generation.
  await headsAt(table, state, state.current.layout, []);
}
