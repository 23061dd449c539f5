// Runs an aggregate over a scan, within the room that all of an instance's aggregates share.
//
// An aggregate learns what it needs only as it goes, so it starts small and takes more while there is some. If others
// hold the rest, it cannot wait with what it has: two that did would wait for each other. It lets go of everything,
// waits in line for several times as much, and starts again. So whether a query is `too_large` never depends on others.
//
// A first attempt does not join that line, where a small aggregate would wait for every large one. If the room is
// taken it runs in a second, small room, and joins the line only if it outgrows its share of that.
import { checkedSignal } from "../../storage/abort_signal.ts";
import { tooLarge } from "../../storage/errors.ts";
import type { Host } from "../../storage/host.ts";
import { KIB, MIB } from "../../storage/limits.ts";
import { Pacer } from "../../storage/pacer.ts";
import { Aggregation } from "../../storage/query/aggregate/aggregation.ts";
import { type AggregateQuery, parseQuery, type UncheckedQuery } from "../../storage/query/aggregate/query.ts";
import { ResultBuilder } from "../../storage/query/aggregate/result.ts";
import { cheapestColumn } from "../../storage/query/projection.ts";
import type { Reservation, Room } from "../../storage/room.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import { copyOf } from "../../storage/schema/copy.ts";
import { toRows } from "../../storage/schema/rows.ts";
import type { Column } from "../../storage/schema/types.ts";
import { patience } from "../context.ts";
import { withTableState } from "../metadata/staleness.ts";
import type { OpenTable } from "../router/router.ts";
import type { Scan, ScanRequest } from "./scan.ts";

const FIRST_RESERVATION_BYTES = 256 * KIB;
/** A quarter of the small room, so that no one aggregate fills it. */
const SMALL_BYTES_MAX = MIB;
/** Each attempt reads the rows again, so there should be few. */
const RESERVATION_GROWTH = 8;
const NO_ROOM = "Cannot aggregate now: other aggregates hold the memory. Try again shortly.";

/** Nothing has checked it. */
export interface AggregateRequest extends UncheckedQuery {
  readonly where?: unknown;
  readonly signal?: AbortSignal;
}

export interface AggregateSource {
  openScan(request: ScanRequest): Promise<Scan>;
  /** Aborts when the database is closed. */
  readonly closing: AbortSignal;
}

/** It keeps its share of the room until it is disposed of. */
export interface AggregateResult extends Disposable {
  readonly columns: AggregateQuery["columns"];
  /** Each is small enough to be turned into rows or text in one step. */
  readonly batches: Batch[];
  readonly bytes: number;
  /** Whether other aggregates are waiting for room. */
  readonly othersWait: boolean;
  readonly host: Host;
}

type AggregateOutcome =
  | { readonly kind: "done"; readonly result: AggregateResult }
  /** Others hold the memory that it needs. */
  | { readonly kind: "crowded"; readonly neededBytes: number }
  /** A name that the query uses has passed to another column since the query was checked. */
  | { readonly kind: "altered" };

/** What one attempt holds, and in which room. */
interface AggregatePlace {
  readonly room: Room;
  readonly reservation: Reservation;
  /** The most that it may grow to there. */
  readonly bytesMax: number;
}

/** One call, with all its attempts. */
class AggregateCall {
  readonly #room: Room;
  readonly #pacer: Pacer;
  /** What the next attempt waits for, or what the present one has. */
  #reservedBytes: number;
  #wasCrowded = false;

  constructor(
    private readonly table: OpenTable,
    private readonly request: AggregateRequest,
    private readonly openScan: AggregateSource["openScan"],
    private readonly signal: AbortSignal,
  ) {
    this.#room = table.context.rooms.aggregates;
    this.#pacer = new Pacer(table.context.host);
    this.#reservedBytes = Math.min(this.#room.bytesMax, FIRST_RESERVATION_BYTES);
  }

  async run(): Promise<AggregateResult> {
    for (;;) {
      const outcome = await withTableState(this.table.actor, ({ metadata }) => this.#attempt(metadata.columns));
      if (outcome.kind === "done") return outcome.result;
      if (outcome.kind === "crowded") {
        this.#wasCrowded = true;
        this.#reservedBytes = Math.min(this.#room.bytesMax, outcome.neededBytes * RESERVATION_GROWTH);
      }
    }
  }

  async #attempt(tableColumns: readonly Column[]): Promise<AggregateOutcome> {
    const { request, signal } = this;
    const query = parseQuery(request, tableColumns);
    const wanted = query.sources.length > 0 ? query.sources : [cheapestColumn(tableColumns)];
    const place = await this.#enter();
    let outcome: AggregateOutcome | undefined;
    try {
      const scan = await this.openScan({ columns: wanted.map(({ name }) => name), where: request.where, signal });
      const isAltered = wanted.some(({ id }, index) => id !== scan.columns[index].id);
      outcome = isAltered ? { kind: "altered" } : await this.#compute(query, scan, place);
      return outcome;
    } finally {
      if (outcome?.kind !== "done") place.reservation[Symbol.dispose]();
    }
  }

