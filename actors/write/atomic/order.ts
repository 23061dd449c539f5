// An atomic commit's place among the writes of each of its tables (see router/call_order.ts). It takes all of them at
// once, and only ever waits for calls that were made before it, so no two calls can wait for each other.
import { OrderedCall } from "../../router/call_order.ts";
import type { KeyClaim } from "../../router/key_claims.ts";
import type { OpenTable } from "../../router/router.ts";
import type { Call } from "../../tablet/share.ts";
import type { CommitTable } from "./routing.ts";

export class CommitOrder {
  readonly #places: readonly OrderedCall[];
  readonly #claims: KeyClaim[] = [];

  /** With no tables, the commit has no place and waits for nothing. */
  constructor(private readonly tables: readonly OpenTable[]) {
    this.#places = tables.map(({ callOrder }) => new OrderedCall(callOrder));
  }

  /** Ask again until nothing is returned. */
  turnToQueue(): Promise<void> | undefined {
    for (const place of this.#places) {
      const earlier = place.turnToQueue();
      if (earlier) return earlier;
    }
  }

  /**
   * It has asked for room. Plain writes that come later wait for it, if they have one of its keys. With no `calls` it
   * does not know those yet, so any may be.
   */
  queued(calls: readonly Call[] | undefined): void {
    for (const { name, actor, callOrder } of this.tables) {
      if (actor.cached?.keyed === false) continue;
      const keys = calls?.filter(({ state }) => state.metadata.name === name).flatMap(({ keys }) => keys);
      this.#claims.push(callOrder.claims.claim(keys));
    }
    for (const place of this.#places) place.queued();
  }

  /** Ask again until nothing is returned. */
  turnToDispatch(): Promise<void> | undefined {
    for (const place of this.#places) {
      const earlier = place.turnToDispatch();
      if (earlier) return earlier;
    }
  }

  /** The committer has it. */
  dispatched(routedBy: ReadonlyMap<string, CommitTable>): void {
    this.tables.forEach(({ name }, nth) => this.#places[nth].dispatched(routedBy.get(name)!.state));
  }

  /** It has come back unapplied, perhaps for a change of another table. Those behind it must wait for it again. */
  cameBack(): void {
    for (const { callOrder } of this.tables) callOrder.dispatching.startAgain();
  }

  end(): void {
    for (const claim of this.#claims) claim.end();
    for (const place of this.#places) place.end();
  }
}
