// The rows that every side is given, the same on every run, and the checksum that their results are held to.
import { check, scaled, type TrialInput } from "./suite.ts";

export const WORKLOAD_ROWS = 600_000;
export const CALL_ROWS = 1000;
export const CALLERS = 64;

export const EVENT_COLUMNS = {
  id: "string",
  customer: "string",
  kind: "string",
  amount: "float64",
  count: "int32",
  at: "timestamp",
} as const;

/** A row as it is sent. `at` is in epoch milliseconds. */
export type Event = { id: string; customer: string; kind: string; amount: number; count: number; at: number };

/** A row as any side returns it. */
export type ReadEvent = Omit<Event, "at"> & { at: number | string };

const KINDS = ["view", "click", "search", "purchase", "refund"];
const CUSTOMERS = 5000;
const FIRST_AT = Date.UTC(2025, 0, 1);
const HEX_TRIPLES = Array.from({ length: 4096 }, (_, value) => value.toString(16).padStart(3, "0"));

/** Scrambles 32 bits, one to one. */
export function mix(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x7feb352d);
  value = Math.imul(value ^ (value >>> 15), 0x846ca68b);
  return (value ^ (value >>> 16)) >>> 0;
}

/** Twelve random hex digits, different for every key. */
function idOf(key: number): string {
  const high = mix(key + 1);
  const low = mix(~high);
  return HEX_TRIPLES[high >>> 20] + HEX_TRIPLES[(high >>> 8) & 4095] + HEX_TRIPLES[(high & 255) << 4 | low >>> 28] +
    HEX_TRIPLES[low & 4095];
}

/** `length` rows in which each id comes twice, in a shuffled order. Rows are made when asked for. */
export class Workload {
  readonly keyCount: number;
  readonly #keys: Uint32Array;
  #finalIndexes: Int32Array | undefined;

  constructor(readonly length: number, private readonly customers: number = CUSTOMERS) {
    this.keyCount = Math.ceil(length / 2);
    this.#keys = new Uint32Array(length);
    for (let index = 0; index < length; index++) {
      const other = mix(index ^ 0x5bd1e995) % (index + 1);
      this.#keys[index] = this.#keys[other];
      this.#keys[other] = index >> 1;
    }
  }

