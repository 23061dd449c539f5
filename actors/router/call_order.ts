// Writes on one instance reach each bucket in the order they were made, whatever each has to wait for on its way.
//
// A bucket applies its shares in the order it got them, so it is enough that calls hand theirs over in order. Shares
// that were routed by an old table state come back unapplied, and so does every share behind them. When the state
// changes, the line therefore starts again from the oldest call that has not ended.
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { KeyClaims } from "./key_claims.ts";

interface PlaceInLine {
  readonly number: number;
  before?: PlaceInLine;
  after?: PlaceInLine;
  wake?: () => void;
}

/** Places that pass a gate one by one, in the order they joined. */
class Line {
  #first: PlaceInLine | undefined;
  #last: PlaceInLine | undefined;
  /** The first that has not passed. */
  #atGate: PlaceInLine | undefined;
  #onEmpty: (() => void) | undefined;

  join(): PlaceInLine {
    const before = this.#last;
    const place: PlaceInLine = { number: (before?.number ?? 0) + 1, before, after: undefined, wake: undefined };
    if (before) before.after = place;
    this.#last = place;
    this.#first ??= place;
    this.#atGate ??= place;
    return place;
  }

  /** Resolves when all before it have passed. With nothing returned, they have. */
  turn(place: PlaceInLine): Promise<void> | undefined {
    if (!this.#atGate || place.number <= this.#atGate.number) return undefined;
    return new Promise((wake) => {
      place.wake = wake;
    });
  }

  pass(place: PlaceInLine): void {
    if (place === this.#atGate) this.#callUp(place.after);
  }

  leave(place: PlaceInLine): void {
    this.pass(place);
    const { before, after } = place;
    if (before) before.after = after;
    else this.#first = after;
    if (after) after.before = before;
    else this.#last = before;
    if (this.#onEmpty) this.whenEmpty(this.#onEmpty);
  }

  /** Calls `then` as soon as nobody is in line, in place of one given earlier. */
  whenEmpty(then: () => void): void {
    this.#onEmpty = this.#first ? then : undefined;
    if (!this.#first) then();
  }

  /** All must pass again. */
  startAgain(): void {
    this.#callUp(this.#first);
  }

  #callUp(place: PlaceInLine | undefined): void {
    this.#atGate = place;
    if (!place?.wake) return;
    place.wake();
    place.wake = undefined;
  }
}

/** The writes under way on one table. */
export class CallOrder {
  /** Calls ask for room in the write queue in order too, or one could hold the room that an earlier call waits for. */
  readonly queueing = new Line();
  readonly dispatching = new Line();
  readonly claims = new KeyClaims();
  #state: TableState | undefined;

  constructor(private readonly actor: TableActor) {}

  /** The state by which those that have passed `dispatching` were routed. */
  routedBy(): TableState | undefined {
    if (this.#state !== this.actor.cached) {
      this.#state = this.actor.cached;
      this.dispatching.startAgain();
    }
    return this.#state;
  }
}

/** One write's place among them, from the moment it is made until `end`. */
export class OrderedCall {
  /** On a log with no bucket key, the bucket that each row came back from unapplied. */
  buckets: Map<number, number> | undefined;
  #queueing: PlaceInLine | undefined;
  readonly #dispatching: PlaceInLine;

  constructor(private readonly order: CallOrder) {
    this.#queueing = order.queueing.join();
    this.#dispatching = order.dispatching.join();
  }

  turnToQueue(): Promise<void> | undefined {
    return this.order.queueing.turn(this.#queueing!);
  }

  queued(): void {
    if (this.#queueing) this.order.queueing.leave(this.#queueing);
    this.#queueing = undefined;
  }

  /** The state may change during the wait, so ask again until nothing is returned. */
  turnToDispatch(): Promise<void> | undefined {
    this.order.routedBy();
    return this.order.dispatching.turn(this.#dispatching);
  }

  /** Its buckets have all its shares, routed by `state`. */
  dispatched(state: TableState): void {
    if (state === this.order.routedBy()) this.order.dispatching.pass(this.#dispatching);
  }

  end(): void {
    this.queued();
    this.order.dispatching.leave(this.#dispatching);
  }
}