  async #enter(): Promise<AggregatePlace> {
    const { context } = this.table;
    this.signal.throwIfAborted();
    const atOnce = this.#room.tryEnter(this.#reservedBytes);
    if (atOnce) return { room: this.#room, reservation: atOnce, bytesMax: this.#room.bytesMax };
    const room = this.#wasCrowded ? this.#room : context.rooms.smallAggregates;
    const reservation = await room.enter(this.#reservedBytes, patience(context, NO_ROOM), this.signal);
    return { room, reservation, bytesMax: this.#wasCrowded ? room.bytesMax : SMALL_BYTES_MAX };
  }

  async #compute(query: AggregateQuery, scan: Scan, place: AggregatePlace): Promise<AggregateOutcome> {
    const aggregation = new Aggregation(query);
    const builder = new ResultBuilder(aggregation);
    const neededBytes = (): number => aggregation.bytes + builder.bytes;
    const runsToEnd = async (steps: Iterable<void>): Promise<boolean> => {
      for (const _step of steps) {
        if (neededBytes() > this.#room.bytesMax) throw this.#tooLarge(aggregation.groupCount);
        if (!this.#reserve(place, neededBytes())) return false;
        await this.#pacer.pause();
        this.signal.throwIfAborted();
      }
      return true;
    };
    for await (const batch of scan.batches) {
      if (!await runsToEnd(aggregation.add(batch, 1))) return { kind: "crowded", neededBytes: neededBytes() };
    }
    if (!await runsToEnd(builder.build())) return { kind: "crowded", neededBytes: neededBytes() };
    place.reservation.resize(builder.bytes);
    return { kind: "done", result: this.#result(query, builder.batches, builder.bytes, place) };
  }

  /** Returns whether it has that much now. */
  #reserve({ reservation, bytesMax }: AggregatePlace, bytes: number): boolean {
    if (bytes <= this.#reservedBytes) return true;
    if (bytes > bytesMax || !reservation.resize(bytes, true)) return false;
    this.#reservedBytes = bytes;
    return true;
  }

  #tooLarge(groupCount: number): Error {
    const groups = groupCount === 1 ? "1 group" : `${groupCount} groups`;
    const mib = Number((this.#room.bytesMax / MIB).toPrecision(3));
    return tooLarge(
      `Cannot aggregate table ${this.table.name}: at ${groups} it needs more than the ${mib} MiB that aggregates may ` +
        "take. Narrow the where, use coarser groups or fewer of countDistinct and quantile, or open the database " +
        "with a larger memoryBytes.",
    );
  }

  #result({ columns }: AggregateQuery, batches: Batch[], bytes: number, place: AggregatePlace): AggregateResult {
    const { room, reservation } = place;
    return {
      columns,
      batches,
      bytes,
      host: this.table.context.host,
      get othersWait(): boolean {
        return room.waiting > 0;
      },
      [Symbol.dispose](): void {
        batches.length = 0;
        reservation[Symbol.dispose]();
      },
    };
  }
}

export function aggregate(
  table: OpenTable,
  options: AggregateRequest | undefined,
  { openScan, closing }: AggregateSource,
): Promise<AggregateResult> {
  const { where, groupBy, select, timeZone, orderBy, limit } = options ?? {};
  const signal = checkedSignal(options?.signal);
  const request = copyOf({ where, groupBy, select, timeZone, orderBy, limit });
  return new AggregateCall(table, request, openScan, signal ? AbortSignal.any([signal, closing]) : closing).run();
}

/** The result as row objects. It disposes of the result. */
export async function resultRows(result: AggregateResult): Promise<Record<string, unknown>[]> {
  using _result = result;
  const pacer = new Pacer(result.host);
  const rows: Record<string, unknown>[] = [];
  for (let batch = result.batches.shift(); batch; batch = result.batches.shift()) {
    for (const row of toRows(batch)) rows.push(row);
    await pacer.pause();
  }
  return rows;
}