  row(index: number): Event {
    const bits = mix(index + 0x9e3779b9);
    return {
      id: idOf(this.#keys[index]),
      customer: `cust-${bits % this.customers}`,
      kind: KINDS[(bits >>> 16) % KINDS.length],
      amount: mix(bits) % 100_000 / 100,
      count: mix(~bits) % 1000,
      at: FIRST_AT + index * 10 + (bits >>> 29),
    };
  }

  /** Rows `start` up to, but not including, `end`. */
  rows(end: number = this.length, start = 0): Event[] {
    const rows: Event[] = [];
    for (let index = start; index < end; index++) rows.push(this.row(index));
    return rows;
  }

  /** The same rows, a call's worth at a time. */
  *calls(end: number = this.length, start = 0): Generator<Event[]> {
    for (; start < end; start += CALL_ROWS) yield this.rows(Math.min(end, start + CALL_ROWS), start);
  }

  /** For each key, the index of its last row before `end`, or -1. */
  lastIndexes(end: number = this.length): Int32Array {
    const last = new Int32Array(this.keyCount).fill(-1);
    for (let index = 0; index < end; index++) last[this.#keys[index]] = index;
    return last;
  }

  /** What a primary-key table holds after the rows before `end`. */
  *latest(end: number = this.length): Generator<Event> {
    for (const index of this.lastIndexes(end)) if (index >= 0) yield this.row(index);
  }

  /** Each key's last row, a call's worth at a time. */
  *latestCalls(): Generator<Event[]> {
    const last = this.lastIndexes();
    for (let start = 0; start < last.length; start += CALL_ROWS) {
      yield Array.from(last.subarray(start, start + CALL_ROWS), (index) => this.row(index));
    }
  }

  /** What a log holds after the rows before `end`, which is also every after-image of a changelog. */
  sentTally(end: number = this.length): Tally {
    const tally = new Tally();
    for (let index = 0; index < end; index++) tally.add(this.row(index));
    return tally;
  }

  /** Every before-image of a changelog of the rows from `start` up to `end`. */
  replacedTally(end: number = this.length, start = 0): Tally {
    const tally = new Tally();
    const last = this.lastIndexes(start);
    for (let index = start; index < end; index++) {
      const key = this.#keys[index];
      if (last[key] >= 0) tally.add(this.row(last[key]));
      last[key] = index;
    }
    return tally;
  }

  /** The final rows of `count` keys drawn at random. Each `seed` draws others. */
  draw(count: number, seed: number): Event[] {
    const last = this.#finalIndexes ??= this.lastIndexes();
    return Array.from({ length: count }, (_, index) => this.row(last[mix(mix(seed) + index) % this.keyCount]));
  }
}

export function workloadOf(input: TrialInput): Workload {
  return new Workload(scaled(input, WORKLOAD_ROWS));
}

/** How many rows a side runs that would take too long on all of them. */
export function prefixOf(input: TrialInput, rows: number): number {
  return scaled(input, input.full ? WORKLOAD_ROWS : rows);
}

export function inCalls<T>(items: readonly T[], size: number = CALL_ROWS): T[][] {
  return Array.from(
    { length: Math.ceil(items.length / size) },
    (_, call) => items.slice(call * size, (call + 1) * size),
  );
}

/** The bytes of a row's values, with no framing. */
export function plainBytes(row: Event): number {
  return row.id.length + row.customer.length + row.kind.length + 8 + 4 + 8;
}

export function hashText(hash: number, text: string): number {
  for (let index = 0; index < text.length; index++) hash = (Math.imul(hash, 31) + text.charCodeAt(index)) | 0;
  return hash;
}

export function hashNumber(hash: number, value: number): number {
  return mix(hash ^ value) | 0;
}

/** Counts rows and sums a hash of all their values, so that order does not matter. */
export class Tally {
  constructor(public rows = 0, public sum = 0) {}

  static of(rows: Iterable<ReadEvent | null | undefined>): Tally {
    const tally = new Tally();
    for (const row of rows) tally.add(row);
    return tally;
  }

  static async ofStream(rows: AsyncIterable<ReadEvent>): Promise<Tally> {
    const tally = new Tally();
    for await (const row of rows) tally.add(row);
    return tally;
  }

  /** A missing row is not counted. */
  add(row: ReadEvent | null | undefined): void {
    if (!row) return;
    const at = typeof row.at === "string" ? Date.parse(row.at) : row.at;
    const texts = hashText(hashText(hashText(0, row.id), row.customer), row.kind);
    this.addHash(hashNumber(hashNumber(hashNumber(texts, Math.round(row.amount * 100)), row.count), at));
  }

  addHash(hash: number): void {
    this.rows++;
    this.sum = (this.sum + hash) | 0;
  }

  expect(expected: Tally, what: string): void {
    check(this.rows === expected.rows, `${what} has ${this.rows} rows instead of ${expected.rows}`);
    check(this.sum === expected.sum, `${what} has the right number of rows, but other values`);
  }
}

/** What a side holds after upserts. */
export interface Upserted {
  table: Tally;
  before: Tally;
  after: Tally;
}

/** Checks the table after the rows before `end`, and a changelog that begins at `start`. */
export function checkUpserted(found: Upserted, workload: Workload, end: number = workload.length, start = 0): void {
  found.table.expect(Tally.of(workload.latest(end)), "the table");
  found.before.expect(workload.replacedTally(end, start), "the changelog, in before-images,");
  const after = new Tally();
  for (let index = start; index < end; index++) after.add(workload.row(index));
  found.after.expect(after, "the changelog, in after-images,");
}
